"""Learned positions: where a model starts counting them, and how their table grows."""

import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoModel, PreTrainedConfig, PreTrainedModel


def first_position(model: PreTrainedModel) -> int:
    """RoBERTa and its kin keep the rows up to the pad token's id for padding."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1


def reserved_positions(config: PreTrainedConfig) -> int:
    """How many of `max_position_embeddings` no token can take."""
    if type(config) not in MODEL_FOR_MASKED_LM_MAPPING:
        return 0
    with torch.device("meta"):
        return first_position(AutoModel.from_config(config))


@torch.no_grad()
def extend(model: PreTrainedModel, original: PreTrainedModel, names: list[str]) -> list[str]:
    """Fill the longer tables among `names` by repeating the original's rows, as Longformer does.

    That keeps the model's sense of distance everywhere but at the seams. Returns the other names.
    """
    old, new = (each.config.get_text_config().max_position_embeddings for each in (original, model))
    usable = old - first_position(original)
    tables, sources = dict(model.named_parameters()), dict(original.named_parameters())
    grown = [name for name in names if name in tables and len(tables[name]) - len(sources[name]) == new - old]
    for name in grown:
        reserved, rows = len(sources[name]) - usable, torch.arange(len(tables[name]))
        tables[name].copy_(
            sources[name][torch.where(rows < reserved, rows, reserved + (rows - reserved) % usable)]
        )
    return [name for name in names if name not in grown]
