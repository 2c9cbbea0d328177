"""A model's source -> a proved network of each kind, on the CPU."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
)

from ringwood.errors import InputError
from ringwood.models import proof
from ringwood.models.labellers import Labeller, Scorer
from ringwood.models.loading import ModelSource, dropouts
from ringwood.models.masked import MaskedModel
from ringwood.models.networks import LanguageModel
from ringwood.models.saving import HEADS, load_heads


def language_model(source: ModelSource, dtype: torch.dtype, *, dropout: bool) -> LanguageModel:
    config = source.config(dropout=dropout)
    model, missing = source.weights(AutoModelForCausalLM, config, dtype)
    refuse_missing(source, missing, "a causal language model")
    network = LanguageModel(model, has_dropout=any(dropouts(config).values())).eval()
    if not proof.is_causal(network):
        raise InputError(
            f"`{source.key}`: {source.name} is an encoder, and this task needs a causal language model."
        )
    network.plain_head = proof.has_plain_head(network)
    proof.prove(network)
    return network


def masked_model(source: ModelSource, dtype: torch.dtype, *, order: bool) -> MaskedModel:
    config = source.config()
    model, missing = source.weights(AutoModelForMaskedLM, config, dtype)
    refuse_missing(source, missing, "a masked language model")
    network = MaskedModel(model, has_dropout=any(dropouts(config).values()))
    if order:
        network.add_order_head()
    load_heads(network, source.file(HEADS))
    proof.prove(network.eval())
    return network


def scorer(
    source: ModelSource,
    dtype: torch.dtype,
    *,
    trained: bool,
    labels: Sequence[str] = ("score",),
    dropout: bool = False,
) -> Scorer:
    """A sequence classifier. One that is to be trained has these labels, and may get a new head."""
    auto = AutoModelForSequenceClassification
    network = labeller(source, Scorer, auto, dtype, labels if trained else None, dropout=dropout)
    if network.new_weights and hasattr(network.model.config, "classifier_pooling"):
        network.model.config.classifier_pooling = "cls"  # A mean would need every token as a target.
    network.reads_any_token = proof.has_plain_score(network)
    if network.causal and not network.reads_any_token:
        network.causal, network.obstacle = False, "it is a decoder without a plain score head"
    else:
        proof.prove(network)
    return network


def labeller[L: Labeller](
    source: ModelSource,
    kind: type[L],
    auto: Any,
    dtype: torch.dtype,
    labels: Sequence[str] | None,
    *,
    dropout: bool,
) -> L:
    """With `labels`, a head that the files lack is made new."""
    config = source.config(dropout=dropout)
    if labels:
        config.id2label, config.problem_type = dict(enumerate(labels)), None
        config.label2id = {label: index for index, label in enumerate(labels)}
    model, missing = source.weights(auto, config, dtype)
    in_base = [
        name for name in missing if name.startswith(f"{model.base_model_prefix}.") and "pooler" not in name
    ]
    refuse_missing(
        source, *((in_base, "a whole model") if labels else (missing, "a trained reward model or classifier"))
    )
    # A head may have dropout of which the config says nothing.
    modules = [module for module in model.modules() if isinstance(module, torch.nn.Dropout)]
    if (rate := source.dropout_rate(dropout)) is not None:
        for module in modules:
            module.p = rate
    rates = [*dropouts(config).values(), *(module.p for module in modules)]
    network = kind(model, has_dropout=any(rates)).eval()
    network.causal, network.new_weights = proof.is_causal(network), set(missing)
    return network


def refuse_missing(source: ModelSource, missing: list[str], needed: str) -> None:
    if missing:
        raise InputError(
            f"`{source.key}`: {source.name} is not {needed}: it has no weights of the right shape for "
            f"{', '.join(missing[:3])}{', ...' * (len(missing) > 3)}, which would be random."
        )
