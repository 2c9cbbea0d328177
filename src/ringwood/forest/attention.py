"""A decoder's attention over a forest, as a few dense blocks that torch's fused kernels can take."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from ringwood.forest.batch import Forest, sent
from ringwood.forest.dense import dense_attention
from ringwood.forest.interface import Call

# Runs of tokens that fit in this many rows share a call: its overhead outweighs the masked-out work.
SHARED_BLOCK = 128
# A CPU's causal kernel skips hidden keys only 512 at a time. So up to this position, runs are cut into
# blocks of the size above, each with the keys that it needs.
SHORT = 768


@dataclass(frozen=True)
class Block:
    """Consecutive queries, and the keys that any of them sees: their ancestors, then themselves."""

    size: int
    keys: Tensor
    mask: Tensor | None
    """None where the keys are one chain, and plain causal attention is right."""


class ForestAttention:
    def __init__(self, forest: Forest, device: torch.device) -> None:
        self.forest = forest
        self.device = device
        self.layouts: dict[int | None, tuple[list[Block], Tensor]] = {}

    def __call__(self, call: Call) -> Tensor:
        blocks, key_rows = self._layout(call.window)
        # One gather and one split for all blocks: slicing each would zero-fill a whole gradient for each.
        key_counts = [len(block.keys) for block in blocks]
        queries = call.query.transpose(1, 2).split([block.size for block in blocks], dim=1)
        keys = call.key.transpose(1, 2).index_select(1, key_rows).split(key_counts, dim=1)
        values = call.value.transpose(1, 2).index_select(1, key_rows).split(key_counts, dim=1)
        return torch.cat(
            [_attend(call, *parts) for parts in zip(blocks, queries, keys, values, strict=True)], 1
        )

    def _layout(self, window: int | None) -> tuple[list[Block], Tensor]:
        if window not in self.layouts:
            spans = _spans(self.forest, SHORT if self.device.type == "cpu" else 0)
            blocks = [self._block(start, stop, window) for start, stop in spans]
            self.layouts[window] = blocks, sent(torch.cat([block.keys for block in blocks]), self.device)
        return self.layouts[window]

    def _block(self, start: int, stop: int, window: int | None) -> Block:
        keys = torch.nonzero(self.forest.ends[:stop] > start)[:, 0]
        is_chain = int(self.forest.positions[stop - 1]) == len(keys) - 1
        # Under a long prefix a mask costs less than the inert queries that would square the block.
        most_keys = (stop - start) * (2 if len(keys) > SHORT else 1)
        if is_chain and len(keys) <= min(most_keys, window or len(keys)):
            return Block(stop - start, keys, None)
        mask = self.forest.sees(torch.arange(start, stop), keys, window)
        return Block(stop - start, keys, sent(mask, self.device))


def _spans(forest: Forest, short: int) -> Iterator[tuple[int, int]]:
    """Cut the row where a token does not follow its parent, keeping short neighbours together."""
    runs = [0, *(torch.nonzero(forest.positions.diff() != 1)[:, 0] + 1).tolist(), len(forest)]
    cuts = []
    for start, stop in pairwise(runs):
        pieces = max(round((stop - start) / SHARED_BLOCK), 1) if forest.positions[stop - 1] < short else 1
        cuts += [start + (stop - start) * piece // pieces for piece in range(pieces)]
    start = 0
    for cut, following in pairwise([*cuts[1:], len(forest)]):
        if following - start > SHARED_BLOCK:
            yield start, cut
            start = cut
    yield start, len(forest)


def _attend(call: Call, block: Block, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    inert = len(block.keys) - block.size if block.mask is None else 0
    query = F.pad(query, (0, 0, 0, 0, inert, 0)) if inert else query
    return dense_attention(call, query, key, value, block.mask, causal=block.mask is None)[:, inert:]
