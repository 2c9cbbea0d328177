"""The one attention function that we register with transformers.

A model hands it the keyword `attend`, which says how to attend: over a forest, or from a decoding cache.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

NAME = "ringwood"

# Keywords that models pass on to attention, and that do not change what it computes.
HARMLESS = {
    "position_ids", "use_cache", "cache_position", "output_attentions", "output_router_logits",
    "deterministic",
}  # fmt: skip


@dataclass(frozen=True)
class Call:
    """One layer's request. The tensors are [1, heads, tokens, head size]."""

    layer: nn.Module
    query: Tensor
    key: Tensor
    value: Tensor
    scale: float | None
    dropout: float
    window: int | None

    @property
    def factor(self) -> float:
        return self.query.shape[-1] ** -0.5 if self.scale is None else self.scale

    @property
    def both(self) -> Tensor:
        """Keys, then values. Under autocast, rotating the keys has widened them."""
        return torch.cat([self.key.to(self.value.dtype), self.value])


class Attend(Protocol):
    def __call__(self, call: Call, /) -> Tensor:
        """The attention's output, as [1, tokens, heads, head size]."""


class UnsupportedAttention(Exception):
    """The model asks for something that our attention would silently get wrong."""


def attention(
    layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    attend: Attend,
    scaling: float | None = None,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    for name, setting in {"attention_mask": attention_mask, **others}.items():
        if setting is not None and name not in HARMLESS:
            raise UnsupportedAttention(f"its attention takes `{name}`")
    return attend(Call(layer, query, key, value, scaling, dropout, sliding_window)), None


AttentionInterface.register(NAME, attention)
