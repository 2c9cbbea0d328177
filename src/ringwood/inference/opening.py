"""A trained model's name and a few overrides -> the config with which to use it."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ringwood.config.schema import Config
from ringwood.config.stages import load_stages
from ringwood.models.loading import ModelSource, quiet_transformers

# What a run's result is, whichever way it was trained.
USED_AS = dict.fromkeys(["dpo", "kto", "ppo", "grpo"], "sft")


def open_config(
    model: str | PathLike[str], data: Any, overrides: Sequence[str], *, as_trained: bool = False
) -> Config:
    """`model` may also be the folder of a run. `as_trained` reads the data as the training data were read."""
    name = Path(model, "model") if Path(model, "run.json").exists() else model
    values: dict[str, Any] = {
        "output": Path(name, "unused"),
        "model": {"name": name},
        "data": {"train": data},
    }
    (first,) = load_stages(
        values | {"task": "sft"}, [text for text in overrides if text.startswith("model.")]
    ).values()
    with quiet_transformers():
        source = ModelSource("model", first.model, 0)
        values["task"] = USED_AS.get(source.task, source.task)
    if length := source.about.get("max_length"):
        values["data"]["max_length"] = length
    if as_trained:
        values["data"] |= source.about.get("data", {})
        values |= {block: source.about[block] for block in ("classify", "tag") if block in source.about}
    (config,) = load_stages(values, overrides).values()
    return config
