"""What a model is given: this process's part of a forest, on its device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ringwood.forest.batch import Forest, sent
from ringwood.forest.circle import Alone
from ringwood.forest.interface import Attend
from ringwood.forest.kernels import Attention


@dataclass(frozen=True)
class Row:
    tokens: Tensor
    positions: Tensor
    targets: Tensor
    attend: Attend
    types: Tensor | None = None
    distinct_targets: Tensor | None = None
    """Each row that is a target, once."""

    @classmethod
    def of(cls, forest: Forest, own: slice, targets: Tensor, attend: Attend, device: torch.device) -> Self:
        columns = forest.tokens[own], forest.positions[own], forest.types[own], targets, targets.unique()
        tokens, positions, types, targets, distinct = (sent(column, device) for column in columns)
        return cls(tokens, positions, targets, attend, types, distinct)


@dataclass(frozen=True)
class Part:
    row: Row
    labels: Tensor
    collect: Callable[[Tensor], Tensor]
    """From a value for each of this part's targets, to a value for each of the forest's."""


def whole(forest: Forest, device: torch.device) -> Part:
    row = Row.of(forest, slice(None), forest.rows, Attention(forest, device, Alone()), device)
    return Part(row, sent(forest.labels, device), collect=lambda values: values)
