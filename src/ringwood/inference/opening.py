"""A trained model's name and a few overrides -> the config with which to use it."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ringwood.config.schema import Config
from ringwood.config.stages import load_answering, load_stages
from ringwood.models.loading import ModelSource, quiet_transformers

GENERATORS = ("lm", "sft", "dpo", "kto", "ppo", "grpo")
GREEDY = {"temperature": 0, "max_new_tokens": 256}


def open_config(
    model: str | PathLike[str],
    data: Any,
    overrides: Sequence[str],
    *,
    as_trained: bool = False,
    rollout: dict[str, Any] = GREEDY,
) -> Config:
    """`model` may also be the folder of a run. `as_trained` reads the data as the training data were read."""
    name = Path(model, "model") if Path(model, "run.json").exists() else model
    values: dict[str, Any] = {
        "output": Path(name, "unused"),
        "model": {"name": name},
        "data": {"train": data},
    }
    about_the_model = [text for text in overrides if text.startswith("model.")]
    with quiet_transformers():
        source = ModelSource("model", _config(values | {"task": "sft"}, about_the_model).model, 0)
        values["task"] = "sft" if source.task in GENERATORS else source.task
    if length := source.about.get("max_length"):
        values["data"]["max_length"] = length
    if as_trained:
        values["data"] |= source.about.get("data", {})
        values |= {
            block: source.about[block] for block in ("classify", "tag", "mlm") if block in source.about
        }
    if values["task"] != "sft":
        return _config(values, overrides)
    own = [text for text in overrides if text.startswith(("rollout", "rewards"))]
    config = _config(values, [text for text in overrides if text not in own])
    return config.model_copy(update=dict(load_answering({"rollout": rollout}, own)))


def _config(values: dict[str, Any], overrides: Sequence[str]) -> Config:
    (config,) = load_stages(values, overrides).values()
    return config
