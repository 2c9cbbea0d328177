"""The signals that ask a run to save and stop: pre-emption, a scheduler's warning, and Ctrl-C."""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ringwood.parallel.mesh import Mesh

STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGUSR1", "SIGINT")]


@contextmanager
def handling(numbers: Sequence[signal.Signals], handler: Any) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # No other thread may set a handler.
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


class StopRequest:
    """A signal handler that only takes note, so that all ranks can stop after the same step."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self.received: signal.Signals | None = None

    def __call__(self, number: int, frame: object) -> None:
        if number == signal.SIGINT:
            if self.received:
                raise KeyboardInterrupt
            if self.mesh.is_first:  # Not through sys.stderr, which the interrupted code may be writing to.
                os.write(2, b"\nSaving after this step. Press Ctrl-C again to stop without saving.\n")
        self.received = signal.Signals(number)

    def on_any_rank(self) -> signal.Signals | None:
        return next(filter(None, self.mesh.gather(self.received)), None)
