"""Answers to held-out prompts from before and after training, side by side."""

from statistics import fmean
from typing import Any

from rich.table import Table

from ringwood.console import console, printable

ROWS = 6
type Samples = list[dict[str, Any]]


def before_and_after(samples: Samples) -> tuple[Samples, Samples]:
    """The first evaluation's, and the latest's."""
    first, last = (samples[0]["step"], samples[-1]["step"]) if samples else (0, 0)
    return [s for s in samples if s["step"] == first], [s for s in samples if s["step"] == last]


def rewards(samples: Samples) -> list[float]:
    """Of the answers that have one."""
    return [sample["reward"] for sample in samples if sample["reward"] is not None]


def question(sample: dict[str, Any]) -> str:
    return sample["prompt"] if isinstance(sample["prompt"], str) else sample["prompt"][-1]["content"]


def show_before_and_after(samples: Samples) -> None:
    if not samples:
        return
    before, after = before_and_after(samples)
    table = Table("Held-out prompt", "Before", "Reward", "After", "Reward", show_lines=True)
    for old, new in list(zip(before, after, strict=True))[:ROWS]:
        table.add_row(printable(question(old), 200), *_cells(old), *_cells(new))
    table.add_row(f"Mean of all {len(after)}", "", _mean_reward(before), "", _mean_reward(after))
    console.print(table)


def _cells(sample: dict[str, Any]) -> tuple[str, str]:
    return printable(sample["answer"], 300), _shown(sample["reward"])


def _mean_reward(samples: Samples) -> str:
    return _shown(fmean(scores) if (scores := rewards(samples)) else None)


def _shown(reward: float | None) -> str:
    return "none" if reward is None else f"{reward:.2f}"
