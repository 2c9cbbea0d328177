"""A model's name -> the predictor for its task."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from ringwood.errors import InputError
from ringwood.inference.generator import Generator
from ringwood.inference.opening import GREEDY, open_config
from ringwood.inference.predictors import LabelPredictor, Predictor, RewardPredictor

KINDS: dict[str, type[Predictor]] = {
    "classify": LabelPredictor,
    "tag": LabelPredictor,
    "reward": RewardPredictor,
    "sft": Generator,
}


def load(model: str | PathLike[str], overrides: Sequence[str], rollout: dict[str, Any] = GREEDY) -> Predictor:
    config = open_config(model, [{}], overrides, rollout=rollout)
    if config.task not in KINDS:
        raise InputError(
            f"{model} is a masked language model. Fine-tune it, or use transformers' fill-mask pipeline."
        )
    return KINDS[config.task](config)
