"""The blocks that only some tasks read."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ringwood.config.block import Block, Name, OneOrMany, Share
from ringwood.config.data import DataConfig
from ringwood.config.rewards import RewardConfig

USUAL_ANSWER, REASONED_ANSWER = 1024, 4096


class MLMConfig(Block):
    mask: Annotated[float, Field(gt=0, le=1)] = 0.15
    """The share of pieces to predict."""
    span: PositiveInt = 3
    """The most words in a masked span. A span of n words has odds of 1/n."""
    sentence_order: bool = False
    """Cut each passage in two, swap half of the pairs, and train a head to tell which."""


class RolloutConfig(Block):
    max_new_tokens: PositiveInt | None = None
    """The longest answer. By default 1,024 tokens, 4,096 for a reasoning model, or twice the records' own
    longest answer if that is more; but no more than `data.max_length` leaves after the longest prompt."""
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
    """Texts that end an answer, besides the end token. Reward functions see the stop text."""

    @property
    def longest_answer(self) -> int:
        """Training settles `max_new_tokens` once it has read the prompts."""
        return self.max_new_tokens or USUAL_ANSWER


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
