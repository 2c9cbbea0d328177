"""An entry of `rewards`."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import (
    NonNegativeInt,
    PlainValidator,
    model_validator,
)

from ringwood.config.block import Block, Name

BUILT_IN_REWARDS = ("math", "regex", "length")


def _function(value: Any) -> str | Callable[..., Any]:
    if (
        callable(value)
        or value in BUILT_IN_REWARDS
        or (isinstance(value, str) and re.fullmatch(r".+:[^:/\\]+", value))
    ):
        return value
    raise ValueError("name a function as `file.py:name` or `package.module:name`, or math, regex or length")


class RewardConfig(Block):
    model: Name | None = None
    """A sequence classifier, with its own tokenizer: a hub name, a folder or `stage:NAME`."""
    function: Annotated[str | Callable[..., Any], PlainValidator(_function)] | None = None
    """Instead of `model`: `file.py:name`, `package.module:name`, a callable, or `math`, `regex` or
    `length`."""
    column: str | None = None
    """For `math`: the right answers, such as `extra_info.answer`. By default `answer`, `gt_answer`,
    `ground_truth`, `final_answer`, `expected_answer`, `reward_model.ground_truth` or `solution`."""
    pattern: str | None = None
    """For `regex`: what an answer must contain to get 1."""
    target: NonNegativeInt | None = None
    """For `length`: the best number of tokens. By default, the shorter the better."""
    label: int | str | None = None
    """For a model with several classes: the one whose probability is the reward."""
    weight: float = 1.0
    """Rewards are summed with these weights. At 0, a reward is only logged."""
    name: str | None = None
    """Its name in the metrics. By default the function's or the model's."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        self._exactly_one("model", "function")
        if self.function and self.label is not None:
            raise ValueError("`label` goes with `model`, not with `function`")
        for key, owner in {"column": "math", "pattern": "regex", "target": "length"}.items():
            if getattr(self, key) is not None and self.function != owner:
                raise ValueError(f"`{key}` goes with `function: {owner}`")
        if self.function == "regex":
            if self.pattern is None:
                raise ValueError("`regex` needs `pattern`")
            try:
                re.compile(self.pattern)
            except re.error as error:
                raise ValueError(f"`pattern` is not a regular expression: {error}") from None
        return self
