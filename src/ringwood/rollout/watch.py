"""A run whose rewards give no score must not pass for one that learns."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from ringwood.config.paths import CHECK_FOLDER
from ringwood.config.schema import Config
from ringwood.console import say
from ringwood.data.examples import Example, Examples
from ringwood.errors import InputError
from ringwood.randomness import stream
from ringwood.rollout.answering import Exchange
from ringwood.rollout.rewards import Rewards

PATIENCE = 10
"""How many steps in a row may have no score, once some answer has had one."""
TRIES = (0, 8, 64, 256)
"""Other prompts are tried in growing batches, since sampling and judging them may be dear."""


class ScoreWatch:
    """One step without a score proves nothing, as the rewards may not apply to its prompts.

    So other prompts are tried. That needs nothing from a checkpoint, and works in the check too.
    """

    def __init__(
        self,
        config: Config,
        rewards: Rewards,
        examples: Examples,
        answer: Callable[[Sequence[Example], int], list[Exchange]],
    ) -> None:
        self.config = config
        self.rewards = rewards
        self.examples = examples
        self.answer = answer
        self.patience = 0
        self.unproven = {name for name, (weight, _) in rewards.parts.items() if weight}

    def after(self, step: int, metrics: dict[str, float | None]) -> None:
        # A later stage is checked on an untrained stand-in, whose answers a sound judge may well pass over.
        if CHECK_FOLDER in Path(self.config.model.name or "").parts:
            return
        self.unproven = {name for name in self.unproven if metrics[f"reward/{name}"] is None}
        if metrics["reward"] is None and self.patience:
            self.patience -= 1
            say(f"Step {step}: no answer has a score, so there is nothing to learn from.")
        elif metrics["reward"] is None and not self._scores_some(step, list(self.rewards.parts)):
            raise InputError(
                f"`rewards`: no answer has a score, at step {step} or for {self._tried}: "
                f"{', '.join(self.rewards.parts)} gave None for all. Return a number where a reward applies."
            )
        else:
            self.patience = PATIENCE
            self._report_idle(step)

    def _report_idle(self, step: int) -> None:
        for name in sorted(self.unproven):
            if not self._scores_some(step, [name]):
                say(f"The reward `{name}` gave None for every answer to {self._tried}. It may never apply.")
        self.unproven.clear()

    def _scores_some(self, step: int, names: list[str]) -> bool:
        order = stream("trying rewards", self.config.seed, step).permutation(len(self.examples))
        for start, stop in pairwise(TRIES):
            if examples := [self.examples[index] for index in order[start:stop].tolist()]:
                total, metrics = self.rewards(self.answer(examples, step), names)
                self.unproven -= {name for name in names if metrics[f"reward/{name}"] is not None}
                if not np.isnan(total).all():
                    return True
        return False

    @property
    def _tried(self) -> str:
        return f"{min(len(self.examples), TRIES[-1]):,} prompts from across `data.train`"
