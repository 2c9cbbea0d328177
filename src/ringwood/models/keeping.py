"""Saving a trained model. It is put in place only once, loaded as a user would, it gives the same results."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, PreTrainedTokenizerBase

from ringwood import allocator
from ringwood.errors import InputError, RunError
from ringwood.forest.batch import Branch, Forest
from ringwood.models import building, labelling, proof
from ringwood.models.drafts import written_whole
from ringwood.models.loading import ModelSource
from ringwood.models.networks import LanguageModel, Network
from ringwood.models.saving import STALE, write_adapter, write_model

# Of the largest output. Merging an adapter, in float32, rounds by a hundredth of this.
TOLERANCE = 1e-3
TEXT = " The Café's 1,234.50 naïve\n\n  fiancés didn't\tﬁx 北京 (Привет) 🌳 "


@dataclass(frozen=True)
class Behaviour:
    """What a saved model must reproduce."""

    outputs: list[Tensor]
    heads: dict[str, Tensor]
    settings: dict[str, Any]


def save_model(
    network: Network, source: ModelSource, folder: Path, about: dict[str, Any], *, trial: bool
) -> None:
    """A `trial` stirs the adapter: untrained it changes nothing, and a wrong merge would not show."""
    network = network.plain_copy()
    if trial and network.adapter:
        network.adapter.stir()
    branches, dtype = _examples(network), network.model.dtype
    trained = _behaviour(network, branches)
    with ExitStack() as drafts:
        draft = drafts.enter_context(written_whole(folder, STALE))
        if network.adapter:
            write_adapter(network, drafts.enter_context(written_whole(folder.with_name("adapter"), STALE)))
        write_model(network, source.tokenizer, draft, about)
        # The saved weights will be mapped from their file, so they cannot reuse what the allocator holds.
        network.to("meta")
        allocator.return_freed_memory()
        saved = source.saved_at(draft)
        if fault := _fault(saved, source.tokenizer, dtype, branches, trained):
            raise RunError(
                f"Saved and loaded again, the model is not the trained one: {fault}. It was not put in "
                "place, and checkpoints and any earlier model are as they were."
            )


def _fault(
    source: ModelSource,
    tokenizer: PreTrainedTokenizerBase,
    dtype: torch.dtype,
    branches: list[Branch],
    trained: Behaviour,
) -> str | None:
    try:
        if fault := _tokenizer_fault(source.tokenizer, tokenizer):
            return fault
        saved = _behaviour(_loaded(source, dtype), branches)
    except InputError as error:
        return str(error).removesuffix(".")
    for name, value in trained.settings.items():
        if saved.settings[name] != value:
            return f"its {name} changed"
    for name, weight in trained.heads.items():
        if name not in saved.heads or not torch.equal(weight, saved.heads[name]):
            return f"its head's {name} changed"
    # A fault shows in every example. Rounding may show in one, by sending a token to another expert.
    gap = min(map(_gap, saved.outputs, trained.outputs, strict=True))
    return None if gap <= TOLERANCE else f"its outputs are {gap:.1%} off"


def _loaded(source: ModelSource, dtype: torch.dtype) -> Network:
    match source.task:
        case "classify" | "tag":
            return labelling.load(source, labelling.saved_labelling(source), dtype, learning=False)
        case "reward":
            return building.scorer(source, dtype, trained=False)
        case "mlm":
            return building.masked_model(source, dtype, order=source.about["mlm"]["sentence_order"])
    # As plain transformers would, without the passes that prove our attention.
    model, missing = source.weights(AutoModelForCausalLM, source.config(), dtype)
    building.refuse_missing(source, missing, "whole")
    return LanguageModel(model, has_dropout=False)


def _examples(network: Network) -> list[Branch]:
    """Two short ones, with any tokens whose rows were trained."""
    own = np.array(network.adapter.tokens[:8] if network.adapter else [], np.int64)
    sequences = [np.concatenate([branch.tokens, own]) for branch in proof.probe(network).branches[1:]]
    branches = [Branch(tokens, np.arange(len(tokens)), tokens) for tokens in sequences]
    return list(network.aimed(Forest.of(branches, causal=network.causal)).branches)


@torch.no_grad()
def _behaviour(network: Network, branches: list[Branch]) -> Behaviour:
    if not network.is_small:
        network.model.set_attn_implementation("eager")
    settings: dict[str, Any] = {"labels": network.model.config.id2label}
    if isinstance(network, LanguageModel):
        settings["end tokens"] = network.end_tokens
    return Behaviour(list(map(network.eval().own_outputs, branches)), network.heads.state_dict(), settings)


def _tokenizer_fault(saved: PreTrainedTokenizerBase, trained: PreTrainedTokenizerBase) -> str | None:
    spread = list(range(0, len(trained), len(trained) // 200 + 1))
    texts = [TEXT, trained.decode(spread), "a".join(map(str, trained.added_tokens_decoder.values()))]
    found, expected = (_tokenizing(tokenizer, texts) for tokenizer in (saved, trained))
    if not (changed := [name for name in expected if found[name] != expected[name]]):
        return None
    if type(saved) is type(trained):
        return f"its {changed[0]} changed"
    return (
        f"its {changed[0]} changed, because transformers loads any tokenizer of this architecture as a "
        f"{type(saved).__name__}. Use such a tokenizer, or another architecture, such as llama"
    )


def _tokenizing(tokenizer: PreTrainedTokenizerBase, texts: list[str]) -> dict[str, Any]:
    templates = tokenizer.chat_template or {}
    templates = {"default": templates} if isinstance(templates, str) else templates
    return {
        "tokenizer's ids": tokenizer(texts, verbose=False)["input_ids"],
        "tokenizer's special tokens": (tokenizer.bos_token_id, tokenizer.eos_token_id),
        # To Jinja, all kinds of line ending are the same.
        "chat template": {name: text.splitlines() for name, text in templates.items()},
    }


def _gap(found: Tensor, expected: Tensor) -> float:
    if found.shape != expected.shape:
        return torch.inf
    return float((found - expected).abs().max() / expected.abs().max().clamp(min=1))
