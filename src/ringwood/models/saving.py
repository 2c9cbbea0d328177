"""A trained model -> a folder that plain transformers loads."""

import json
import shutil
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import GenerationConfig, PreTrainedTokenizerBase

from ringwood.errors import first_line, not_written
from ringwood.models.networks import Network

FORMAT = 1
HEADS = "heads.safetensors"
SAMPLING_KEYS = ("temperature", "top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff")


def save_model(
    network: Network, tokenizer: PreTrainedTokenizerBase, folder: Path, about: dict[str, Any]
) -> None:
    """The folder appears whole or not at all."""
    model = network.model
    draft = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    if model.can_generate():
        _drop_unused_sampling_keys(model.generation_config)
    try:
        model.save_pretrained(draft)
        if network.heads:
            save_file(network.heads.state_dict(), draft / HEADS)
        tokenizer.save_pretrained(draft)
        (draft / "ringwood.json").write_text(json.dumps({"format": FORMAT, **about}, indent=2) + "\n")
    except (OSError, SafetensorError) as error:
        shutil.rmtree(draft, ignore_errors=True)
        raise not_written(folder, first_line(error)) from None
    if folder.exists():
        folder.rename(draft / ".old")  # So that a half-deleted one never has the name.
    draft.rename(folder)
    shutil.rmtree(folder / ".old", ignore_errors=True)


def load_heads(network: Network, folder: str) -> None:
    """Start the network's heads from those of the same shape that an earlier run saved there."""
    if (path := Path(folder, HEADS)).exists():
        own, saved = network.heads.state_dict(), load_file(path)
        fitting = {
            name: saved[name] for name in own.keys() & saved.keys() if own[name].shape == saved[name].shape
        }
        network.heads.load_state_dict(own | fitting)


def _drop_unused_sampling_keys(config: GenerationConfig) -> None:
    """transformers loads a generation config that has these without `do_sample`, but refuses to save it."""
    if not config.do_sample:
        for key in SAMPLING_KEYS:
            setattr(config, key, None)
