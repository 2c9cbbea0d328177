"""The progress display: a live bar on a terminal, and a line now and then in a log."""

import math
from collections import deque
from statistics import fmean
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from ringwood.console import Heartbeat, console, duration, say

SHOWN = (
    "loss",
    "perplexity",
    "accuracy",
    "order_accuracy",
    "macro_f1",
    "slot_f1",
    "frame_accuracy",
    "rmse",
    "reward",
    "kl",
    "ptx_loss",
)


class StepProgress:
    def __init__(self, name: str, steps: int) -> None:
        self.name = name
        self.steps = steps
        self.seconds: deque[float] = deque(maxlen=50)
        self.heartbeat = Heartbeat(last=-math.inf)
        columns = TextColumn(name), BarColumn(20), MofNCompleteColumn(), TextColumn("{task.description}")
        self.bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self.task = self.bar.add_task("", total=steps)

    def __enter__(self) -> Self:
        if console.is_terminal:
            self.bar.start()
        return self

    def __exit__(self, *failure: object) -> None:
        if console.is_terminal:
            self.bar.stop()

    def show(self, line: dict[str, float]) -> None:
        step = int(line["step"])
        heading = f"{self.name} step {step}/{self.steps}"
        if step:
            self.seconds.append(line["seconds"])
            status = f"{figures(line)}  {duration(fmean(self.seconds) * (self.steps - step))} left"
            self.bar.update(self.task, completed=step, description=status)
            if step == self.steps:
                say(f"{heading}  {status}")
            elif not console.is_terminal:
                self.heartbeat.say(f"{heading}  {status}")
        if held_out := figures(line, "eval/"):
            say(f"{heading}  {held_out}")


def figures(line: dict[str, float], prefix: str = "") -> str:
    return "  ".join(
        f"{prefix}{name} {line[prefix + name]:.3f}" for name in SHOWN if line.get(prefix + name) is not None
    )
