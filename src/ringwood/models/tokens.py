"""Special tokens that a pretrained model never learnt, and their rows, which LoRA trains whole.

A base model's vocabulary has the marks of a chat, but their rows are zero, or copies of one another. No
change to the layers can make such a token the likeliest, so the model would never end an answer.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# As shares of a usual row's distance from the mean row. In SmolLM2, the rows of a chat's marks are 0.03 from
# another in the base model and 0.17 in the instruct model. Those of words are 0.9 from any other, or more.
NEAR_ANOTHER, NEAR_NOTHING = 0.1, 0.4
ROWS_AT_ONCE = 4096
FULL_PACE_WIDTH = 1024


@torch.no_grad()
def has_unlearnt_rows(table: Tensor, tokens: Collection[int]) -> bool:
    """Whether one of these tokens' rows is nearly another's, the mean, or zero."""
    ids = torch.tensor(sorted(tokens))
    sample, rows = table[:: len(table) // ROWS_AT_ONCE + 1].float(), table[ids].float()
    mean = sample.mean(0)
    usual = (sample - mean).norm(dim=1).median()
    to_others = torch.cat([torch.cdist(part.float(), rows) for part in table.split(ROWS_AT_ONCE)])
    to_others.scatter_(0, ids[None], torch.inf)
    to_nothing = torch.cat([rows, rows - mean]).norm(dim=1)
    return bool(to_others.min() < NEAR_ANOTHER * usual or to_nothing.min() < NEAR_NOTHING * usual)


def row_pace(width: int) -> float:
    """The rows' rate, as a multiple of the adapter's.

    A step of Adam moves a logit in proportion to the row's width, so narrow rows need longer steps.
    """
    return max(FULL_PACE_WIDTH / width, 1)


def embedded(layer: Any, name: str, tokens: Tensor) -> Tensor:
    """What peft's layer of trainable tokens computes, without its copy of the whole table for each call."""
    vectors = layer.base_layer(tokens)
    if not layer.is_on:
        return vectors
    changes = _changes(layer, name) * getattr(layer.base_layer, "embed_scale", 1)
    return vectors + ((tokens[..., None] == layer.ids).to(changes.dtype) @ changes).to(vectors.dtype)


def projected(layer: Any, name: str, hidden: Tensor) -> Tensor:
    """The same, for the output layer."""
    logits = layer.base_layer(hidden)
    if not layer.is_on:
        return logits
    return logits.index_add_(-1, layer.ids, F.linear(hidden, _changes(layer, name)).to(logits.dtype))


def _changes(layer: Any, name: str) -> Tensor:
    """Despite its name, peft's weight holds the new rows themselves."""
    return layer.trainable_tokens_delta[name] - layer.base_layer.weight[layer.ids]
