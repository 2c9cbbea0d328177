"""A thread in each process that ends the whole job when any part of it fails.

The threads exchange their state a few times a second, in a process group of their own. A process that dies
closes its sockets, which the others notice at once, whatever their main threads are waiting for. So the
collectives of the work itself need no time-out that a slow save or a long tokenization could trip.
"""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn, Self

import torch.distributed as dist

from ringwood.errors import InputError, RunError, exit_status
from ringwood.parallel.mesh import Mesh

BEAT_SECONDS = 0.2
# After a failure, how long the other ranks have to meet the same one, and to tidy up.
GRACE_BEATS = 15
# How long a whole machine may be silent. One that loses power closes no sockets.
SILENCE = timedelta(minutes=10)

type Report = Callable[[InputError | RunError], None]


@dataclass(frozen=True)
class Ending:
    failure: InputError | RunError | None = None

    @classmethod
    def of(cls, error: BaseException | None, rank: int) -> Self:
        if error is None or isinstance(error, InputError | RunError):
            return cls(error)
        if isinstance(error, KeyboardInterrupt):
            return cls(RunError("Interrupted."))
        return cls(RunError(f"Rank {rank} failed.\n{''.join(traceback.format_exception(error)).rstrip()}"))


class Lifeline:
    """Leaving it waits for all ranks, and raises the first one's failure on every one.

    Where some rank cannot be waited for, `report` is given the failure, and the process exits.
    """

    def __init__(self, mesh: Mesh, report: Report) -> None:
        self.mesh = mesh
        self.report = report
        self.launcher = os.getppid()
        self.group: Any = dist.new_group(backend="gloo", timeout=SILENCE)
        self.ending: Ending | None = None
        self.failure: InputError | RunError | None = None
        self.thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.ending = Ending.of(error, self.mesh.rank)
        self.thread.join()
        if self.failure:
            raise self.failure from None

    def _watch(self) -> None:
        beats_left = GRACE_BEATS
        while True:
            endings = self._exchange()
            # The earliest failure is the cause. Later ones may only follow from it.
            self.failure = self.failure or next((e.failure for e in endings if e and e.failure), None)
            if all(endings):
                return
            if self.failure and not (beats_left := beats_left - 1):
                self._abort(self.failure, reporting=self.mesh.is_first)
            time.sleep(BEAT_SECONDS)

    def _exchange(self) -> list[Ending | None]:
        if os.getppid() != self.launcher:
            self._abort(RunError("The launcher is gone."), reporting=self.mesh.local_rank == 0)
        endings: list[Any] = [None] * self.mesh.size
        try:
            dist.all_gather_object(endings, self.ending, self.group)
        except RuntimeError:
            lost = RunError("Another process of the run is gone. The same command resumes.")
            self._abort(self.failure or lost, reporting=self.mesh.local_rank == 0)
        return endings

    def _abort(self, failure: InputError | RunError, *, reporting: bool) -> NoReturn:
        try:
            if reporting:
                self.report(failure)
            else:
                time.sleep(1)  # A launcher stops all ranks when one exits: let the report be made first.
            sys.stderr.flush()
        finally:
            os._exit(exit_status(failure))  # The main thread may be waiting in a collective, for ever.
