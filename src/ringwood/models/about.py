"""A model's ringwood.json. It may come from anyone, so only known keys are taken from it, once validated."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveInt, ValidationError

from ringwood.config.data import DataConfig
from ringwood.config.labelling import ClassifyConfig, TagConfig
from ringwood.config.schema import Task
from ringwood.config.tasks import MLMConfig, RolloutConfig
from ringwood.errors import InputError, first_line, require_format

FORMAT = 1
ABOUT = "ringwood.json"
# The settings that a model brings with it. None of them names a file, a function or another model.
KEPT = {
    "data": ("system", "columns", "template_kwargs", "separator", "header"),
    "rollout": ("stop", "max_new_tokens"),
}


class _Versioned(BaseModel):
    format: int


class _About(_Versioned):
    """The rest of a classifier's or tagger's is validated with its labelling."""

    task: Task
    takes_pairs: bool | None = None
    max_length: PositiveInt | None = None
    dense_scale: list[Any] = []
    labels: list[str] = []
    tags: list[str] = []
    data: dict[str, Any] = {}
    rollout: dict[str, Any] = {}
    classify: ClassifyConfig = ClassifyConfig()
    tag: TagConfig = TagConfig()
    mlm: MLMConfig = MLMConfig()


def write_about(path: Path, about: dict[str, Any]) -> None:
    path.write_text(json.dumps({"format": FORMAT, **about}, indent=2) + "\n")


def read_about(path: Path | None) -> dict[str, Any]:
    if not (path and path.exists()):
        return {}
    try:
        about = json.loads(path.read_bytes())
        require_format(path.parent, _Versioned.model_validate(about).format, FORMAT)
        return _validated(about)
    except InputError:
        raise
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f"`{'.'.join(map(str, problem['loc'])) or ABOUT}`: {problem['msg']}"
    except (OSError, ValueError, RecursionError) as error:
        cause = first_line(error)
    raise InputError(f"{path} is damaged: {cause}. Copy or download the model again.")


def _validated(about: dict[str, Any]) -> dict[str, Any]:
    _About.model_validate(about)
    kept = {
        block: {key: value for key, value in about.get(block, {}).items() if key in keys}
        for block, keys in KEPT.items()
    }
    DataConfig.model_validate(kept["data"] | {"train": [{}]}, strict=True)
    RolloutConfig.model_validate(kept["rollout"], strict=True)
    return about | kept


def saved_heads(about: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """The shape of one weight of each head that was saved beside such a model."""
    labels, tags, features = (len(about.get(key, [])) for key in ("labels", "tags", "dense_scale"))
    shapes: dict[str, tuple[int, ...]] = {}
    if tags and labels:
        shapes["intent.bias"] = (labels,)
    if about.get("transitions"):
        shapes["crf.transitions"] = (tags + 2, tags)
    if features:
        shapes["dense.weight"] = (labels, features)
    if about.get("mlm", {}).get("sentence_order"):
        shapes["order.2.bias"] = (2,)
    return shapes
