"""What a model is given: this process's part of a forest, on its device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ringwood.forest.attention import ForestAttention
from ringwood.forest.batch import Forest
from ringwood.forest.interface import Attend, Call
from ringwood.forest.segments import SegmentAttention
from ringwood.forest.tiles import Alone, TiledAttention

LONG = 512


@dataclass(frozen=True)
class Row:
    tokens: Tensor
    positions: Tensor
    targets: Tensor
    attend: Attend
    types: Tensor | None = None

    @classmethod
    def of(cls, forest: Forest, own: slice, targets: Tensor, attend: Attend, device: torch.device) -> Self:
        tokens, positions, types = (
            ids[own].to(device) for ids in (forest.tokens, forest.positions, forest.types)
        )
        return cls(tokens, positions, targets.to(device), attend, types)


@dataclass(frozen=True)
class Part:
    row: Row
    labels: Tensor
    collect: Callable[[Tensor], Tensor]
    """From a value for each of this part's targets, to a value for each of the forest's."""


def whole(forest: Forest, device: torch.device) -> Part:
    row = Row.of(forest, slice(None), forest.rows, _attention(forest, device), device)
    return Part(row, forest.labels.to(device), collect=lambda values: values)


def _attention(forest: Forest, device: torch.device) -> Attend:
    """Dense blocks, unless they would keep a long sequence's whole score matrix or mask."""
    dense: Attend = (ForestAttention if forest.causal else SegmentAttention)(forest, device)
    tiled, longest = TiledAttention(forest, device, Alone()), int(forest.positions.max()) + 1

    def attend(call: Call) -> Tensor:
        is_square = (call.dropout and device.type != "cuda") or (call.window or longest) < longest / 4
        return tiled(call) if is_square and longest > LONG else dense(call)

    return attend
