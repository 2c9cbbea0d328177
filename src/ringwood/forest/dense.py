"""Attention over a dense block."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ringwood.forest.dropout import dropout
from ringwood.forest.interface import Call


def dense_attention(
    call: Call, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, causal: bool
) -> Tensor:
    """The tensors, and the result, are [sequences, tokens, heads, head size]."""
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    group = query.shape[1] // key.shape[1]
    if not (call.dropout and query.is_cpu):
        return F.scaled_dot_product_attention(
            query, key, value, mask, call.dropout, causal, scale=call.scale, enable_gqa=group > 1
        ).transpose(1, 2)

    # With dropout, a CPU has no fused kernel, and most of torch's time goes into drawing the mask.
    if group > 1:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    scores = (query * call.factor) @ key.mT
    if causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if mask is not None:
        scores += torch.where(mask, 0.0, -torch.inf)
    return (dropout(scores.softmax(-1), call.dropout) @ value).transpose(1, 2)
