"""A rollout: sample the policy's answers, reward their text, and measure how far the policy has moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ringwood.data.examples import Example
from ringwood.data.readers import Prompt
from ringwood.data.rendering import Renderer
from ringwood.forest.batch import Branch, Ids
from ringwood.models.distribution import Distribution
from ringwood.models.networks import LanguageModel
from ringwood.models.runner import Runner
from ringwood.randomness import stream
from ringwood.rollout.rewards import Exchange, Rewards
from ringwood.rollout.sampler import Answer, Sampler


@dataclass(frozen=True)
class Episodes:
    """Each list has an entry for each answer, and each tensor a value for each of its tokens."""

    branches: list[Branch]
    log_probs: list[Tensor]
    kl: list[Tensor]
    """The log-ratio of the policy to the reference."""
    scores: list[float]
    finished: list[bool]
    metrics: dict[str, float]
    samples: list[dict[str, Any]]


class Rollouts:
    def __init__(
        self,
        runner: Runner,
        policy: LanguageModel,
        reference: LanguageModel,
        renderer: Renderer,
        columns: list[str],
    ) -> None:
        self.runner = runner
        self.policy = policy
        self.reference = reference
        self.renderer = renderer
        self.settings = settings = runner.config.rollout
        self.end_tokens = policy.end_tokens
        self.distribution = Distribution(settings.temperature, settings.top_k, settings.top_p)
        self.sampler = Sampler(policy, runner, self.distribution, settings.max_new_tokens, self._is_finished)
        self.rewards = Rewards(runner, columns)

    def run(self, examples: Sequence[Example], step: int) -> Episodes:
        examples = [example for example in examples for _ in range(self.settings.samples)]
        prompts = [np.asarray(example.tokens[0], np.int64) for example in examples]
        streams = [stream("sampling", self.runner.config.seed, step, place) for place in range(len(prompts))]
        answers = self.sampler.sample(prompts, streams)

        exchanges = list(map(self._exchange, examples, prompts, answers))
        scores, metrics = self.rewards(exchanges)

        branches = [
            Branch.answering(prompt, answer.tokens) for prompt, answer in zip(prompts, answers, strict=True)
        ]
        log_probs = self._log_probs(branches, answers)
        reference = self.runner.infer(self.reference, branches, distribution=self.distribution)
        kl = [own - theirs for own, theirs in zip(log_probs, reference, strict=True)]

        metrics |= {
            "kl": fmean(float(tokens.sum()) for tokens in kl),
            "entropy": fmean(entropy for answer in answers for entropy in answer.entropies),
            "answer_length": fmean(len(answer.tokens) for answer in answers),
            "cut_off": fmean(not answer.finished for answer in answers),
        }
        samples = [
            {"prompt": exchange.prompt.chat.as_given, "answer": exchange.answer, "reward": score}
            for exchange, score in zip(exchanges, scores.tolist(), strict=True)
        ]
        return Episodes(
            branches, log_probs, kl, scores.tolist(), [a.finished for a in answers], metrics, samples
        )

    def _log_probs(self, branches: list[Branch], answers: list[Answer]) -> list[Tensor]:
        if self.policy.autocast:
            # In bfloat16, decoding and training round so differently that the first ratio would not be 1.
            return self.runner.infer(self.policy, branches, distribution=self.distribution)
        return [torch.tensor(answer.log_probs, dtype=self.runner.hardware.weight_dtype) for answer in answers]

    def _is_finished(self, tokens: list[int]) -> bool:
        if tokens[-1] in self.end_tokens:
            return True
        # A token holds at least a byte, so a stop text that has just appeared lies within this many.
        tails = ((stop, tokens[-len(stop.encode()) - 1 :]) for stop in self.settings.stop)
        return any(stop in self.renderer.decode(tail, skip_special=False) for stop, tail in tails)

    def _exchange(self, example: Example, prompt: Ids, answer: Answer) -> Exchange:
        words = answer.tokens[:-1] if answer.tokens[-1] in self.end_tokens else answer.tokens
        text = self.renderer.decode_answer(prompt.tolist(), words)
        for stop in self.settings.stop:
            text = text.partition(stop)[0]
        return Exchange(Prompt.of(example), text, answer.tokens)
