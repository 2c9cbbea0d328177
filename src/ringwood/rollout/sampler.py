"""Sampling answers. Each draws from its own random stream, so none depends on its batch or its rank."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ringwood.errors import Diverged
from ringwood.forest import packing
from ringwood.forest.batch import Ids
from ringwood.models.decoding import BatchedDecoding, Decoding, SeparateDecoding
from ringwood.models.distribution import Distribution
from ringwood.models.networks import LanguageModel
from ringwood.models.runner import Runner

# A cached token takes about this many times less memory than one that is being trained on.
CACHED_PER_MICRO_TOKEN = 16


@dataclass
class Answer:
    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    finished: bool = False
    """It came to its end before the limit cut it off."""


@dataclass(frozen=True)
class Sampler:
    model: LanguageModel
    runner: Runner
    distribution: Distribution
    max_new_tokens: int
    is_finished: Callable[[list[int]], bool]

    @torch.no_grad()
    def sample(self, prompts: Sequence[Ids], streams: Sequence[np.random.Generator]) -> list[Answer]:
        mesh = self.runner.mesh
        costs = [len(prompt) + self.max_new_tokens for prompt in prompts]
        answers: dict[int, Answer] = {}
        limit = self.runner.micro_tokens * CACHED_PER_MICRO_TOKEN
        with self.runner.whole(self.model) as model:
            for wave in _waves(packing.share(costs, mesh.size)[mesh.rank], costs, limit):
                decoding = self._decoding(model.eval(), [prompts[i] for i in wave])
                answers.update(zip(wave, self._decode(decoding, [streams[i] for i in wave]), strict=True))
        merged = mesh.merge(answers)
        if not all(math.isfinite(sum(answer.log_probs)) for answer in merged):
            raise Diverged("the policy's probabilities are not finite")
        return merged

    def _decoding(self, model: LanguageModel, prompts: list[Ids]) -> Decoding:
        if model.flat:
            return BatchedDecoding(model, prompts, self.max_new_tokens, self.runner.micro_tokens)
        return SeparateDecoding(model, prompts)

    def _decode(self, decoding: Decoding, streams: list[np.random.Generator]) -> list[Answer]:
        answers = [Answer() for _ in streams]
        rows, logits = decoding.start()
        while True:
            going_on = {}
            for row, token, log_prob, entropy in zip(
                rows, *self._draw(logits, [streams[row] for row in rows]), strict=True
            ):
                answer = answers[row]
                answer.tokens.append(token)
                answer.log_probs.append(log_prob)
                answer.entropies.append(entropy)
                answer.finished = self.is_finished(answer.tokens)
                if not answer.finished and len(answer.tokens) < self.max_new_tokens:
                    going_on[row] = token
            if not going_on:
                return answers
            rows, logits = decoding.step(going_on)

    def _draw(
        self, logits: Tensor, streams: list[np.random.Generator]
    ) -> tuple[list[int], list[float], list[float]]:
        log_probs = self.distribution.log_probs(logits)
        probs = log_probs.exp()
        tokens = draw(probs, streams)
        entropies = -(probs * log_probs).nansum(-1)  # An excluded token gives 0 x -inf.
        return tokens.tolist(), log_probs.gather(1, tokens[:, None])[:, 0].tolist(), entropies.tolist()


def _waves(indices: list[int], costs: list[int], limit: int) -> Iterator[list[int]]:
    """As many rows at a time as the cache has room for."""
    wave: list[int] = []
    used = 0
    for index in indices:
        if wave and used + costs[index] > limit:
            yield wave
            wave, used = [], 0
        wave.append(index)
        used += costs[index]
    if wave:
        yield wave


def draw(probs: Tensor, streams: Sequence[np.random.Generator]) -> Tensor:
    """A token for each row, by Gumbel-max, which rounding flips far less often than a cumulative sum.

    It is done twice, for a block of the vocabulary and then for a token in the block. That is exact, and
    needs only 2 sqrt(vocabulary) random numbers, few enough to draw on the CPU whatever the device.
    """
    rows, vocabulary = probs.shape
    side = math.isqrt(vocabulary - 1) + 1
    blocks = F.pad(probs, (0, side * side - vocabulary)).view(rows, side, side)
    noise = torch.from_numpy(np.stack([stream.gumbel(size=(2, side)) for stream in streams]))
    noise = noise.to(probs.dtype).to(probs.device)
    block = (blocks.sum(-1).log() + noise[:, 0]).argmax(-1)
    offset = (blocks[torch.arange(rows, device=probs.device), block].log() + noise[:, 1]).argmax(-1)
    return block * side + offset
