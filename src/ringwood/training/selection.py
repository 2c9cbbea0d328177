"""Which evaluation was the best, and whether to go on waiting for a better one."""

import math
from collections.abc import Iterable
from typing import Any

from ringwood.objectives.on_policy import OnPolicy
from ringwood.training.trainer import Trainer

LOWER_IS_BETTER = {
    "loss", "mlm_loss", "order_loss", "ptx_loss", "perplexity", "rmse", "mae", "kl", "cut_off",
}  # fmt: skip
HIGHER_IS_BETTER = {
    "accuracy", "order_accuracy", "tag_accuracy", "frame_accuracy", "macro_f1", "micro_f1", "mcc", "roc_auc",
    "recall_at_precision_90", "slot_precision", "slot_recall", "slot_f1", "r2", "pearson", "margin", "reward",
}  # fmt: skip


def direction(figure: str, trainer: Trainer) -> int | None:
    """1 if more of a figure is better, -1 if less is, and None if neither, as for `count`."""
    if isinstance(trainer.objective, OnPolicy):
        for name, (weight, _) in trainer.objective.rollouts.rewards.parts.items():
            if figure == f"reward/{name}":  # With a negative weight it is a penalty.
                return int(math.copysign(1, weight))
    if figure in LOWER_IS_BETTER:
        return -1
    return 1 if figure in HIGHER_IS_BETTER or trainer.config.defaults == 1 else None


class Selection:
    def __init__(self, trainer: Trainer, history: Iterable[dict[str, Any]]) -> None:
        self.key = f"eval/{trainer.select_by}"
        self.sign = direction(trainer.select_by or "", trainer) or 0
        self.patience = trainer.config.train.patience
        self.scores: dict[int, float] = {}
        """By step, and the higher the better. The untrained model of step 0 is no candidate."""
        self.best_step: int | None = None
        """Of equals, the latest."""
        self.waited = 0
        for line in history:
            self.consider(line)

    def consider(self, line: dict[str, Any]) -> None:
        if line["step"] and line.get(self.key) is not None:
            score = self.scores[line["step"]] = self.sign * line[self.key]
            gain = score - self.scores[self.best_step] if self.best_step else 1
            self.waited = 0 if gain > 0 else self.waited + 1
            self.best_step = line["step"] if gain >= 0 else self.best_step

    def ranked(self, steps: Iterable[int]) -> list[int]:
        """Those that were evaluated, best first."""
        return sorted(self.scores.keys() & steps, key=lambda step: (self.scores[step], step), reverse=True)

    @property
    def is_exhausted(self) -> bool:
        return self.patience is not None and self.waited >= self.patience
