"""What makes a run the same run: the settings and the content that its result depends on."""

import inspect
import json
import os
import re
from collections.abc import Callable, Iterator
from itertools import chain, combinations, islice
from pathlib import Path
from typing import Any

from ringwood.config.block import Block
from ringwood.config.first_defaults import default_of
from ringwood.config.paths import MODELS, setting_name
from ringwood.config.schema import Config, applies
from ringwood.config.withheld import SECRET, without_records, without_secrets
from ringwood.data.dataset import sources
from ringwood.hashing import digest, digest_file, digest_files

type Settings = dict[str, Any]
"""By dotted key."""

# Layout, logging and the run's length may change on a resume.
FREE = {
    "output", "data.cache", "ptx.data.cache", "model.trust_remote_code",
    "train.steps", "train.epochs", "train.device", "train.micro_tokens", "train.recompute",
    "train.eval_every", "train.save_every", "train.keep", "train.patience",
    "train.report", "train.log_to",
    "parallel.processes", "parallel.sequence", "parallel.shard", "parallel.offload",
}  # fmt: skip
PRESENT = "set"
"""The value of a block, such as `model.lora`, that matters even if it is empty."""
# The files of a model's folder that loading reads.
LOADED = re.compile(
    r"((generation_|tokenizer_|adapter_)?config|ringwood|special_tokens_map|added_tokens|tokenizer|tekken)\.json"
    r"|(model|pytorch_model|adapter_model|heads|.*-\d+-of-\d+)\.(safetensors|bin)(\.index\.json)?"
    r"|(vocab|merges|chat_template)\.\w+|.*\.(model|spm|tiktoken|codes)"
    r"|(modeling|configuration|tokenization)_\w+\.py"
)
MOST_SUBSETS = 4096


def resolved(config: Config) -> dict[str, Any]:
    """The config as plain values that run again as they are, unless records or secrets were withheld."""
    values = config.model_dump()
    for reward in values["rewards"]:
        if callable(reward["function"]):
            reward["function"] = _reference(reward["function"])
    if config.has_python_records:
        for holder in filter(None, (values, values["ptx"])):
            holder["data"] = without_records(holder["data"])
    return without_secrets({key: value for key, value in values.items() if applies(key, config.task)})


def identity(config: Config) -> Settings:
    """Every setting, defaults included. Files count by their content, so they may move but not change."""
    settings = {key: _stable(key, value) for key, value in _settings(config, config)}
    blocks = {"data": config.data} | ({"ptx.data": config.ptx.data} if config.ptx else {})
    for block, data in blocks.items():
        settings |= {source.key: _content(source.digest()) for source in sources(block, data).values()}
    return json.loads(json.dumps(_binding(settings), default=repr))


def changes_since(recorded: Settings, config: Config) -> list[str]:
    """A setting that the run did not record, because it was left out or did not exist, had its default."""
    new, given = identity(config), dict(_settings(config, config))
    old = _binding(dict(_settings(config, config, defaults=recorded["defaults"])) | recorded)
    for key, value in old.items():
        if _is_model_folder(key, given.get(key)) and value != new[key] and _once_held(given[key], value):
            old[key] = new[key]
    return differences(old, new)


def differences(old: Settings, new: Settings) -> list[str]:
    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    blocks = tuple(f"{key}." for key in keys if PRESENT in (old.get(key), new.get(key)))
    return [
        f"{key}: was {_shown(old.get(key))}, is now {_shown(new.get(key))}"
        for key in keys
        if not key.startswith(blocks)
    ]


def loaded_files(model: Path) -> list[Path]:
    return [path for path in _files(model) if LOADED.fullmatch(path.name)]


def _settings(
    block: Block, config: Config, path: tuple[str, ...] = (), *, defaults: int | None = None
) -> Iterator[tuple[str, Any]]:
    """Each setting's value or, with `defaults`, its default."""
    for name, value in block:
        field, here = type(block).model_fields[name], (*path, name)
        if not (path or applies(name, config.task)):
            continue
        if here == ("rewards",):
            for index, reward in enumerate(value):
                yield from _settings(reward, config, (name, str(index)), defaults=defaults)
        elif isinstance(value, Block):
            if field.default is None and not defaults:
                yield ".".join(here), PRESENT
            yield from _settings(value, config, here, defaults=defaults)
        elif not defaults:
            yield from _flattened(".".join(here), value)
        elif not field.is_required():
            block_name = setting_name(path).rpartition(".")[2]
            yield from _flattened(".".join(here), default_of(block, block_name, name, defaults))


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flattened(f"{key}.{name}", item)
    else:
        yield key, value


def _binding(settings: Settings) -> Settings:
    """A secret may be renewed, and is not written down."""
    return {
        key: value
        for key, value in settings.items()
        if key not in FREE and not (isinstance(value, str) and SECRET.fullmatch(key.rpartition(".")[2]))
    }


def _stable(key: str, value: Any) -> Any:
    if key.startswith("rewards.") and key.endswith(".function") and value:
        # By its name alone, so that a fault in it can be mended.
        return (_reference(value) if callable(value) else value).rpartition(":")[2]
    if _is_model_folder(key, value):
        return _content(digest_files(loaded_files(Path(value))))
    if key in ("model.chat_template", "model.tokenizer", "model.vectors") and os.path.isfile(value or ""):
        return _content(digest_files([Path(value)]))
    return value


def _is_model_folder(key: str, value: Any) -> bool:
    return setting_name(tuple(key.split("."))) in MODELS and value != "train" and os.path.isdir(value or "")


def _once_held(model: str, recorded: Any) -> bool:
    """Format 1 recorded a digest of all the folder's files. Some that loading ignores may be newer."""
    digests = {path: digest_file(path) for path in _files(Path(model))}
    ignored = [path for path in digests if not LOADED.fullmatch(path.name)]
    newer = chain.from_iterable(combinations(ignored, count) for count in range(len(ignored)))
    return any(
        _content(digest([each for path, each in digests.items() if path not in added])) == recorded
        for added in islice(newer, MOST_SUBSETS)
    )


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")


def _content(of_files: str) -> str:
    return f"content {of_files[:12]}"


def _shown(value: Any) -> str:
    return "not set" if value is None else str(value)


def _reference(function: Callable[..., Any]) -> str:
    place = inspect.getfile(function) if inspect.isfunction(function) else type(function).__module__
    return f"{place}:{getattr(function, '__name__', type(function).__name__)}"
