"""The blocks that only some tasks read."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ringwood.config.block import Block, Name, OneOrMany, Share, Text
from ringwood.config.data import DataConfig

BUILT_IN_REWARDS = ("math", "regex", "length")


def _function(value: Any) -> str | Callable[..., Any]:
    if (
        callable(value)
        or value in BUILT_IN_REWARDS
        or (isinstance(value, str) and re.fullmatch(r".+:[^:/\\]+", value))
    ):
        return value
    raise ValueError("name a function as `file.py:name` or `package.module:name`, or math, regex or length")


class MLMConfig(Block):
    mask: Annotated[float, Field(gt=0, le=1)] = 0.15
    """The share of pieces to predict."""
    span: PositiveInt = 3
    """The most words in a masked span. A span of n words has odds of 1/n."""
    sentence_order: bool = False
    """Cut each passage in two, swap half of the pairs, and train a head to tell which."""


class ClassifyConfig(Block):
    kind: Literal["auto", "single", "multi", "regression"] = "auto"
    """`auto` is `multi` where records have lists of labels, and refuses what might be either."""
    separator: Annotated[str, Field(min_length=1)] | None = None
    """What joins several labels in one cell."""
    class_weights: Literal["balanced"] | dict[Text, PositiveFloat] = {}
    """Label -> the weight of its records. `balanced` weighs each class inversely to its size."""
    smoothing: Share = 0.1
    """Label smoothing, for single labels."""


class TagConfig(Block):
    crf: bool = False
    """Score whole sequences of tags with a conditional random field."""
    intent: bool = True
    """If records also have a label, learn it too."""
    intent_weight: NonNegativeFloat = 1.0
    """Of the label's loss, unless a record has a `label_weight`."""
    tag_weight: NonNegativeFloat = 1.0
    """Of the tags' loss, unless a record has a `tag_weight`."""


class RolloutConfig(Block):
    max_new_tokens: PositiveInt = 64
    """The longest answer."""
    temperature: NonNegativeFloat = 1.0
    """Divides the logits, in sampling and in training alike.

    Outside training, 0 takes the likeliest token.
    """
    top_k: NonNegativeInt | None = None
    """Sample among the k likeliest tokens."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Sample among the likeliest tokens that hold this much probability."""
    samples: PositiveInt = 1
    """Answers to each prompt: by default 8 for `grpo`. An evaluation takes one."""
    stop: Annotated[list[Annotated[str, Field(min_length=1)]], OneOrMany] = []
    """Texts that end an answer, besides the end token. Rewards see the answer up to them."""


class RewardConfig(Block):
    model: Name | None = None
    """A sequence classifier, with its own tokenizer: a hub name, a folder or `stage:NAME`."""
    function: Annotated[str | Callable[..., Any], PlainValidator(_function)] | None = None
    """Instead of `model`: `file.py:name`, `package.module:name`, a callable, or `math`, `regex` or
    `length`."""
    column: str | None = None
    """For `math`: the right answers. By default `answer`, `gt_answer`, `ground_truth` or `solution`."""
    pattern: str | None = None
    """For `regex`: what an answer must contain to get 1."""
    target: NonNegativeInt | None = None
    """For `length`: the best number of tokens. By default, the shorter the better."""
    label: int | str | None = None
    """For a model with several classes: the one whose probability is the reward."""
    weight: float = 1.0
    """Rewards are summed with these weights."""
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


class AnsweringConfig(Block):
    """For a generator that is used, and not trained."""

    rollout: RolloutConfig = RolloutConfig()
    rewards: list[RewardConfig] = []


class DPOConfig(Block):
    loss: Literal["sigmoid", "ipo", "simpo", "orpo"] = "sigmoid"
    """`simpo` and `orpo` need no reference model."""
    beta: PositiveFloat | None = None
    """The scale of the log-ratios; for `orpo`, the weight of the odds term.

    By default 0.1, or 2 for `simpo`.
    """
    margin: NonNegativeFloat = 0.5
    """SimPO's gamma."""
    smoothing: Annotated[float, Field(ge=0, lt=0.5)] = 0.0
    """The share of preferences that are taken to be wrong. Not for `ipo`."""

    @model_validator(mode="after")
    def _can_be_smoothed(self) -> Self:
        if self.smoothing and self.loss == "ipo":
            raise ValueError("`smoothing` does not apply to `ipo`")
        return self


class KTOConfig(Block):
    beta: PositiveFloat = 0.1
    """The scale of the log-ratios."""
    good_weight: PositiveFloat = 1.0
    """The weight of a good answer's loss. Raise it if those are rare."""
    bad_weight: PositiveFloat = 1.0
    """The same for a bad answer."""


class OnPolicyConfig(Block):
    passes: PositiveInt = 1
    """Passes over each rollout."""
    minibatches: PositiveInt = 1
    """Updates in each pass."""
    clip: PositiveFloat = 0.2
    """How far the probability ratio may move from 1."""


class GRPOConfig(OnPolicyConfig):
    variant: Literal["grpo", "dr_grpo", "dapo", "rloo", "reinforce++"] = "grpo"
    """How advantages are found, and tokens weighed."""
    clip_high: PositiveFloat | None = None
    """How far the ratio may rise. By default `clip`, or 0.28 for `dapo`."""
    kl_coef: NonNegativeFloat = 0.0
    """The weight of the KL to the starting model. At 0 no reference is loaded."""
    overlong_buffer: NonNegativeInt = 0
    """Over an answer's last this many allowed tokens, its reward falls evenly by 1."""
    drop_cut_off: bool = False
    """Do not train on answers that `rollout.max_new_tokens` cut off."""


class PPOConfig(OnPolicyConfig):
    kl_coef: NonNegativeFloat = 0.1
    """The penalty, at each token, on the log-ratio to the starting model."""
    value_clip: PositiveFloat = 0.2
    """How far a value may move from the rollout's."""
    gamma: Share = 1.0
    """The discount."""
    lam: Share = 0.95
    """GAE's lambda."""
    whiten: bool = True
    """Give the step's advantages mean 0 and variance 1."""
    unfinished_penalty: NonNegativeFloat = 0.0
    """Taken from the reward of an answer that `rollout.max_new_tokens` cut off."""
    critic: Name | None = None
    """The critic's start. By default the first reward model with the policy's tokens, else the policy."""
    critic_lr: NonNegativeFloat | None = None
    """By default `train.lr`."""


class PtxConfig(Block):
    data: DataConfig
    """A corpus or an SFT file: a path, or a whole `data` block. Its `eval` gives a held-out loss."""
    coef: Share = 0.2
    """loss = (1 - coef) * task + coef * language modelling."""
    batch_size: PositiveInt | None = None
    """Rows a step, dealt out among the step's updates. By default `train.batch_size`."""

    @field_validator("data", mode="before")
    @classmethod
    def _path_or_block(cls, data: Any) -> Any:
        return data if isinstance(data, dict | DataConfig) else {"train": data}
