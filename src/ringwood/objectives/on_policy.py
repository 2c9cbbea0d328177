"""What PPO and the GRPO family have in common: prompts, rollouts, and passes over them in minibatches."""

from collections.abc import Iterator, Sequence
from typing import Any, override

import numpy as np

from ringwood.config.tasks import REASONED_ANSWER, USUAL_ANSWER
from ringwood.data.examples import Example
from ringwood.data.readers import Prompt, Prompts
from ringwood.errors import InputError
from ringwood.models.reference import Reference
from ringwood.models.runner import Runner
from ringwood.objectives.base import Plan
from ringwood.objectives.chat import ChatObjective
from ringwood.randomness import stream
from ringwood.rollout.episodes import Rollouts

SAMPLED_RECORDS = 1000


class OnPolicy(ChatObjective):
    reader = Prompts

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        parts = filter(None, (self.data.train, self.data.held_out, self.data.test))
        longest_prompt = max(int(part.lengths.max()) for part in parts)
        new_tokens = self.config.rollout.max_new_tokens or min(
            self._wanted_length(), self.max_length - longest_prompt
        )
        rollout = self.config.rollout.model_copy(update={"max_new_tokens": new_tokens})
        self.config = runner.config = self.config.model_copy(update={"rollout": rollout})
        self.room = self.max_length if self.config.defaults == 1 else longest_prompt + new_tokens
        """The tokens that a critic must be able to read."""

    def _wanted_length(self) -> int:
        template = self.renderer.template
        usual = REASONED_ANSWER if template.shows_reasoning or "think" in template.words else USUAL_ANSWER
        prompts = map(Prompt.of, self.data.train.first(SAMPLED_RECORDS))
        longest = max((answer for prompt in prompts for answer in prompt.answers), key=len, default="")
        return max(usual, 2 * len(self.renderer.plain_text(longest, self.max_length)))

    @override
    def record_limit(self) -> int:
        new_tokens = self.config.rollout.max_new_tokens or min(
            max(self.max_length // 4, 64), self.max_length // 2, USUAL_ANSWER
        )
        if new_tokens >= self.max_length:
            raise InputError(
                f"`rollout.max_new_tokens` is {new_tokens}, which leaves no room for a prompt in "
                f"{self.max_length} tokens. Lower it, or raise `data.max_length`."
            )
        return self.max_length - new_tokens

    @override
    def findings(self) -> list[str]:
        return [*super().findings(), f"answers have up to {self.config.rollout.longest_answer:,} tokens"]

    @override
    def answering(self) -> dict[str, Any]:
        return self.config.rollout.model_dump(include={"stop", "max_new_tokens"}, exclude_defaults=True)

    def load_rollouts(self, *, with_reference: bool) -> None:
        policy = self.load_policy(dropout=False)
        reference = Reference(self.runner, self.source, policy) if with_reference else None
        self.rollouts = Rollouts(self.runner, policy, reference, self.renderer, self.data.columns)
        self.rollouts.train_on(self.data)

    @override
    def assess(self, examples: Sequence[Example], part: str) -> Plan:
        # Every evaluation draws the same random numbers, so that only the policy differs between them.
        episodes = self.rollouts.run(examples, step=0, samples=1)
        return Plan([], episodes.metrics, episodes.samples)

    def minibatches(self, step: int, answers: int, passes: int, count: int) -> Iterator[list[int]]:
        for index in range(passes):
            order = stream("minibatches", self.config.seed, step, index).permutation(answers)
            yield from (sorted(part.tolist()) for part in np.array_split(order, max(min(count, answers), 1)))
