"""A trained model -> a folder that plain transformers loads."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import GenerationConfig, PreTrainedTokenizerBase

from ringwood.errors import InputError, first_line, not_written, require_format
from ringwood.models.networks import Network

FORMAT = 1
ABOUT, HEADS = "ringwood.json", "heads.safetensors"
WEIGHTS = re.compile(r"model.*\.(safetensors|onnx|pt2).*")
SAMPLING_KEYS = ("temperature", "top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff")


def save_model(
    network: Network, tokenizer: PreTrainedTokenizerBase, folder: Path, about: dict[str, Any]
) -> None:
    if network.model.can_generate():
        _drop_unused_sampling_keys(network.model.generation_config)
    if network.adapter:
        with written_whole(folder.with_name("adapter")) as draft:
            network.adapter.save(draft)
            _save_heads(network, draft)
    with written_whole(folder) as draft:
        (network.adapter.merged() if network.adapter else network.model).save_pretrained(draft)
        _save_heads(network, draft)
        tokenizer.save_pretrained(draft)
        (draft / ABOUT).write_text(json.dumps({"format": FORMAT, **about}, indent=2) + "\n")


@contextmanager
def written_whole(folder: Path) -> Iterator[Path]:
    """A draft to fill, which then takes the folder's place, whole or not at all.

    Files that the user has added to the folder stay, but no old weights, which could be loaded by mistake.
    """
    draft = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        draft.mkdir(parents=True)
        yield draft
        if folder.exists():
            folder.rename(draft / ".old")  # So that a half-deleted one never has the name.
        draft.rename(folder)
        for entry in (folder / ".old").glob("*"):
            if not ((folder / entry.name).exists() or WEIGHTS.fullmatch(entry.name)):
                entry.rename(folder / entry.name)
    except (OSError, SafetensorError) as error:
        raise not_written(folder, first_line(error)) from None
    finally:
        for leftover in (draft, folder / ".old"):
            shutil.rmtree(leftover, ignore_errors=True)


def read_about(path: Path | None) -> dict[str, Any]:
    if not (path and path.exists()):
        return {}
    try:
        about = json.loads(path.read_bytes())
        version = about["format"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} cannot be read: {first_line(error)}.") from None
    require_format(path.parent, version, FORMAT)
    return about


def _save_heads(network: Network, folder: Path) -> None:
    if network.heads:
        save_file(network.heads.state_dict(), folder / HEADS)


def load_heads(network: Network, path: Path | None) -> None:
    """Start the network's heads from those of the same shape that an earlier run saved there."""
    if path:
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
