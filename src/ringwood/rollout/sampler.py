"""Sampling answers. Each draws from its own random stream, so none depends on its batch or its rank."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ringwood.errors import Diverged
from ringwood.forest import packing
from ringwood.forest.batch import Ids, sent
from ringwood.models.decoding import BatchedDecoding, Decoding, SeparateDecoding
from ringwood.models.distribution import Distribution
from ringwood.models.networks import LanguageModel
from ringwood.models.runner import Runner


@dataclass
class Answer:
    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    finished: bool = False
    """It came to its end before the limit cut it off."""


def lengths(answers: Sequence[Answer]) -> dict[str, float]:
    return {
        "answer_length": fmean(len(answer.tokens) for answer in answers),
        "cut_off": fmean(not answer.finished for answer in answers),
    }


@dataclass(eq=False)
class Request:
    prompt: Ids
    stream: np.random.Generator
    distribution: Distribution
    max_new_tokens: int
    is_finished: Callable[[list[int]], bool]
    answer: Answer = field(default_factory=Answer)
    abandoned: bool = False

    @property
    def cost(self) -> int:
        return len(self.prompt) + self.max_new_tokens

    @property
    def is_done(self) -> bool:
        return self.abandoned or self.answer.finished or len(self.answer.tokens) >= self.max_new_tokens


class Batch:
    """Requests that are decoded together. Waiting ones join as the cache has room."""

    def __init__(self, runner: Runner, model: LanguageModel) -> None:
        self.decoding: Decoding = (
            BatchedDecoding(model, runner.micro_tokens) if model.flat else SeparateDecoding(model)
        )
        self.room = runner.cached_tokens(model)
        self.waiting: deque[Request] = deque()
        self.running: dict[int, Request] = {}
        self.rows = count()

    def clear(self) -> None:
        """Drop every request and its cache, in whatever state a failure has left them."""
        self.waiting.clear()
        self.running.clear()
        self.decoding.clear()

    @torch.inference_mode()
    def step(self) -> list[Request]:
        """Add a token to each request that is under way, and return those.

        Nothing is left when it returns none.
        """
        self.running = {row: request for row, request in self.running.items() if not request.is_done}
        tokens = {row: request.answer.tokens[-1] for row, request in self.running.items()}
        joining = dict(zip(self.rows, self._admitted(), strict=False))
        self.running |= joining
        rows, logits = self.decoding.step(tokens, {row: request.prompt for row, request in joining.items()})
        requests, places = [self.running[row] for row in rows], defaultdict(list)
        for place, request in enumerate(requests):
            places[request.distribution].append(place)
        for distribution, own in places.items():
            _extend(
                [requests[place] for place in own], distribution, logits if len(places) == 1 else logits[own]
            )
        return requests

    def _admitted(self) -> list[Request]:
        """Joining moves the whole cache, so it waits until it is worth that."""
        free, admitted = self.room - sum(request.cost for request in self.running.values()), []
        if free >= self.room / 4:
            while self.waiting and (self.waiting[0].cost <= free or free == self.room):
                if not (request := self.waiting.popleft()).abandoned:
                    admitted.append(request)
                    free -= request.cost
        return admitted


def sample(runner: Runner, model: LanguageModel, requests: Sequence[Request]) -> list[Answer]:
    """The ranks share the requests, and each gets all the answers."""
    own = packing.share([request.cost for request in requests], runner.mesh.size)[runner.mesh.rank]
    with runner.whole(model) as whole:
        batch = Batch(runner, whole.eval())
        batch.waiting.extend(requests[index] for index in own)
        while batch.step():
            pass
    answers = runner.mesh.merge({index: requests[index].answer for index in own})
    if not all(math.isfinite(sum(answer.log_probs)) for answer in answers):
        raise Diverged("the policy's probabilities are not finite")
    return answers


def _extend(requests: Sequence[Request], distribution: Distribution, logits: Tensor) -> None:
    log_probs = distribution.log_probs(logits)
    probs = log_probs.exp()
    tokens = draw(probs, [request.stream for request in requests])
    entropies = -(probs * log_probs).nansum(-1)  # An excluded token gives 0 x -inf.
    drawn = tokens.tolist(), log_probs.gather(1, tokens[:, None])[:, 0].tolist(), entropies.tolist()
    for request, token, log_prob, entropy in zip(requests, *drawn, strict=True):
        answer = request.answer
        answer.tokens.append(token)
        answer.log_probs.append(log_prob)
        answer.entropies.append(entropy)
        answer.finished = request.is_finished(answer.tokens)


def draw(probs: Tensor, streams: Sequence[np.random.Generator]) -> Tensor:
    """A token for each row, by Gumbel-max, which rounding flips far less often than a cumulative sum.

    It is done twice, for a block of the vocabulary and then for a token in the block. That is exact, and
    needs only 2 sqrt(vocabulary) random numbers, few enough to draw on the CPU whatever the device.
    """
    rows, vocabulary = probs.shape
    side = math.isqrt(vocabulary - 1) + 1
    blocks = F.pad(probs, (0, side * side - vocabulary)).view(rows, side, side)
    noise = torch.from_numpy(np.stack([stream.gumbel(size=(2, side)) for stream in streams]))
    noise = sent(noise.to(probs.dtype), probs.device)
    block = (blocks.sum(-1).log() + noise[:, 0]).argmax(-1)
    offset = (blocks[torch.arange(rows, device=probs.device), block].log() + noise[:, 1]).argmax(-1)
    return block * side + offset
