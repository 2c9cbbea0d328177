"""A trained model's name and a few overrides -> the config with which to use it."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ringwood.config.overrides import parse_override
from ringwood.config.schema import Config
from ringwood.config.stages import load_answering, load_stages
from ringwood.console import say
from ringwood.data.saved_columns import with_saved_columns, with_saved_header
from ringwood.errors import InputError
from ringwood.models.loading import ModelSource, quiet_transformers

GENERATORS = ("lm", "sft", "dpo", "kto", "ppo", "grpo")
GREEDY = {"temperature": 0, "max_new_tokens": 256}
# These act on any use of a model, though the rest of their blocks do not.
ALWAYS_USED = ("train.device", "train.precision", "train.micro_tokens", "tag.windows")
FOR_TRAINING = (
    "train", "parallel", "output", "export", "ptx", "ppo", "grpo", "rollout.samples",
    "model.architecture", "model.lora", "model.dropout", "model.vectors",
    "data.train", "data.eval", "data.test", "data.weights",
)  # fmt: skip
FOR_EVALUATION = ("rewards", "classify", "tag", "mlm", "dpo", "kto")
FOR_PROMPTS = ("rollout", "data.system", "data.template_kwargs", "model.chat_template")


def open_config(
    model: str | PathLike[str],
    data: Any,
    overrides: Sequence[str],
    *,
    as_trained: bool = False,
    rollout: dict[str, Any] = GREEDY,
) -> Config:
    """`model` may also be the folder of a run. `as_trained` reads the data as the training data were read."""
    _refuse_unused(overrides, evaluating=as_trained)
    name = Path(model, "model") if Path(model, "run.json").exists() else model
    values: dict[str, Any] = {
        "output": Path(name, "unused"),
        "model": {"name": name},
        "data": {"train": data},
    }
    with quiet_transformers():
        settings = _config(values | {"task": "sft"}, _within(overrides, "model")).model
        if settings.revision and Path(str(settings.name)).is_dir():
            raise InputError(
                f"`model.revision` is for a model on the hub, and {name} is a folder. Remove it."
            )
        source = ModelSource("model", settings, 0)
        values["task"] = task = "sft" if source.task in GENERATORS else source.task
        source.require_own_vocabulary()
        if source.has_lost_about:
            say(f"{name} has lost its ringwood.json, so it is used as a plain model, not as it was trained.")
    about = source.about
    # To predict, a classifier or tagger finds its own inputs' columns.
    reading = dict(about.get("data", {})) if as_trained or task in ("sft", "reward") else {}
    columns = reading.pop("columns", {})
    values["data"] |= reading | ({"max_length": length} if (length := about.get("max_length")) else {})
    if as_trained and task in ("classify", "tag", "mlm") and task in about:
        values[task] = about[task]
    answering = _within(overrides, "rollout", "rewards") if task == "sft" else []
    config = _config(values, [text for text in overrides if text not in answering])
    changes: dict[str, Any] = {"data": with_saved_columns(config.data, columns)}
    if "data.header" not in _keys(overrides):
        changes["data"] = with_saved_header(changes["data"])
    if task == "sft":
        changes |= dict(load_answering({"rollout": _as_trained(rollout, about)}, answering))
    return config.model_copy(update=changes)


def refuse_for_a_corpus(overrides: Sequence[str]) -> None:
    for key in _keys(overrides):
        if _is_among(key, FOR_PROMPTS):
            raise InputError(f"`{key}` is for prompts, and would do nothing to a corpus. Remove it.")


def _as_trained(rollout: dict[str, Any], about: dict[str, Any]) -> dict[str, Any]:
    """A model that learnt to give longer answers than the command allows gets room for them."""
    saved = about.get("rollout", {})
    longest = max(each.get("max_new_tokens") or 1 for each in (rollout, saved))
    return rollout | saved | {"max_new_tokens": longest}


def _refuse_unused(overrides: Sequence[str], *, evaluating: bool) -> None:
    for key in _keys(overrides):
        if key in ALWAYS_USED:
            continue
        if _is_among(key, FOR_TRAINING):
            raise InputError(f"`{key}` is for training, and would do nothing to a trained model. Remove it.")
        if _is_among(key, FOR_EVALUATION) and not evaluating:
            raise InputError(f"`{key}` is for training and `eval`, and would do nothing here. Remove it.")


def _keys(overrides: Sequence[str]) -> list[str]:
    return [key for text in overrides for key in _keys_set(*parse_override(text))]


def _keys_set(keys: Sequence[Any], value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _keys_set((*keys, key), item)
    elif value is not None:
        yield ".".join(map(str, keys))


def _is_among(key: str, names: Sequence[str]) -> bool:
    return any(f"{key}.".startswith(f"{name}.") for name in names)


def _within(overrides: Sequence[str], *blocks: str) -> list[str]:
    return [text for text in overrides if parse_override(text)[0][0] in blocks]


def _config(values: dict[str, Any], overrides: Sequence[str]) -> Config:
    (config,) = load_stages(values, overrides).values()
    return config
