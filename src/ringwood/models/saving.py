"""The files of a trained model, which plain transformers loads, and of its adapter, which peft does."""

import json
import os
import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import GenerationConfig, PreTrainedTokenizerBase

from ringwood.errors import InputError, first_line
from ringwood.models.about import ABOUT, write_about
from ringwood.models.networks import Network

HEADS = "heads.safetensors"
# What one save may write and the next not.
STALE = re.compile(r"(model(-\d{5}-of-\d{5})?|heads)\.safetensors(\.index\.json)?")
# In config.json, which is always downloaded. So, offline, it tells of a ringwood.json that was not.
MARK = "has_ringwood_json"
SAMPLING_KEYS = ("temperature", "top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff")
PATH_KEY = re.compile(r".*_(path|file|dir)")


def write_model(
    network: Network, tokenizer: PreTrainedTokenizerBase, folder: Path, about: dict[str, Any]
) -> None:
    """This merges the network's adapter into it."""
    model = network.adapter.merge() if network.adapter else network.model
    if model.can_generate():
        _drop_unused_sampling_keys(model.generation_config)
    model.config.update({MARK: True})
    model.save_pretrained(folder)
    _write_heads(network, folder)
    if tokenizer.is_fast:  # These were its first author's, and not how this model was trained.
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.no_truncation()
    tokenizer.save_pretrained(folder)
    write_about(folder / ABOUT, about)
    _drop_local_paths(folder)


def write_adapter(network: Network, folder: Path) -> None:
    assert network.adapter
    network.adapter.save(folder)
    _write_heads(network, folder)
    _drop_local_paths(folder)


def _write_heads(network: Network, folder: Path) -> None:
    if network.heads:
        save_file(network.heads.state_dict(), folder / HEADS)


def read_heads(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"{path} is damaged: {first_line(error)}. Copy or download the model again."
        ) from None


def load_heads(network: Network, path: Path | None) -> None:
    """Start the network's heads from those of the same shape that an earlier run saved there."""
    if path:
        own, saved = network.heads.state_dict(), read_heads(path)
        fitting = {
            name: saved[name] for name in own.keys() & saved.keys() if own[name].shape == saved[name].shape
        }
        network.heads.load_state_dict(own | fitting)


def _drop_local_paths(folder: Path) -> None:
    """The libraries note where they loaded things from, and the folder may be for someone else."""

    def is_local(key: str, value: Any) -> bool:
        return isinstance(value, str) and bool(PATH_KEY.fullmatch(key)) and os.path.isabs(value)

    def public(values: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if not is_local(key, value)}

    for path in folder.glob("*config.json"):
        values = json.loads(path.read_bytes(), object_hook=public)
        path.write_text(json.dumps(values, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def _drop_unused_sampling_keys(config: GenerationConfig) -> None:
    """transformers loads a generation config that has these without `do_sample`, but refuses to save it."""
    if not config.do_sample:
        for key in SAMPLING_KEYS:
            setattr(config, key, None)
