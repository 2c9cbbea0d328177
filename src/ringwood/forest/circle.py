"""The ranks over which a row is striped, as attention sees them."""

from collections.abc import Callable, Iterator
from typing import Protocol

from torch import Tensor


class Circle(Protocol):
    rank: int
    size: int

    def pass_on(self, tensor: Tensor) -> Callable[[], Tensor]: ...


class Alone:
    rank, size = 0, 1

    def pass_on(self, tensor: Tensor) -> Callable[[], Tensor]:
        return lambda: tensor


def owners(circle: Circle) -> list[int]:
    """Whose keys and values each hop brings, starting with our own."""
    return [(circle.rank - hop) % circle.size for hop in range(circle.size)]


def hops(circle: Circle, both: Tensor) -> Iterator[Tensor]:
    """Each rank's keys and values in turn. The next ones arrive while these are in use."""
    for _ in range(circle.size - 1):
        following = circle.pass_on(both)
        yield both
        both = following()
    yield both
