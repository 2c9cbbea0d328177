"""Proof, as a model loads, that the flat row computes what the model itself does."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig

from ringwood.errors import first_line
from ringwood.forest import interface
from ringwood.forest.batch import Branch, Forest
from ringwood.forest.interface import Call, UnsupportedAttention
from ringwood.forest.row import whole
from ringwood.models.labellers import Scorer
from ringwood.models.networks import LanguageModel, Network
from ringwood.randomness import stream


def probe(network: Network) -> Forest:
    """A small forest with a fork and a second tree, and a target on every token."""
    config = network.model.config.get_text_config()
    vocabulary = np.setdiff1d(
        np.arange(min(config.vocab_size, 1000)), [getattr(config, "pad_token_id", None) or 0]
    )
    stem, left, right, other = stream("probe").choice(vocabulary, (4, 3))
    sequences = [np.concatenate([stem, left]), np.concatenate([stem, right]), other]
    return Forest.of(
        [Branch(tokens, np.arange(len(tokens)), tokens) for tokens in sequences], causal=network.causal
    )


@torch.no_grad()
def is_causal(network: Network) -> bool:
    """Whether a token's state is blind to the tokens after it."""
    if network.model.config.is_encoder_decoder or network.is_small:
        return False
    left, right, _ = (network.ids(branch.tokens)[None] for branch in probe(network).branches)
    return _close(*(network.model.base_model(input_ids=tokens)[0][0, :3] for tokens in (left, right)))


@torch.no_grad()
def has_plain_head(network: LanguageModel) -> bool:
    """The output layer is tried on large values too, because a soft cap leaves small ones alone."""
    model, tokens = network.model, network.ids(probe(network).branches[0].tokens)[None]
    head = model.get_output_embeddings()
    hook = head.register_forward_hook(lambda layer, inputs, logits: logits * 100)
    with hook:
        return _close(head(model.base_model(input_ids=tokens)[0]), model(input_ids=tokens).logits)


@torch.no_grad()
def has_plain_score(network: Scorer) -> bool:
    model, tokens = network.model, network.ids(probe(network).branches[0].tokens)[None]
    if not hasattr(model, "score") or not network.causal:
        return False
    return _close(model.score(model.base_model(input_ids=tokens)[0][:, -1]), model(input_ids=tokens).logits)


@torch.no_grad()
def prove(network: Network) -> None:
    """Switch the model to our attention if that gives its own results. Otherwise record why not."""
    model, forest = network.model, network.aimed(probe(network))
    if model.config.is_encoder_decoder or network.is_small:
        network.obstacle = "it is not a plain stack of attention layers"
        return
    expected = torch.cat([network.own_outputs(branch) for branch in forest.branches])

    row, calls = whole(forest, network.device).row, []

    def attend(call: Call) -> Tensor:
        calls.append(call)
        return row.attend(call)

    try:
        _check_config(model.config.get_text_config())
        model.set_attn_implementation(interface.NAME)
        found = network.outputs(replace(row, attend=attend))
        _check_calls(calls, model.config.get_text_config(), network.causal)
        network.obstacle = None if _close(found, expected) else "the flat row changes its results"
    except UnsupportedAttention as error:
        network.obstacle = str(error)
    except Exception as error:  # A model may refuse in any way, and its own attention still works.
        network.obstacle = f"it cannot use another attention ({first_line(error)})"
    if network.obstacle:
        # Only the eager code is sure to honour all of a model's settings, such as a soft cap.
        model.set_attn_implementation("eager")


def _check_config(config: PreTrainedConfig) -> None:
    """Refuse what a small forest cannot show, because it only matters far into a sequence."""
    if getattr(config, "attention_chunk_size", None):
        raise UnsupportedAttention("it attends in chunks")
    rope = getattr(config, "rope_parameters", None) or {}
    for scheme in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        if scheme.get("rope_type") in ("dynamic", "longrope"):
            raise UnsupportedAttention("its positions depend on the longest sequence in the row")


def _check_calls(calls: list[Call], config: PreTrainedConfig, causal: bool) -> None:
    layers = config.num_hidden_layers
    if len(calls) != layers or len({call.layer for call in calls}) != layers:
        raise UnsupportedAttention("it does not call transformers' attention interface once in each layer")
    if any(call.key.shape != call.value.shape for call in calls):
        raise UnsupportedAttention("its keys and values differ in size")
    window = getattr(config, "sliding_window", None) or None
    if window and not causal:
        window += 1  # An encoder's config counts the tokens on each side.
    kinds = (
        getattr(config, "layer_types", None) or ["sliding_attention" if window else "full_attention"] * layers
    )
    if not set(kinds) <= {"sliding_attention", "full_attention"}:
        raise UnsupportedAttention("it has layers of another kind than attention")
    if [call.window for call in calls] != [window if kind == "sliding_attention" else None for kind in kinds]:
        raise UnsupportedAttention("it does not pass its sliding window to attention")


def _close(found: Tensor, expected: Tensor) -> bool:
    tolerance = 5e-2 if expected.dtype == torch.bfloat16 else 1e-4
    return found.shape == expected.shape and bool(
        (found - expected).abs().max() <= tolerance * expected.abs().max()
    )
