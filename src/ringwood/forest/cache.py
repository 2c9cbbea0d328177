"""The key-value cache for decoding: filled from a forest of prompts, then one token a row at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ringwood.forest.batch import Forest, Ids
from ringwood.forest.interface import Attend, Call
from ringwood.forest.packing import similar_lengths

# What one more attention call costs, in cache slots read. It decides when to start a new bucket.
CALL_COST = 256


@dataclass
class Bucket:
    """Rows with prompts of similar length, aligned on the right so that all write to the same slot."""

    rows: list[int]
    first: Tensor
    """Each row's first slot."""
    width: int
    """The slots that hold prompts."""
    layers: dict[nn.Module, Tensor] = field(default_factory=dict)
    """Keys and values, as [2, rows, heads, slots, head size]."""
    masks: dict[int | None, Tensor] = field(default_factory=dict)

    def drop(self, finished: set[int]) -> None:
        """Fill each gap with the last row, so that the rest of the cache stays where it is."""
        for row in finished.intersection(self.rows):
            gap, last = self.rows.index(row), len(self.rows) - 1
            for store in self.layers.values():
                store[:, gap] = store[:, last]
            self.first[gap], self.rows[gap] = self.first[last], self.rows[last]
            self.rows.pop()

    def attend(self, call: Call, span: slice, slot: int) -> Tensor:
        count = len(self.rows)
        keys, values = self.layers[call.layer][:, :count, :, : slot + 1]
        keys[:, :, slot] = call.key[0, :, span].transpose(0, 1)
        values[:, :, slot] = call.value[0, :, span].transpose(0, 1)
        if call.window not in self.masks:
            first = self.first[:count].clamp(min=slot + 1 - call.window if call.window else 0)
            visible = torch.arange(slot + 1, device=keys.device) >= first[:, None]
            self.masks[call.window] = visible[:, None, None]
        # The heads that share a key go in as several queries of one head, so the cache is read once.
        query = call.query[0, :, span].transpose(0, 1).unflatten(1, (keys.shape[1], -1))
        output = F.scaled_dot_product_attention(
            query, keys, values, self.masks[call.window], scale=call.scale
        )
        return output.flatten(1, 2)


class DecodingCache:
    def __init__(self, lengths: Sequence[int], new_tokens: int, device: torch.device) -> None:
        self.lengths = np.array(lengths)
        self.new_tokens = new_tokens
        self.device = device
        self.steps = 0
        self.buckets = []
        for rows in similar_lengths(lengths, CALL_COST):
            width = lengths[rows[0]]
            self.buckets.append(Bucket(rows, torch.tensor(width - self.lengths[rows], device=device), width))

    @property
    def rows(self) -> list[int]:
        """The unfinished rows, in the order in which a step takes their tokens."""
        return [row for bucket in self.buckets for row in bucket.rows]

    def recording(self, attend: Attend, forest: Forest, rows: Sequence[int]) -> Attend:
        """Attention over a forest of prompts, one for each of `rows`, that also fills their caches."""
        paths = dict(zip(rows, forest.paths, strict=True))
        copies = [copy for bucket in self.buckets if (copy := self._copier(bucket, paths))]

        def record(call: Call) -> Tensor:
            both = torch.cat([call.key.to(call.value.dtype), call.value])
            for copy in copies:
                copy(call.layer, both)
            return attend(call)

        return record

    def _copier(self, bucket: Bucket, paths: dict[int, Ids]) -> Callable[[nn.Module, Tensor], None] | None:
        moves = [
            np.stack([np.full(len(path), index), np.arange(bucket.width - len(path), bucket.width), path])
            for index, row in enumerate(bucket.rows)
            if (path := paths.get(row)) is not None
        ]
        if not moves:
            return None
        indices, slots, sources = torch.from_numpy(np.concatenate(moves, axis=1)).to(self.device)

        def copy(layer: nn.Module, both: Tensor) -> None:
            if layer not in bucket.layers:
                _, heads, _, size = both.shape
                room = bucket.width + self.new_tokens
                bucket.layers[layer] = both.new_zeros(2, len(bucket.rows), heads, room, size)
            bucket.layers[layer][:, indices, :, slots] = both[:, :, sources].permute(2, 0, 1, 3)

        return copy

    def drop(self, finished: set[int]) -> None:
        for bucket in self.buckets:
            bucket.drop(finished)
        self.buckets = [bucket for bucket in self.buckets if bucket.rows]

    def advance(self) -> Tensor:
        """Open a slot for each row's next token, and return the positions of those tokens."""
        self.steps += 1
        for bucket in self.buckets:
            bucket.masks.clear()
        return torch.from_numpy(self.lengths[self.rows] + self.steps - 1).to(self.device)

    def __call__(self, call: Call) -> Tensor:
        outputs, start = [], 0
        for bucket in self.buckets:
            span = slice(start, start + len(bucket.rows))
            outputs.append(bucket.attend(call, span, bucket.width + self.steps - 1))
            start = span.stop
        return torch.cat(outputs)[None]
