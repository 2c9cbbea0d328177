"""An encoder's attention: each sequence to itself. Sequences of similar length share a call."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ringwood.forest.batch import Forest, sent
from ringwood.forest.dense import dense_attention
from ringwood.forest.interface import Call
from ringwood.forest.packing import similar_lengths

# What one more call costs, in tokens of padding.
CALL_COST = {"cpu": 32, "cuda": 1024, "mps": 256}


@dataclass(frozen=True)
class Batch:
    positions: Tensor
    """[sequences, longest]. A shorter sequence repeats its last token."""
    real: Tensor
    is_padded: bool

    def mask(self, window: int | None) -> Tensor | None:
        if window is None or window >= self.positions.shape[1]:
            return self.real[:, None, None] if self.is_padded else None
        near = (self.positions[:, :, None] - self.positions[:, None]).abs() < window
        return (near & self.real[:, None])[:, None]


class SegmentAttention:
    def __init__(self, forest: Forest, device: torch.device) -> None:
        ends, lengths = forest.ends.unique_consecutive(return_counts=True)
        self.batches = []
        rows, real = [], []
        for members in similar_lengths(lengths.tolist(), CALL_COST[device.type]):
            own = lengths[members, None]
            slots = torch.arange(int(own[0]))
            positions = torch.minimum(slots, own - 1)
            self.batches.append(
                Batch(sent(positions, device), sent(slots < own, device), bool(own[-1] < own[0]))
            )
            rows.append((ends[members, None] - own + positions).flatten())
            real.append((slots < own).flatten())
        slots = torch.cat(real).nonzero()[:, 0]
        self.rows = sent(torch.cat(rows), device)
        self.slots = sent(slots[torch.cat(rows)[slots].argsort()], device)

    def __call__(self, call: Call) -> Tensor:
        sizes = [batch.positions.numel() for batch in self.batches]
        inputs = (
            tensor[0].transpose(0, 1).index_select(0, self.rows).split(sizes)
            for tensor in (call.query, call.key, call.value)
        )
        outputs = []
        for batch, *parts in zip(self.batches, *inputs, strict=True):
            query, key, value = (part.unflatten(0, batch.positions.shape) for part in parts)
            output = dense_attention(call, query, key, value, batch.mask(call.window), causal=False)
            outputs.append(output.flatten(0, 1))
        return torch.cat(outputs).index_select(0, self.slots)[None]
