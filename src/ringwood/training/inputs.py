"""Keeping what runs write out of what they read, where a glob or a folder of data takes in `output`."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ringwood.config.data import DataConfig
from ringwood.config.schema import Config
from ringwood.config.stages import is_run
from ringwood.data.dataset import sources
from ringwood.data.files import Source
from ringwood.errors import InputError
from ringwood.training.entries import FILES, is_entry

# Enough of what a run will write to tell whether a glob would find any of it.
WRITTEN = (*FILES, "model/config.json", "model/merges.txt", "checkpoints/step-000001/ringwood.json")


def without_own_files(config: Config, outputs: Iterable[str]) -> Config:
    """The config, with each such glob or folder replaced by the user's files in it."""
    runs = [Path(output).resolve() for output in outputs]
    update: dict[str, object] = {"data": _listed("data", config.data, runs)}
    if config.ptx:
        update["ptx"] = config.ptx.model_copy(update={"data": _listed("ptx.data", config.ptx.data, runs)})
    return config.model_copy(update=update)


def _listed(block: str, data: DataConfig, runs: list[Path]) -> DataConfig:
    if data.cache:
        _require_outside(f"{block}.cache", Path(data.cache), runs)
    update = {}
    for part, source in sources(block, data).items():
        if not (source.in_memory or source.is_synthetic):
            update[part] = [name for item in source.items for name in _names(source, item, runs)]
    if data.weights and len(update["train"]) != len(data.weights):
        raise InputError(
            f"`{block}.train`: a weighted glob or folder would take in the run's own files. Choose an "
            "`output` outside the data."
        )
    return data.model_copy(update=update)


def _names(source: Source, pattern: str, runs: list[Path]) -> list[str]:
    place, cache = Path(pattern).resolve(), source.settings.cache and Path(source.settings.cache).resolve()
    _require_outside(source.key, place, runs)
    written = [run / name for run in runs for name in WRITTEN] + ([cache / "entry"] if cache else [])
    if not any(path.is_relative_to(place) or path.full_match(place) for path in written):
        return [pattern]
    found = replace(source, items=[pattern]).files()
    files = [file for file in found if not (_is_a_runs(file) or (cache and _is_cached(file, cache)))]
    if not files:
        raise InputError(f"`{source.key}`: {pattern} holds only files that a run wrote.")
    for file in files:
        _require_outside(source.key, file, runs)
    return list(map(str, files))


def _is_a_runs(file: Path) -> bool:
    return any(is_entry(file, folder) and is_run(folder) for folder in file.parents)


def _is_cached(file: Path, cache: Path) -> bool:
    """The cache's folder may hold the user's files too. Its own entries are named by digests."""
    return any(
        folder.parent == cache and re.fullmatch(r"[0-9a-f]{32}", folder.name)
        for folder in file.resolve().parents
    )


def _require_outside(key: str, path: Path, runs: list[Path]) -> None:
    if any(is_entry(path.resolve(), run) for run in runs):
        raise InputError(f"`{key}`: the run would write over {path}. Move it, or choose another `output`.")
