"""What a model is given: this process's part of a forest, on its device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ringwood.forest.attention import ForestAttention
from ringwood.forest.batch import Forest
from ringwood.forest.interface import Attend


@dataclass(frozen=True)
class Row:
    tokens: Tensor
    positions: Tensor
    targets: Tensor
    attend: Attend

    @classmethod
    def of(cls, forest: Forest, own: slice, targets: Tensor, attend: Attend, device: torch.device) -> Self:
        return cls(
            forest.tokens[own].to(device), forest.positions[own].to(device), targets.to(device), attend
        )

    @property
    def inputs(self) -> dict[str, Any]:
        return {
            "input_ids": self.tokens[None],
            "position_ids": self.positions[None],
            "attend": self.attend,
            "use_cache": False,
        }


@dataclass(frozen=True)
class Part:
    row: Row
    labels: Tensor
    collect: Callable[[Tensor], Tensor]
    """From a value for each of this part's targets, to a value for each of the forest's."""


def whole(forest: Forest, device: torch.device) -> Part:
    row = Row.of(forest, slice(None), forest.rows, ForestAttention(forest, device), device)
    return Part(row, forest.labels.to(device), collect=lambda values: values)
