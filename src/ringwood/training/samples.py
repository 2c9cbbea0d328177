"""Answers to held-out prompts from before and after training, side by side."""

from statistics import fmean
from typing import Any

from rich.table import Table

from ringwood.console import console, printable

ROWS = 6


def show_before_and_after(samples: list[dict[str, Any]]) -> None:
    if not samples:
        return
    before, after = ([s for s in samples if s["step"] == end["step"]] for end in (samples[0], samples[-1]))
    table = Table("Held-out prompt", "Before", "Reward", "After", "Reward", show_lines=True)
    for old, new in list(zip(before, after, strict=True))[:ROWS]:
        prompt = old["prompt"] if isinstance(old["prompt"], str) else old["prompt"][-1]["content"]
        table.add_row(printable(prompt, 200), *_cells(old), *_cells(new))
    table.add_row(f"Mean of all {len(after)}", "", _mean_reward(before), "", _mean_reward(after))
    console.print(table)


def _cells(sample: dict[str, Any]) -> tuple[str, str]:
    return printable(sample["answer"], 300), f"{sample['reward']:.2f}"


def _mean_reward(samples: list[dict[str, Any]]) -> str:
    return f"{fmean(sample['reward'] for sample in samples):.2f}"
