"""Everything that a run writes down as it goes: its logs, its report, and any trackers."""

import time
from contextlib import ExitStack
from typing import Any

from ringwood.training.folder import Line, RunFolder
from ringwood.training.trackers import Log, tracking

# The report is redrawn no oftener than this, and takes at most a fiftieth of the run's time.
REPORT_SECONDS, REPORT_SHARE = 30, 0.02


class Logbook:
    """Only the first rank uses it."""

    def __init__(self, folder: RunFolder, name: str, steps: int) -> None:
        self.folder = folder
        self.name = name
        self.steps = steps
        self.open_trackers = ExitStack()
        self.report_due = time.monotonic() + REPORT_SECONDS

    def start(self, step: int) -> None:
        self.folder.start(step)
        self.track: Log = self.open_trackers.enter_context(
            tracking(self.folder.config, step + 1 if step else 0)
        )

    def log(self, line: Line, samples: list[Line]) -> None:
        self.folder.append("metrics.jsonl", [line])
        self._pass_on(line, samples)

    def amend(self, line: Line, samples: list[Line]) -> None:
        """For an evaluation that comes after its step was logged."""
        self.folder.amend(line)
        self._pass_on(line, samples)

    def _pass_on(self, line: Line, samples: list[Line]) -> None:
        self.folder.append("samples.jsonl", [{"step": line["step"]} | sample for sample in samples])
        self.track(line)
        if time.monotonic() > self.report_due:
            self.report()

    def finish(self, final: Line, tables: dict[str, Any]) -> None:
        self.track(final)
        self.folder.finish(final, tables)
        self.report()

    def report(self) -> None:
        if self.folder.config.train.report:
            from ringwood.training.report.page import page  # matplotlib is slow to import.

            start = time.monotonic()
            self.folder.replace("report.html", page(self.folder, self.name, self.steps))
            self.report_due = time.monotonic() + max(
                REPORT_SECONDS, (time.monotonic() - start) / REPORT_SHARE
            )
