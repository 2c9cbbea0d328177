"""The key-value cache for decoding: filled from a forest of prompts, then one token a row at a time."""

from collections.abc import Callable, Iterable, Sequence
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
# Slots are added this many at a time, so that a long limit costs nothing until it is used.
ROOM = 64


@dataclass
class Bucket:
    """Rows of similar length, aligned on the right so that all write to the same slot."""

    rows: list[int]
    first: list[int]
    """Each row's first slot."""
    used: int
    layers: dict[nn.Module, Tensor] = field(default_factory=dict)
    """Keys and values, as [2, rows, heads, slots, head size]."""
    masks: dict[int | None, Tensor] = field(default_factory=dict)

    def store(self, layer: nn.Module, like: Tensor) -> Tensor:
        """`like` is [2, heads, tokens, head size]."""
        if layer not in self.layers:
            self.layers[layer] = like.new_zeros(
                2, len(self.rows), like.shape[1], self.used + ROOM, like.shape[3]
            )
        return self.layers[layer]

    def drop(self, finished: set[int]) -> None:
        """Fill each gap with the last row, so that the rest of the cache stays where it is."""
        for row in finished.intersection(self.rows):
            gap, last = self.rows.index(row), len(self.rows) - 1
            for store in self.layers.values():
                store[:, gap] = store[:, last]
            self.first[gap], self.rows[gap] = self.first[last], self.rows[last]
            self.rows.pop()
            self.first.pop()

    def advance(self) -> None:
        self.used += 1
        self.masks.clear()
        for layer, store in self.layers.items():
            if store.shape[3] < self.used:
                self.layers[layer] = F.pad(store[:, : len(self.rows)], (0, 0, 0, ROOM))

    def attend(self, call: Call, span: slice) -> Tensor:
        keys, values = self.layers[call.layer][:, : len(self.rows), :, : self.used]
        keys[:, :, -1] = call.key[0, :, span].transpose(0, 1)
        values[:, :, -1] = call.value[0, :, span].transpose(0, 1)
        if call.window not in self.masks:
            first = torch.tensor(self.first).clamp(min=self.used - call.window if call.window else 0)
            hidden = torch.arange(self.used) < first[:, None, None, None]
            self.masks[call.window] = torch.where(hidden, -torch.inf, 0.0).to(keys)
        # The heads that share a key go in as several queries of one head, so the cache is read once.
        query = call.query[0, :, span].transpose(0, 1).unflatten(1, (keys.shape[1], -1))
        output = F.scaled_dot_product_attention(
            query, keys, values, self.masks[call.window], scale=call.scale
        )
        return output.flatten(1, 2)


class DecodingCache:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.buckets: list[Bucket] = []

    @property
    def rows(self) -> list[int]:
        """The unfinished rows, in the order in which a step takes their tokens."""
        return [row for bucket in self.buckets for row in bucket.rows]

    def admit(self, lengths: dict[int, int]) -> None:
        """Make room for new rows with prompts of these lengths. All rows are sorted into buckets again."""
        homes = {row: (old, index) for old in self.buckets for index, row in enumerate(old.rows)}
        lengths = lengths | {row: old.used - old.first[index] for row, (old, index) in homes.items()}
        rows, self.buckets = list(lengths), []
        for members in similar_lengths(list(lengths.values()), CALL_COST):
            own = [rows[member] for member in members]
            self.buckets.append(Bucket(own, [lengths[own[0]] - lengths[row] for row in own], lengths[own[0]]))
        for new in self.buckets:
            for place, row in enumerate(new.rows):
                if row in homes:
                    _move(*homes[row], new, place)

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
            np.stack([np.full(len(path), index), np.arange(bucket.first[index], bucket.used), path])
            for index, row in enumerate(bucket.rows)
            if (path := paths.get(row)) is not None
        ]
        if not moves:
            return None
        indices, slots, sources = torch.from_numpy(np.concatenate(moves, axis=1)).to(self.device)

        def copy(layer: nn.Module, both: Tensor) -> None:
            bucket.store(layer, both)[:, indices, :, slots] = both[:, :, sources].permute(2, 0, 1, 3)

        return copy

    def keep(self, rows: Iterable[int]) -> None:
        finished = set(self.rows).difference(rows)
        for bucket in self.buckets:
            bucket.drop(finished)
        self.buckets = [bucket for bucket in self.buckets if bucket.rows]

    def advance(self) -> Tensor:
        """Open a slot for each row's next token, and return the positions of those tokens."""
        positions = [bucket.used - first for bucket in self.buckets for first in bucket.first]
        for bucket in self.buckets:
            bucket.advance()
        return torch.tensor(positions, device=self.device)

    def __call__(self, call: Call) -> Tensor:
        outputs, start = [], 0
        for bucket in self.buckets:
            span = slice(start, start + len(bucket.rows))
            outputs.append(bucket.attend(call, span))
            start = span.stop
        return torch.cat(outputs)[None]


def _move(old: Bucket, index: int, new: Bucket, place: int) -> None:
    for layer, store in old.layers.items():
        own = store[:, index, :, old.first[index] : old.used]
        new.store(layer, own)[:, place, :, new.first[place] : new.used] = own
