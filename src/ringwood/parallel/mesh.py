"""The processes of a run, and the few things that they tell one another. One process is a mesh of one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from ringwood.errors import InputError, RunError


@dataclass(frozen=True)
class Mesh:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def merge[T](self, values: dict[int, T]) -> list[T]:
        """One list, in order, from the items that each rank holds by index."""
        merged = {index: value for part in self.gather(values) for index, value in part.items()}
        return [merged[index] for index in range(len(merged))]

    def once[T](self, work: Callable[[], T]) -> T:
        """Do something on the first rank, and give every rank its result or its explained failure."""
        return self._led_by(0, work)

    def once_on_each_machine[T](self, work: Callable[[], T]) -> T:
        return self._led_by(self.rank - self.local_rank, work)

    def _led_by[T](self, leader: int, work: Callable[[], T]) -> T:
        result, failure = None, None
        try:
            result = work() if self.rank == leader else None
        except (InputError, RunError) as error:
            failure = error
        results, failures = zip(*self.gather((result, failure)), strict=True)
        if first := next(filter(None, failures), None):
            raise first
        return results[leader]
