"""A thread in each process that ends the whole job when any part of it fails.

The threads exchange their state a few times a second, in a process group of their own. A process that dies
closes its sockets, which the others notice at once, whatever their main threads are waiting for. They also
notice when every main thread is waiting for the others. So `Mesh.gather` needs no time-out that a slow save,
tokenization or reward could trip.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn, Self

import torch.distributed as dist

from ringwood.errors import InputError, RunError, exit_status, explained
from ringwood.parallel.mesh import Mesh

BEAT_SECONDS = 0.2
# After a failure, how long the other ranks have to meet the same one, and to tidy up.
GRACE_BEATS = 15
# How long a whole machine may be silent, or all ranks wait. A machine that loses power closes no sockets.
SILENCE = timedelta(minutes=10)

type Report = Callable[[InputError | RunError], None]


@dataclass(frozen=True)
class Beat:
    has_ended: bool
    failure: InputError | RunError | None
    is_failing: bool
    gather: int | None
    """The number of the gather in which the main thread waits, if it does."""


class Lifeline:
    """Leaving it waits for all ranks, and raises the first one's failure on every one.

    Where some rank cannot be waited for, `report` is given the failure, and the process exits.
    """

    def __init__(self, mesh: Mesh, report: Report) -> None:
        self.mesh = mesh
        self.report = report
        self.launcher = os.getppid()
        self.group: Any = dist.new_group(backend="gloo", timeout=SILENCE)
        self.has_ended = False
        self.own_failure: InputError | RunError | None = None
        self.failure: InputError | RunError | None = None
        self.thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.own_failure = explained(error, self.mesh.rank) if error else None
        self.has_ended = True
        self.thread.join()
        if self.failure:
            raise self.failure from None

    def _watch(self) -> None:
        beats_left, before, moved_at = GRACE_BEATS, list[Beat](), time.monotonic()
        while True:
            beats = self._exchange()
            # The earliest failure is the cause. Later ones may only follow from it.
            self.failure = self.failure or next((beat.failure for beat in beats if beat.failure), None)
            if all(beat.has_ended for beat in beats):
                return
            if all(beat.is_failing and not beat.has_ended for beat in beats):
                self.mesh.activity.all_are_failing.set()
            if beats != before or not all(beat.gather or beat.has_ended for beat in beats):
                before, moved_at = beats, time.monotonic()
            elif time.monotonic() - moved_at > SILENCE.total_seconds():
                hung = RunError("The processes are all waiting for one another. The same command resumes.")
                self._abort(hung, reporting=self.mesh.is_first)
            if self.failure and not (beats_left := beats_left - 1):
                self._abort(self.failure, reporting=self.mesh.is_first)
            time.sleep(BEAT_SECONDS)

    def _exchange(self) -> list[Beat]:
        if os.getppid() != self.launcher:
            self._abort(RunError("The launcher is gone."), reporting=self.mesh.local_rank == 0)
        activity = self.mesh.activity
        gather = activity.gathers if activity.is_gathering else None
        own = Beat(self.has_ended, self.own_failure, activity.is_failing, gather)
        beats: list[Any] = [None] * self.mesh.size
        try:
            dist.all_gather_object(beats, own, self.group)
        except RuntimeError:
            lost = RunError("Another process of the run is gone. The same command resumes.")
            self._abort(self.failure or lost, reporting=self.mesh.local_rank == 0)
        return beats

    def _abort(self, failure: InputError | RunError, *, reporting: bool) -> NoReturn:
        try:
            if reporting:
                self.report(failure)
            else:
                time.sleep(1)  # A launcher stops all ranks when one exits: let the report be made first.
            sys.stderr.flush()
        finally:
            os._exit(exit_status(failure))  # The main thread may be waiting in a collective, for ever.
