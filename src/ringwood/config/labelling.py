"""The `classify` and `tag` blocks."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)

from ringwood.config.block import Block, Share, Text


def _all_different(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError("give each name once")
    return names


Names = Annotated[list[Text], AfterValidator(_all_different)]


class ClassifyConfig(Block):
    kind: Literal["auto", "single", "multi", "regression"] = "auto"
    """`auto` is `multi` where records have lists of labels, and refuses what might be either."""
    separator: Annotated[str, Field(min_length=1)] | None = None
    """What joins several labels in one cell."""
    names: Names = []
    """The classes in order, where labels are the numbers 0, 1, 2 ... or multi-hot or soft lists."""
    class_weights: Literal["balanced"] | dict[Text, PositiveFloat] = {}
    """Label -> the weight of its records. `balanced` weighs each class inversely to its size."""
    smoothing: Share = 0.1
    """Label smoothing, for single labels."""


class TagConfig(Block):
    crf: bool = False
    """Score whole sequences of tags with a conditional random field."""
    names: Names = []
    """The tags in order, where records have the numbers 0, 1, 2 ... for them."""
    windows: PositiveInt | None = None
    """A long text is read in up to this many windows of `data.max_length` tokens.
    By default enough for 32,768 tokens, or 1 if `data.max_length` is set."""
    intent: bool = True
    """If records also have a label, learn it too."""
    intent_weight: NonNegativeFloat = 1.0
    """Of the label's loss, unless a record has a `label_weight`."""
    tag_weight: NonNegativeFloat = 1.0
    """Of the tags' loss, unless a record has a `tag_weight`."""
