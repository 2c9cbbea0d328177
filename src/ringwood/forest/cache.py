"""The key-value cache for decoding: filled from a forest of prompts, then one token a row at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ringwood.forest.batch import Forest, Ids, sent
from ringwood.forest.interface import Attend, Call
from ringwood.forest.packing import similar_lengths

# What one more attention call costs, in cache slots read. It decides when to start a new bucket.
CALL_COST, GPU_CALL_COST = 512, 16_384
# Slots are added this many at a time, so that a long limit costs nothing until it is used.
ROOM = 64


@dataclass(eq=False)
class Bucket:
    """Rows of similar length, aligned on the right so that all write to the same slot."""

    rows: list[int]
    first: list[int]
    """Each row's first slot."""
    used: int
    layers: dict[nn.Module, Tensor] = field(default_factory=dict)
    """Keys and values, as [2, rows, heads, slots, head size]."""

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

    @property
    def room(self) -> tuple[int, int]:
        """The rows and slots that are allocated."""
        store = next(iter(self.layers.values()))
        return store.shape[1], store.shape[3]

    def advance(self) -> None:
        self.used += 1
        if self.room[1] < self.used:
            for layer, store in self.layers.items():
                self.layers[layer] = F.pad(store[:, : len(self.rows)], (0, 0, 0, ROOM))


type Extents = list[tuple[Bucket, int, int]]
"""Each bucket, with how many of its rows and slots a step reads."""


class Reading:
    """One step's attention. All that changes from step to step is in tensors, so it can be replayed."""

    def __init__(self, extents: Extents, positions: Tensor, slots: Tensor) -> None:
        """`slots` has, for each row, the one to write to."""
        self.extents = extents
        self.counts = [rows for _, rows, _ in extents]
        self.places = list(zip(positions.split(self.counts), slots.split(self.counts), strict=True))
        self.masks: dict[tuple[int, int | None], Tensor] = {}

    def __call__(self, call: Call) -> Tensor:
        _, heads, rows, size = call.value.shape
        both = call.both.transpose(1, 2).unsqueeze(3)
        # The heads that share a key go in as several queries of one head, so the cache is read once.
        queries = call.query.transpose(1, 2).reshape(rows, heads, -1, size).to(both.dtype)
        if len(self.extents) == 1:
            outputs = self._attend(call, 0, queries, both)
        else:
            parts = enumerate(zip(queries.split(self.counts), both.split(self.counts, 1), strict=True))
            outputs = torch.cat([self._attend(call, index, *part) for index, part in parts])
        return outputs.reshape(1, rows, -1, size)

    def _attend(self, call: Call, index: int, queries: Tensor, new: Tensor) -> Tensor:
        bucket, rows, length = self.extents[index]
        store = bucket.layers[call.layer][:, :rows, :, :length]
        keys, values = store.index_copy_(3, self.places[index][1][:1], new).unbind()
        mask = self._mask(index, call.window, keys)
        return F.scaled_dot_product_attention(queries, keys, values, mask, scale=call.scale)

    def _mask(self, index: int, window: int | None, keys: Tensor) -> Tensor:
        if (index, window) not in self.masks:
            positions, slots = (each[:, None, None, None] for each in self.places[index])
            back = slots - torch.arange(keys.shape[2], device=keys.device)
            hidden = (back < 0) | (back > (positions.clamp(max=window - 1) if window else positions))
            self.masks[index, window] = torch.where(hidden, -torch.inf, 0.0).to(keys.dtype)
        return self.masks[index, window]


class DecodingCache:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.buckets: list[Bucket] = []

    def admit(self, lengths: dict[int, int]) -> None:
        """Make room for new rows with prompts of these lengths. All rows are sorted into buckets again."""
        homes = {row: (old, index) for old in self.buckets for index, row in enumerate(old.rows)}
        lengths = lengths | {row: old.used - old.first[index] for row, (old, index) in homes.items()}
        rows, self.buckets = list(lengths), []
        call_cost = GPU_CALL_COST if self.device.type == "cuda" else CALL_COST
        for members in similar_lengths(list(lengths.values()), call_cost):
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
            both = call.both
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
        indices, slots, sources = sent(torch.from_numpy(np.concatenate(moves, axis=1)), self.device)

        def copy(layer: nn.Module, both: Tensor) -> None:
            bucket.store(layer, both)[:, indices, :, slots] = both[:, :, sources].permute(2, 0, 1, 3)

        return copy

    def keep(self, rows: Iterable[int]) -> None:
        finished = {row for bucket in self.buckets for row in bucket.rows}.difference(rows)
        for bucket in self.buckets:
            bucket.drop(finished)
        self.buckets = [bucket for bucket in self.buckets if bucket.rows]

    def advance(self, *, steady: bool) -> Extents:
        """Open a slot for each row's next token. `steady` extents waste some work, and seldom change."""
        for bucket in self.buckets:
            bucket.advance()
        return [(each, *(each.room if steady else (len(each.rows), each.used))) for each in self.buckets]


def _move(old: Bucket, index: int, new: Bucket, place: int) -> None:
    for layer, store in old.layers.items():
        own = store[:, index, :, old.first[index] : old.used]
        new.store(layer, own)[:, place, :, new.first[place] : new.used] = own
