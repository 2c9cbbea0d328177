"""Which evaluation was the best, and whether to go on waiting for a better one."""

from collections.abc import Iterable
from typing import Any

LOWER_IS_BETTER = ("loss", "perplexity", "rmse", "mae", "kl", "cut_off")


class Selection:
    def __init__(self, metric: str | None, patience: int | None, history: Iterable[dict[str, Any]]) -> None:
        self.key = f"eval/{metric}"
        self.sign = -1 if self.key.endswith(LOWER_IS_BETTER) else 1
        self.patience = patience
        self.best: dict[str, Any] | None = None
        """The best line of metrics. Of equals, the latest. The untrained model of step 0 is no candidate."""
        self.waited = 0
        for line in history:
            self.consider(line)

    def consider(self, line: dict[str, Any]) -> None:
        if line["step"] and self.key in line:
            gain = self.sign * (line[self.key] - self.best[self.key]) if self.best else 1
            self.waited = 0 if gain > 0 else self.waited + 1
            self.best = line if gain >= 0 else self.best

    @property
    def best_step(self) -> int | None:
        return self.best["step"] if self.best else None

    @property
    def is_exhausted(self) -> bool:
        return self.patience is not None and self.waited >= self.patience
