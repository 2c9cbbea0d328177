"""What PPO and the GRPO family have in common: prompts, rollouts, and passes over them in minibatches."""

from collections.abc import Iterator, Sequence
from typing import override

import numpy as np

from ringwood.data.examples import Example
from ringwood.data.readers import Prompts
from ringwood.errors import InputError
from ringwood.models.reference import Reference
from ringwood.objectives.base import Plan
from ringwood.objectives.chat import ChatObjective
from ringwood.randomness import stream
from ringwood.rollout.episodes import Rollouts


class OnPolicy(ChatObjective):
    reader = Prompts

    @override
    def record_limit(self) -> int:
        new_tokens = self.config.rollout.max_new_tokens
        if new_tokens >= self.max_length:
            raise InputError(
                f"`rollout.max_new_tokens` is {new_tokens}, which leaves no room for a prompt in "
                f"{self.max_length} tokens. Lower it, or raise `data.max_length`."
            )
        return self.max_length - new_tokens

    def load_rollouts(self, *, with_reference: bool) -> None:
        policy = self.load_policy(dropout=False)
        reference = Reference(self.runner, self.source, policy) if with_reference else None
        self.rollouts = Rollouts(self.runner, policy, reference, self.renderer, self.data.columns)

    @override
    def assess(self, examples: Sequence[Example], part: str) -> Plan:
        # Every evaluation draws the same random numbers, so that only the policy differs between them.
        episodes = self.rollouts.run(examples, step=0, samples=1)
        return Plan([], episodes.metrics, episodes.samples)

    def minibatches(self, step: int, answers: int, passes: int, count: int) -> Iterator[list[int]]:
        for index in range(passes):
            order = stream("minibatches", self.config.seed, step, index).permutation(answers)
            yield from (sorted(part.tolist()) for part in np.array_split(order, max(min(count, answers), 1)))
