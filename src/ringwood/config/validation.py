"""From plain values to a typed config, with errors that name the key."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import ValidationError

from ringwood.config.block import Block
from ringwood.config.paths import setting_name
from ringwood.config.schema import Config
from ringwood.errors import InputError, did_you_mean

# What other trainers call the settings that people look for first.
OTHER_NAMES = {
    "learning_rate": "train.lr",
    "max_steps": "train.steps",
    "num_train_epochs": "train.epochs",
    "per_device_train_batch_size": "train.batch_size",
    "gradient_accumulation_steps": "train.micro_tokens",
    "gradient_checkpointing": "train.recompute",
    "output_dir": "output",
    "ptx_coef": "ptx.coef",
}


def blocks(block: type[Block] = Config, prefix: str = "") -> Iterator[tuple[str, type[Block]]]:
    """Every block of the schema, with the dotted prefix of its keys."""
    yield prefix, block
    for name, field in block.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Block):
                yield from blocks(kind, f"{prefix}{name}.")


def validate[B: Block](kind: type[B], values: Mapping[str, Any], where: str, **context: Any) -> B:
    try:
        return kind.model_validate(values, context=context)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, so the unknown keys come first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError("\n".join(f"{where}: {_explain(problem)}" for problem in problems)) from None


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    match problem["type"]:
        case "extra_forbidden":
            return (
                f"unknown key `{key}`.{_suggest(setting_name(problem['loc'][:-1]), str(problem['loc'][-1]))}"
            )
        case "missing":
            return f"`{key}` is missing. Add it to the config, or pass {key}=..."
        case "model_type":
            return f"`{key}` must be a block of keys, not {problem['input']!r:.60}. See `ringwood init`."
        case "value_error":
            return (f"`{key}`: " if key else "") + f"{problem['ctx']['error']}."
    return f"`{key}` is {problem['input']!r:.60}. {problem['msg']}."


def _suggest(parent: str, leaf: str) -> str:
    if "." in leaf:
        return " Dots are for overrides. In a file, put each key inside its block."
    schema, dot = dict(blocks()), "." * bool(parent)
    siblings = schema[parent + dot].model_fields
    elsewhere = [prefix + leaf for prefix, block in schema.items() if leaf in block.model_fields]
    if meant := OTHER_NAMES.get(leaf) or next(iter(elsewhere), None):
        return f" Did you mean `{meant}`?"
    hint = did_you_mean(leaf, [*siblings, "stages"] if not parent else siblings)
    return hint.replace("`", f"`{parent}{dot}", 1) or f" The keys here are {', '.join(siblings)}."
