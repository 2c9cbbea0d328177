"""Running the sides of a comparison, each in a process of its own so that its peak memory is its alone."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Timing:
    steps: float
    whole: float
    gigabytes: float
    operations: float


class Side:
    """It runs only during its turns, and only they count towards its times."""

    def __init__(self, script: str, job: dict, env: dict[str, str], turn: float) -> None:
        self.script = script
        self.env = env
        self.turn = turn
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        (self.folder / "job.json").write_text(json.dumps({**job, "output": str(self.folder / "run")}))
        self.process: subprocess.Popen | None = None
        self.turns: list[tuple[float, float]] = []
        self.timing: Timing | None = None

    @property
    def is_stepping(self) -> bool:
        return (self.folder / "stepping").exists()

    def take_turn(self, *, alone: bool) -> None:
        start = time.monotonic()
        if self.process:
            os.kill(self.process.pid, signal.SIGCONT)
        else:
            command = [sys.executable, Path(__file__).with_name(self.script), self.folder / "job.json"]
            with open(self.folder / "err", "w") as err:
                self.process = subprocess.Popen(command, env=os.environ | self.env, stdout=err, stderr=err)
        if not alone:
            time.sleep(self.turn)
            os.kill(self.process.pid, signal.SIGSTOP)
        _, status, usage = os.wait4(self.process.pid, os.WUNTRACED)
        self.turns.append((start, time.monotonic()))
        if not os.WIFSTOPPED(status):
            self._finish(status, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))

    def _finish(self, status: int, peak_bytes: int) -> None:
        with self.scratch:
            if status:
                sys.exit(f"{self.script} failed:\n{(self.folder / 'err').read_text()[-4000:]}")
            found = json.loads((self.folder / "found.json").read_text())
        steps = sum(
            max(min(end, last) - max(start, first), 0)
            for start, end in self.turns
            for first, last in found["spans"]
        )
        whole = sum(end - start for start, end in self.turns)
        self.timing = Timing(steps, whole, found.get("bytes", peak_bytes) / 1e9, found["operations"])


def together(*sides: Side) -> list[Timing]:
    """They take turns, and start their steps at the same time, so a change in the machine's speed hits
    all."""
    try:
        while running := [side for side in sides if not side.timing]:
            for side in [side for side in running if not side.is_stepping] or running:
                side.take_turn(alone=len(running) == 1)
    finally:
        for side in sides:
            if side.process and not side.timing:
                side.process.kill()
    return [side.timing for side in sides]


def back_to_back(*sides: Side) -> list[Timing]:
    return [timing for side in sides for timing in together(side)]
