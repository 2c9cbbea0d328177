"""`key=value` texts, and how one setting is laid over others."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ringwood.config import yaml_text
from ringwood.config.paths import Keys, anchor, setting_name
from ringwood.errors import InputError

type Override = tuple[Keys, Any]

# Setting a key over a shared config displaces the shared keys that only made sense without it.
DISPLACES = {
    "train.steps": ("epochs",),
    "train.epochs": ("steps",),
    "model.name": ("architecture",),
    "model.architecture": ("name", "revision"),
}


def parse_override(text: str) -> Override:
    name, equals, value = text.partition("=")
    keys = tuple(name.strip().split("."))
    if not equals or not all(keys):
        raise InputError(f"`{text}` is not an override. Write key=value, such as train.lr=1e-5.")
    # Only brackets and quotes ask for YAML's structure: in other text, `:` and `#` mean themselves.
    is_text = re.search(r"[:#\s*&!%@|>,]", value) and not value.startswith(("[", "{", "'", '"'))
    return keys, anchor(value if is_text else yaml_text.parse(value, f"`{text}`"), Path.cwd(), keys)


def overridden(values: Any, changes: Sequence[Override]) -> Any:
    for keys, value in changes:
        values = with_value(values, keys, value)
    return values


def with_value(node: Any, keys: Keys, value: Any, above: Keys = ()) -> Any:
    """A copy of `node` with `value` at `keys`. A block is merged into the one already there."""
    if not keys:
        if not (isinstance(node, dict) and isinstance(value, dict)):
            return value
        kept = _undisplaced(node, value, above)
        return kept | {key: with_value(node.get(key), (), item, (*above, key)) for key, item in value.items()}
    key, here = keys[0], (*above, keys[0])
    if setting_name(above) == "ptx.data" and not isinstance(node, dict | None):
        node = {"train": node}
    if isinstance(node, list) or setting_name(above) == "rewards" == above[-1]:
        items = list(node) if isinstance(node, list) else []
        if not key.isdigit() or int(key) > len(items):
            raise InputError(
                f"`{'.'.join(here)}`: give an index from 0 to {len(items)}, or set the whole list."
            )
        old = items[int(key)] if int(key) < len(items) else None
        items[int(key) : int(key) + 1] = [with_value(old, keys[1:], value, here)]
        return items
    node = node if isinstance(node, dict) else {}
    return _undisplaced(node, {key: value}, above) | {key: with_value(node.get(key), keys[1:], value, here)}


def _undisplaced(node: dict[str, Any], new: dict[str, Any], above: Keys) -> dict[str, Any]:
    given = [setting_name((*above, key)) for key, value in new.items() if value is not None]
    gone = {old for name in given for old in DISPLACES.get(name, ())}
    return {key: value for key, value in node.items() if key not in gone}
