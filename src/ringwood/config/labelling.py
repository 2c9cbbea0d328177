"""The `classify` and `tag` blocks."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
)

from ringwood.config.block import Block, Share, Text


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
