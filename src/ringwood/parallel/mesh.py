"""The processes of a run, and the few things that they tell one another. One process is a mesh of one."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch.distributed as dist

from ringwood.errors import InputError, RunError, explained

# After a failure, how long the other ranks have to meet one too, so that all can save together.
FAILING_SECONDS = 5


@dataclass
class Activity:
    """What the main thread is doing, for the lifeline's thread and the signal handler to read."""

    gathers: int = 0
    is_gathering: bool = False
    is_working_alone: bool = False
    """In `once`, where a failure reaches every rank."""
    is_failing: bool = False
    all_are_failing: threading.Event = field(default_factory=threading.Event)


@dataclass(frozen=True)
class Mesh:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    group: Any = None
    """The process group of `gather`, which waits for as long as another rank works."""
    activity: Activity = field(default_factory=Activity, compare=False, repr=False)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        self.activity.gathers += 1
        self.activity.is_gathering = True
        try:
            dist.all_gather_object(values, value, self.group)
        finally:
            self.activity.is_gathering = False
        return values

    def wait(self) -> None:
        """For every rank, after work whose time may differ much between them."""
        self.gather(None)

    def merge[T](self, values: dict[int, T]) -> list[T]:
        """One list, in order, from the items that each rank holds by index."""
        merged = {index: value for part in self.gather(values) for index, value in part.items()}
        return [merged[index] for index in range(len(merged))]

    def once[T](self, work: Callable[[], T]) -> T:
        """Do something on the first rank, and give every rank its result or its failure."""
        return self._led_by(0, work)

    def once_on_each_machine[T](self, work: Callable[[], T]) -> T:
        return self._led_by(self.rank - self.local_rank, work)

    def together[T](self, work: Callable[[], T]) -> list[T]:
        """Every rank's result, on every rank. If one fails, all do. `work` must call no collective."""
        result: Any = None
        failure: InputError | RunError | None = None
        try:
            result = work()
        except BaseException as error:
            if self.size == 1:
                raise
            failure = explained(error, self.rank)
        results, failures = zip(*self.gather((result, failure)), strict=True)
        if first := next(filter(None, failures), None):
            raise first
        return list(results)

    def all_have_failed(self) -> bool:
        """For a rank that has failed: whether all have, and so can still call the same collectives."""
        if self.size == 1:
            return True
        self.activity.is_failing = True
        return self.activity.all_are_failing.wait(FAILING_SECONDS)

    def _led_by[T](self, leader: int, work: Callable[[], T]) -> T:
        def alone() -> Any:
            self.activity.is_working_alone = True
            try:
                return work() if self.rank == leader else None
            finally:
                self.activity.is_working_alone = False

        return self.together(alone)[leader]
