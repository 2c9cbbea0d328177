"""Which settings are paths, and what they are relative to."""

import os
import re
from pathlib import Path
from typing import Any

from ringwood.config.data import SYNTHETIC
from ringwood.config.withheld import is_withheld
from ringwood.errors import InputError

type Keys = tuple[Any, ...]

STAGE_PREFIX = "stage:"
CHECK_FOLDER = ".ringwood-check"
"""In a run's folder: where the check keeps an untrained model, to try later stages on."""
DATA_PATHS = {
    f"{block}.{key}" for block in ("data", "ptx.data") for key in ("train", "eval", "test", "cache")
}
PATHS = {"output", "model.vectors", "ptx.data", *DATA_PATHS}
MODELS = {"model.name", "model.tokenizer", "rewards.model", "ppo.critic"}
KEYWORDS = dict.fromkeys(["ptx.data", *DATA_PATHS], SYNTHETIC) | {"model.tokenizer": "train"}


def setting_name(keys: Keys) -> str:
    """The schema's name for a place in a config, whichever stage or list item it is in."""
    keys = keys[2:] if keys[:1] == ("stages",) else keys
    return ".".join(str(key) for key in keys if not str(key).isdigit())


def anchor(value: Any, base: Path, keys: Keys = ()) -> Any:
    """`value`, found at `keys`, with its relative paths made absolute from `base`."""
    name = setting_name(keys)
    is_in_a_source = name in (*DATA_PATHS, "ptx.data") and isinstance(keys[-1], int)
    if isinstance(value, dict | list | tuple) and is_in_a_source:  # A record, whose texts are no paths.
        return value
    if isinstance(value, dict):
        return {key: anchor(item, base, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [anchor(item, base, (*keys, index)) for index, item in enumerate(value)]
    if not isinstance(value, str | Path) or value == "" or is_withheld(value):
        return value
    return _anchor_text(str(value), name, base)


def movable(value: Any, run: Path, keys: Keys = ()) -> Any:
    """For a run's own config: what would be copied along with the run is named relative to it.

    That is whatever lies in its folder, and the models of the stages beside it.
    """
    if isinstance(value, dict):
        return {key: movable(item, run, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [movable(item, run, (*keys, index)) for index, item in enumerate(value)]
    if not (isinstance(value, str) and (name := setting_name(keys)) in PATHS | MODELS):
        return value
    path = Path(value)
    is_a_stages = name in MODELS and path.name == "model" and path.parent.parent == run.parent
    if not (is_a_stages or path.is_relative_to(run)):
        return value
    return "." if path == run else os.path.join(".", os.path.relpath(path, run))


def _anchor_text(text: str, name: str, base: Path) -> str | float:
    if "\0" in text:
        raise InputError(f"`{name}` holds a null character.")
    absolute = os.path.abspath(base / os.path.expanduser(text))
    if name in DATA_PATHS and not name.endswith(("train", "cache")) and re.fullmatch(r"0?\.\d+", text):
        return float(text)
    if text == KEYWORDS.get(name):
        return text
    if name in MODELS:
        is_folder = os.path.isdir(absolute) or text.startswith((".", "~")) or text.count("/") > 1
        return absolute if is_folder or text.endswith(".txt") else text
    is_file = (name == "model.chat_template" and text.endswith(".jinja")) or (
        name == "rewards.function" and ".py:" in text
    )
    return absolute if is_file or name in PATHS else text
