"""A rollout: sample the policy's answers, reward their text, and measure how far the policy has moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ringwood.data.examples import Example
from ringwood.data.readers import Prompt
from ringwood.data.rendering import Renderer
from ringwood.forest.batch import Branch
from ringwood.models.networks import LanguageModel
from ringwood.models.reference import Reference
from ringwood.models.runner import Runner
from ringwood.randomness import stream
from ringwood.rollout.answering import Answering
from ringwood.rollout.rewards import Exchange, Rewards
from ringwood.rollout.sampler import Answer, lengths, sample


@dataclass(frozen=True)
class Episodes:
    """Each list has an entry for each answer, and each tensor a value for each of its tokens.

    The answers to one prompt are side by side.
    """

    branches: list[Branch]
    log_probs: list[Tensor]
    kl: list[Tensor]
    """The log-ratio of the policy to the reference; zeros where there is none."""
    scores: list[float]
    finished: list[bool]
    metrics: dict[str, float]
    samples: list[dict[str, Any]]


class Rollouts:
    def __init__(
        self,
        runner: Runner,
        policy: LanguageModel,
        reference: Reference | None,
        renderer: Renderer,
        columns: list[str],
    ) -> None:
        self.runner = runner
        self.policy = policy
        self.reference = reference
        self.answering = Answering(renderer, policy.end_tokens, runner.config.rollout)
        self.distribution = self.answering.distribution
        self.rewards = Rewards(runner, columns)

    def run(self, examples: Sequence[Example], step: int, samples: int | None = None) -> Episodes:
        config = self.runner.config
        examples = [example for example in examples for _ in range(samples or config.rollout.samples)]
        prompts = [example.tokens[0] for example in examples]
        requests = [
            self.answering.request(prompt, stream("sampling", config.seed, step, place))
            for place, prompt in enumerate(prompts)
        ]
        answers = sample(self.runner, self.policy, requests)
        exchanges = [
            Exchange(Prompt.of(example), self.answering.text(example.tokens[0], answer.tokens), answer.tokens)
            for example, answer in zip(examples, answers, strict=True)
        ]
        scores, metrics = self.rewards(exchanges)

        branches = list(map(Branch.answering, prompts, (answer.tokens for answer in answers), strict=True))
        log_probs = reference = self._log_probs(branches, answers)
        if self.reference:
            reference = self.reference.log_probs([[branch] for branch in branches], self.distribution)
        kl = [own - theirs for own, theirs in zip(log_probs, reference, strict=True)]

        metrics |= {"kl": fmean(float(tokens.sum()) for tokens in kl)} if self.reference else {}
        metrics["entropy"] = fmean(entropy for answer in answers for entropy in answer.entropies)
        metrics |= lengths(answers)
        shown = [
            {"prompt": exchange.prompt.chat.as_given, "answer": exchange.answer, "reward": score}
            for exchange, score in zip(exchanges, scores.tolist(), strict=True)
        ]
        return Episodes(
            branches, log_probs, kl, scores.tolist(), [a.finished for a in answers], metrics, shown
        )

    def _log_probs(self, branches: list[Branch], answers: list[Answer]) -> list[Tensor]:
        if self.policy.autocast:
            # In bfloat16, decoding and training round so differently that the first ratio would not be 1.
            return self.runner.infer(self.policy, branches, distribution=self.distribution)
        return [torch.tensor(answer.log_probs, dtype=self.runner.hardware.weight_dtype) for answer in answers]
