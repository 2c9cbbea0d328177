"""Attention in tiles, with an online softmax: memory in proportion to the length, even with dropout.

The row may be striped over a circle of ranks. Keys and values then go round it, and in the backward pass
their gradients go with them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ringwood.forest.batch import Forest, sent
from ringwood.forest.circle import Circle, hops, owners
from ringwood.forest.dropout import Masks, new_seed
from ringwood.forest.interface import Call

TILE = {"cpu": 256, "cuda": 2048, "mps": 1024}


@dataclass(frozen=True)
class Tile:
    queries: slice
    keys: slice
    hidden: Tensor | None
    """The pairs that do not attend, if there are any."""


class TiledAttention:
    def __init__(self, forest: Forest, device: torch.device, circle: Circle) -> None:
        self.forest = forest
        self.device = device
        self.circle = circle
        self.plans: dict[int | None, list[list[Tile]]] = {}

    def __call__(self, call: Call) -> Tensor:
        if call.window not in self.plans:
            self.plans[call.window] = [list(self._tiles(owner, call.window)) for owner in owners(self.circle)]
        # The heads that share a key are rows of one matrix: [key heads, tokens, group, head size].
        query = call.query[0].unflatten(0, (call.key.shape[1], -1)).transpose(1, 2) * call.factor
        both = call.both
        work = Work(self.plans[call.window], self.circle, call.dropout, new_seed() if call.dropout else 0)
        output = _Attention.apply(query.to(both.dtype).contiguous(), both.contiguous(), work)
        return output.transpose(0, 1).flatten(1, 2)[None]

    def _tiles(self, owner: int, window: int | None) -> Iterator[Tile]:
        """The tiles in which any of our queries sees one of `owner`'s keys."""
        forest, side = self.forest, TILE[self.device.type]

        def runs(rank: int) -> list[tuple[slice, Tensor, range]]:
            parts = torch.arange(rank, len(forest), self.circle.size).split(side)
            return [
                (slice(i * side, (i + 1) * side), rows, forest.reach(rows)) for i, rows in enumerate(parts)
            ]

        for (queries, asking, ours), (keys, asked, theirs) in product(runs(self.circle.rank), runs(owner)):
            if ours.start < theirs.stop and theirs.start < ours.stop:
                visible = forest.sees(asking, asked, window)
                if visible.any():
                    yield Tile(queries, keys, None if visible.all() else sent(~visible[:, None], self.device))


@dataclass(frozen=True)
class Work:
    plan: list[list[Tile]]
    """The tiles to compute after each hop."""
    circle: Circle
    dropout: float
    seed: int

    def masks(self, device: torch.device) -> Masks | None:
        """Both passes visit the tiles in one order, so both draw the same masks."""
        return Masks(self.seed, self.dropout, device) if self.dropout else None

    def hops(self, both: Tensor) -> Iterator[tuple[list[Tile], Tensor]]:
        return zip(self.plan, hops(self.circle, both), strict=True)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, both: Tensor, work: Work) -> Tensor:
        wide = torch.promote_types(query.dtype, torch.float32)
        output = torch.zeros_like(query, dtype=wide)
        total = output.new_zeros(*query.shape[:-1], 1)
        peak = torch.full_like(total, torch.finfo(wide).min)
        masks = work.masks(query.device)
        for tiles, (key, value) in work.hops(both):
            for tile in tiles:
                rows = (slice(None), tile.queries)
                scores = _scores(query, key, tile, wide)
                new_peak = torch.maximum(peak[rows], scores.amax(-1, keepdim=True))
                weights, fading = scores.sub_(new_peak).exp_(), (peak[rows] - new_peak).exp_()
                peak[rows] = new_peak
                total[rows].mul_(fading).add_(weights.sum(-1, keepdim=True))
                if masks:
                    weights *= masks.next(weights)
                output[rows].mul_(fading).add_(_times(weights, value[:, tile.keys]))
        output = output.div_(total).to(query.dtype)
        ctx.work = work
        ctx.save_for_backward(query, both, output, peak + total.log())
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, Tensor, None]:
        query, both, output, log_total = ctx.saved_tensors
        work, wide, d_output = ctx.work, log_total.dtype, d_output.contiguous()
        expected = (d_output.to(wide) * output).sum(-1, keepdim=True)
        d_query, d_both = torch.zeros_like(query, dtype=wide), torch.zeros_like(both, dtype=wide)
        masks = work.masks(query.device)
        for tiles, (key, value) in work.hops(both):
            for tile in tiles:
                rows, columns = (slice(None), tile.queries), (slice(None), tile.keys)
                weights = _scores(query, key, tile, wide).sub_(log_total[rows]).exp_()
                kept = masks.next(weights).mul_(weights) if masks else weights
                d_scores = _times(d_output[rows], value[columns].mT).to(wide).mul_(kept)
                d_scores.addcmul_(weights, expected[rows], value=-1)
                d_query[rows].add_(_times(d_scores, key[columns]))
                d_both[0][columns].add_(_over_queries(d_scores, query[rows]))
                d_both[1][columns].add_(_over_queries(kept, d_output[rows]))
            d_both = work.circle.pass_on(d_both)()  # After the last hop, this takes them home.
        return d_query.to(query.dtype), d_both.to(both.dtype), None


def _scores(query: Tensor, key: Tensor, tile: Tile, dtype: torch.dtype) -> Tensor:
    scores = _times(query[:, tile.queries], key[:, tile.keys].mT).to(dtype)
    return scores if tile.hidden is None else scores.masked_fill_(tile.hidden, -torch.inf)


def _times(grouped: Tensor, matrices: Tensor) -> Tensor:
    return torch.bmm(grouped.flatten(1, 2).to(matrices.dtype), matrices).unflatten(1, grouped.shape[1:3])


def _over_queries(weights: Tensor, grouped: Tensor) -> Tensor:
    return torch.bmm(weights.flatten(1, 2).mT.to(grouped.dtype), grouped.flatten(1, 2))
