"""What makes a run the same run: the settings and the content that its result depends on."""

import inspect
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ringwood.config.schema import Config, applies
from ringwood.config.stages import map_models
from ringwood.data.dataset import sources
from ringwood.hashing import digest_files

# Layout, logging and the run's length may change on a resume.
FREE = {
    "output", "defaults", "data.cache", "ptx.data.cache", "model.trust_remote_code",
    "train.steps", "train.epochs", "train.device", "train.micro_tokens", "train.recompute",
    "train.eval_every", "train.save_every", "train.keep", "train.patience",
    "train.report", "train.log_to",
    "parallel.processes", "parallel.sequence", "parallel.shard", "parallel.offload",
}  # fmt: skip


def resolved(config: Config, *, exclude_defaults: bool = False) -> dict[str, Any]:
    """The config as plain values that run again as they are."""
    values = config.model_dump(exclude_defaults=exclude_defaults)
    for reward in values.get("rewards", []):
        if callable(reward.get("function")):
            reward["function"] = _reference(reward["function"])
    return {key: value for key, value in values.items() if applies(key, config.task)}


def identity(config: Config) -> dict[str, Any]:
    """Files count by their content, so that they may move but not change."""
    settings = dict(_flattened(resolved(map_models(config, _model_content), exclude_defaults=True)))
    blocks = {"data": config.data} | ({"ptx.data": config.ptx.data} if config.ptx else {})
    for block, data in blocks.items():
        settings |= {
            source.key: f"content {source.digest()[:12]}" for source in sources(block, data).values()
        }
    for key, value in settings.items():
        if key.endswith(".function"):  # By its name alone, so that a fault in it can be mended.
            settings[key] = value.rpartition(":")[2]
        elif key in ("model.chat_template", "model.tokenizer", "model.vectors") and os.path.isfile(value):
            settings[key] = _content([Path(value)])
    return {key: value for key, value in settings.items() if key not in FREE}


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [
        f"{key}: was {old.get(key, 'the default')}, is now {new.get(key, 'the default')}"
        for key in {**old, **new}
        if old.get(key, ...) != new.get(key, ...)
    ]


def _flattened(values: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        value = dict(enumerate(value)) if key == "rewards" else value
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _model_content(name: str) -> str:
    if name == "train" or not os.path.isdir(name):
        return name
    return _content(sorted(path for path in Path(name).iterdir() if path.is_file() and path.name[0] != "."))


def _content(paths: list[Path]) -> str:
    return f"content {digest_files(paths)[:12]}"


def _reference(function: Callable[..., Any]) -> str:
    place = inspect.getfile(function) if inspect.isfunction(function) else type(function).__module__
    return f"{place}:{getattr(function, '__name__', type(function).__name__)}"
