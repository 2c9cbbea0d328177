"""A rollout: sample the policy's answers, reward their text, and measure how far the policy has moved."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ringwood.data.dataset import Dataset
from ringwood.data.examples import Example
from ringwood.data.readers import Prompt
from ringwood.data.rendering import Renderer
from ringwood.errors import InputError
from ringwood.forest.batch import Branch
from ringwood.models.networks import LanguageModel
from ringwood.models.reference import Reference
from ringwood.models.runner import Runner
from ringwood.randomness import stream
from ringwood.rollout.answering import Answering, Exchange
from ringwood.rollout.rewards import Rewards
from ringwood.rollout.sampler import Answer, lengths, sample
from ringwood.rollout.scores import or_none
from ringwood.rollout.watch import ScoreWatch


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
    """NaN for an answer that has no score."""
    finished: list[bool]
    metrics: dict[str, Any]
    samples: list[dict[str, Any]]

    def scored(self) -> Episodes:
        """Only the answers that have a score."""
        kept = [not math.isnan(score) for score in self.scores]
        lists = {name: each for name, each in vars(self).items() if isinstance(each, list)}
        changes: dict[str, Any] = {name: list(compress(each, kept)) for name, each in lists.items()}
        return replace(self, **changes)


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
        self.answering = Answering(renderer, policy.end_tokens, runner.config.rollout, runner.config.defaults)
        self.distribution = self.answering.distribution
        self.rewards = Rewards(runner, columns)

    def train_on(self, data: Dataset) -> None:
        """Refuse now what would otherwise be ignored, or fail late."""
        config = self.runner.config
        self.rewards.require_golds(lambda: _prompts(data))
        self.watch = ScoreWatch(config, self.rewards, data.train, lambda *each: self._answer(*each)[0])
        if not any(settings.weight for settings in config.rewards):
            raise InputError("`rewards`: every `weight` is 0, so there is nothing to learn from.")
        answers = len(data.train) * config.rollout.samples
        if getattr(config, config.task).minibatches > answers and config.defaults > 1:
            raise InputError(
                f"`{config.task}.minibatches` is more than the {answers} answers to all of `data.train`. "
                "Lower it."
            )

    def run(self, examples: Sequence[Example], step: int, samples: int | None = None) -> Episodes:
        """Step 0 is an evaluation."""
        examples = [each for each in examples for _ in range(samples or self.runner.config.rollout.samples)]
        prompts = [example.tokens[0] for example in examples]
        exchanges, answers = self._answer(examples, step)
        scores, metrics = self.rewards(exchanges)
        if step:
            self.watch.after(step, metrics)
            metrics = {name: value for name, value in metrics.items() if value is not None}

        branches = list(map(Branch.answering, prompts, (answer.tokens for answer in answers), strict=True))
        log_probs = reference = self._log_probs(branches, answers)
        if self.reference:
            reference = self.reference.log_probs([[branch] for branch in branches], self.distribution)
        kl = [own - theirs for own, theirs in zip(log_probs, reference, strict=True)]

        metrics |= {"kl": fmean(float(tokens.sum()) for tokens in kl)} if self.reference else {}
        metrics["entropy"] = fmean(entropy for answer in answers for entropy in answer.entropies)
        metrics |= lengths(answers)
        shown = [
            {"prompt": exchange.prompt.chat.as_given, "answer": exchange.completion, "reward": or_none(score)}
            for exchange, score in zip(exchanges, scores.tolist(), strict=True)
        ]
        return Episodes(
            branches, log_probs, kl, scores.tolist(), [a.finished for a in answers], metrics, shown
        )

    def _answer(self, examples: Sequence[Example], step: int) -> tuple[list[Exchange], list[Answer]]:
        seed = self.runner.config.seed
        requests = [
            self.answering.request(example.tokens[0], stream("sampling", seed, step, place))
            for place, example in enumerate(examples)
        ]
        answers = sample(self.runner, self.policy, requests)
        return [
            self.answering.exchange(Prompt.of(example), request, answer.tokens)
            for example, request, answer in zip(examples, requests, answers, strict=True)
        ], answers

    def _log_probs(self, branches: list[Branch], answers: list[Answer]) -> list[Tensor]:
        if self.policy.autocast:
            # In bfloat16, decoding and training round so differently that the first ratio would not be 1.
            return self.runner.infer(self.policy, branches, distribution=self.distribution)
        return [torch.tensor(answer.log_probs, dtype=self.runner.hardware.weight_dtype) for answer in answers]


def _prompts(data: Dataset) -> Iterator[Prompt]:
    for examples in filter(None, (data.train, data.held_out, data.test)):
        yield from (Prompt.of(Example([], details=details)) for details in examples.details())
