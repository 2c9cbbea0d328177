"""Prompts -> requests for the sampler, and its answers -> text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ringwood.config.tasks import RolloutConfig
from ringwood.data.rendering import Renderer
from ringwood.models.distribution import Distribution
from ringwood.rollout.sampler import Request


@dataclass(frozen=True)
class Answering:
    renderer: Renderer
    end_tokens: set[int]
    settings: RolloutConfig

    @property
    def distribution(self) -> Distribution:
        own = self.settings
        return (
            Distribution(own.temperature, own.top_k, own.top_p) if own.temperature else Distribution(top_k=1)
        )

    def request(self, prompt: Sequence[int], stream: np.random.Generator) -> Request:
        tokens = np.asarray(prompt, np.int64)
        return Request(tokens, stream, self.distribution, self.settings.max_new_tokens, self._is_finished)

    def text(self, prompt: Sequence[int], answer: list[int]) -> str:
        """Without its end token, and up to any stop text."""
        words = answer[:-1] if answer and answer[-1] in self.end_tokens else answer
        text = self.renderer.decode_answer(prompt, words)
        return text[: min((text.find(stop) for stop in self.settings.stop if stop in text), default=None)]

    def settled(self, prompt: Sequence[int], answer: list[int]) -> str:
        """The text that later tokens cannot change: no part of a character or of a stop."""
        text = self.text(prompt, answer).rstrip("\ufffd")
        starts = (
            size for stop in self.settings.stop for size in range(len(stop)) if text.endswith(stop[:size])
        )
        return text[: len(text) - max(starts, default=0)]

    def _is_finished(self, tokens: list[int]) -> bool:
        if tokens[-1] in self.end_tokens:
            return True
        # A token holds at least a byte, so a stop text that has just appeared lies within this many.
        tails = ((stop, tokens[-len(stop.encode()) - 1 :]) for stop in self.settings.stop)
        return any(stop in self.renderer.decode(tail, skip_special=False) for stop, tail in tails)
