"""The `model` block."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from ringwood.config.block import Block, Name
from ringwood.config.defaults import SMALL


class LoraConfig(Block):
    rank: PositiveInt = 16
    """Of each layer's update."""
    alpha: PositiveFloat | None = None
    """The update is scaled by alpha / rank. By default twice the rank."""
    targets: list[str] = []
    """The layers to adapt, such as `[q_proj, v_proj]`. By default all linear layers in the blocks."""


class ModelConfig(Block):
    name: Name | None = None
    """A hub name, a folder, or `stage:NAME` for an earlier stage's result."""
    architecture: str | None = None
    """Instead of `name`: a transformers model type, such as `llama`, to train from scratch; or `cnn` or
    `bilstm`."""
    tokenizer: Name | None = None
    """A hub name, a folder, a WordPiece `vocab.txt`, or `train` to learn one from the corpus.
    By default the model's own."""
    settings: dict[str, Any] = {}
    """The architecture's own config keys, such as `hidden_size`.
    Raising `max_position_embeddings` extends a pretrained model."""
    vectors: Name | None = None
    """For `cnn` and `bilstm`: word vectors to start from, in GloVe's or word2vec's text format."""
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Overrides every dropout of the model. Not for reward, preference and on-policy training."""
    lora: LoraConfig | None = None
    revision: str | None = None
    """The hub branch, tag or commit."""
    chat_template: Name | None = None
    """`plain`, `verbatim`, a `.jinja` file or a template's text. By default the model's own."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """Of frozen weights: the reference, reward models, and the model under LoRA.

    Trained weights are always float32.
    """
    trust_remote_code: bool = False
    """Run Python code that comes with the model."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        self._exactly_one("name", "architecture")
        if self.lora and self.architecture:
            raise ValueError("`lora` adapts a pretrained model, so it goes with `name`")
        if self.vectors and self.architecture not in SMALL:
            raise ValueError("`vectors` goes with the architectures cnn and bilstm")
        if self.tokenizer and self.architecture in SMALL:
            raise ValueError("cnn and bilstm take their words from the data; remove `tokenizer`")
        if self.name and self.tokenizer == "train":
            raise ValueError("a pretrained model cannot take a new tokenizer; use `architecture` for `name`")
        return self


def without_effect(model: ModelConfig, task: str) -> Iterator[str]:
    """Settings that other stages of a config may take, and that this task rightly does without."""
    if model.dropout and task in ("reward", "dpo", "kto", "ppo", "grpo"):
        yield f"`model.dropout` has no effect: {task} compares scores, which dropout would blur"
    if model.chat_template and task in ("mlm", "classify", "tag"):
        yield f"`model.chat_template` has no effect: {task} reads plain text, and no chats"
