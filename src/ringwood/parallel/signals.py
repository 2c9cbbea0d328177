"""The signals that ask a run to save and stop: pre-emption, a scheduler's warning, a hang-up and Ctrl-C."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ringwood.errors import Abandoned, RunError
from ringwood.parallel.mesh import Mesh

NAMES = ("SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP", "SIGXCPU", "SIGINT")
STOP_SIGNALS = [number for number in signal.Signals if number.name in NAMES]
# After a signal, how long a reward function or a tracker may go on. Launchers commonly kill after 30 seconds.
GRACE_SECONDS = 8.0
REMINDER_SECONDS = 0.5
# A function that catches so many interruptions will never return.
MOST_INTERRUPTIONS = 20


def heeded_signals() -> list[signal.Signals]:
    """Under nohup, a hang-up stays ignored."""
    return [n for n in STOP_SIGNALS if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]


@contextmanager
def handling(numbers: Sequence[signal.Signals], handler: Any) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # No other thread may set a handler.
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)


class StopRequest:
    """A signal handler that takes note, so that all ranks can stop after the same step.

    Only where the step waits too long for a function, which may have hung, is that function interrupted.
    """

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self.received: signal.Signals | None = None
        self.deadline = float("inf")
        self.is_forced = False
        """By a second Ctrl-C."""
        self.may_abandon = False
        self.interruptions = 0

    def __call__(self, number: int, frame: object) -> None:
        if not self.received:
            self.received, self.deadline = signal.Signals(number), time.monotonic() + GRACE_SECONDS
            if number == signal.SIGINT and self.mesh.is_first:
                # Not through sys.stderr, which the interrupted code may be writing to.
                os.write(2, b"\nSaving after this step. Press Ctrl-C again to stop without saving.\n")
        elif number == signal.SIGINT:
            self.is_forced = True
            raise KeyboardInterrupt
        elif self._is_overdue():
            self.interruptions += 1
            if self.interruptions > MOST_INTERRUPTIONS:
                os.write(2, b"error: A reward function catches every exception, and does not return.\n")
                os._exit(1)
            raise Abandoned(self._message())

    @contextmanager
    def listening(self) -> Iterator[None]:
        done = threading.Event()
        reminder = threading.Thread(target=self._remind, args=[done], daemon=True)
        with handling(heeded_signals(), self):
            reminder.start()
            try:
                yield
            finally:
                done.set()
                reminder.join()

    @contextmanager
    def abandoning(self) -> Iterator[None]:
        """Work that can be done again after a resume."""
        self.may_abandon = True
        try:
            yield
        except Abandoned as error:
            raise RunError(str(error)) from error
        except SystemExit as error:
            raise RunError(f"A function called sys.exit({error.code!r}) before the run's end.") from error
        finally:
            self.may_abandon = False

    def on_any_rank(self) -> signal.Signals | None:
        return next(filter(None, self.mesh.gather(self.received)), None)

    def _is_overdue(self) -> bool:
        return self.may_abandon and self.mesh.activity.is_working_alone and time.monotonic() > self.deadline

    def _remind(self, done: threading.Event) -> None:
        """Only a signal wakes a main thread that sleeps or waits for a socket."""
        while not done.wait(REMINDER_SECONDS):
            if self._is_overdue():
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _message(self) -> str:
        assert self.received
        return (
            f"Stopped on {self.received.name}, without waiting longer for a reward function or a tracker. "
            "The same command resumes."
        )
