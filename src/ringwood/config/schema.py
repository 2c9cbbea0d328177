"""Every setting of a run. The docstrings are the reference in docs/config.md."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ringwood.config.defaults import SMALL, train_defaults

Task = Literal["mlm", "lm", "sft", "reward", "ppo", "classify", "tag"]
Role = Literal[
    "messages", "prompt", "completion", "chosen", "rejected", "instruction", "input", "output",
    "history", "system", "tools", "text",
    "text_pair", "label", "dense", "tokens", "tags", "label_weight", "tag_weight",
]  # fmt: skip

# The blocks that only some tasks read.
TASKS_OF_BLOCK: dict[str, tuple[Task, ...]] = {
    "mlm": ("mlm",),
    "classify": ("classify",),
    "tag": ("tag",),
    "export": ("classify", "tag"),
    "rollout": ("ppo",),
    "rewards": ("ppo",),
    "ppo": ("ppo",),
    "ptx": ("sft", "ppo"),
}
SYNTHETIC = "synthetic"
SECONDS_IN = {"s": 1, "m": 60, "h": 3600}


def applies(key: str, task: Any) -> bool:
    return key not in TASKS_OF_BLOCK or task in TASKS_OF_BLOCK[key]


def _path_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _source(value: Any) -> list[Any]:
    """A list of paths, or of records."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    if items and all(isinstance(item, str | Path) for item in items):
        return [str(item) for item in items]
    if items and isinstance(value, list | tuple) and all(isinstance(item, dict | list) for item in items):
        return items
    raise ValueError("give a file, folder or glob, a list of them, or a list of records")


def _source_or_share(value: Any) -> list[Any] | float:
    if not isinstance(value, int | float):
        return _source(value)
    if not 0 < value < 1:
        raise ValueError("a share of the training data lies between 0 and 1, such as 0.05")
    return value


def _interval(value: Any) -> int | str:
    if (type(value) is int and value > 0) or re.fullmatch(r"\d+(\.\d+)?[smh]", str(value)):
        return value
    raise ValueError("give a number of steps, or a time such as 90s, 20m or 2h")


def _function(value: Any) -> str | Callable[..., Any]:
    if callable(value) or (isinstance(value, str) and re.fullmatch(r".+:[^:/\\]+", value)):
        return value
    raise ValueError("name a function as `file.py:name` or `package.module:name`")


Name = Annotated[str, BeforeValidator(_path_as_text), Field(min_length=1)]
Text = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Source = Annotated[list[Any], PlainValidator(_source)]
Share = Annotated[float, Field(ge=0, le=1)]


class Block(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    def _exactly_one(self, first: str, second: str) -> None:
        if (getattr(self, first) is None) == (getattr(self, second) is None):
            raise ValueError(f"give exactly one of `{first}` and `{second}`")


def _given(block: Any) -> Any:
    return block.model_dump(exclude_unset=True) if isinstance(block, Block) else block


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
    """Overrides every dropout of the model. `reward` and `ppo` always train without dropout."""
    revision: str | None = None
    """The hub branch, tag or commit."""
    chat_template: Name | None = None
    """`plain`, `verbatim`, a `.jinja` file or a template's text. By default the model's own."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """Of frozen weights: the reference and reward models. Trained weights are always float32."""
    trust_remote_code: bool = False
    """Run Python code that comes with the model."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        self._exactly_one("name", "architecture")
        if self.vectors and self.architecture not in SMALL:
            raise ValueError("`vectors` goes with the architectures cnn and bilstm")
        if self.tokenizer and self.architecture in SMALL:
            raise ValueError("cnn and bilstm take their words from the data; remove `tokenizer`")
        if self.name and self.tokenizer == "train":
            raise ValueError("a pretrained model cannot take a new tokenizer; use `architecture` for `name`")
        return self


class DataConfig(Block):
    train: Source
    """A file, folder or glob, a list of them, a list of records, or `synthetic`."""
    weights: list[PositiveFloat] | None = None
    """For a mix: each entry of `train`'s share of the examples. By default all count by their size."""
    eval: Annotated[list[Any] | float, PlainValidator(_source_or_share)] | None = None
    """The same, or a share of `train` to hold out."""
    test: Annotated[list[Any] | float, PlainValidator(_source_or_share)] | None = None
    """The same, evaluated once, on the model that is kept."""
    max_length: Annotated[int, Field(ge=2)] | None = None
    """Tokens in a whole sequence, answer included.
    By default 1024 (512 for `mlm`, `classify` and `tag`), or the model's limit if lower."""
    overlong: Literal["truncate", "drop", "error"] = "truncate"
    """What to do with a longer record. Whatever is cut or dropped is reported."""
    columns: dict[Role, Text | list[Text]] = {}
    """Role -> your column's name, such as `{prompt: query}`. `label` and `dense` may list several."""
    system: str | None = None
    """A system message for the chats that have none."""
    format: Literal["json", "jsonl", "csv", "tsv", "xlsx", "parquet", "text"] | None = None
    """By default from the file's extension."""
    header: bool | list[Text] = True
    """Whether a table has a header. If it has none, its columns' names; with `false` they are 0, 1 ..."""
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """Between a table's cells. By default a tab in TSV, and in CSV whichever fits the file."""
    quoted: bool | None = None
    """Whether quotes enclose a table's cells. By default they do in CSV, and in TSV if that fits the file."""
    sheet: Text | None = None
    """The sheet to read, of a workbook that has several."""
    encoding: str = "utf-8"
    """The files' text encoding."""
    cache: Name | None = None
    """The folder for tokenized data. By default `ringwood` in the user's cache folder."""

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"`{name}` is not a text encoding; try utf-8, utf-16 or cp1252") from None
        return name

    @property
    def reading(self) -> dict[str, Any]:
        """The settings that turn files into records."""
        return self.model_dump(
            include={"columns", "format", "header", "delimiter", "quoted", "sheet", "encoding"}
        )

    @field_validator("columns")
    @classmethod
    def _lists_only_where_they_fit(cls, columns: dict[str, Any]) -> dict[str, Any]:
        if odd := [role for role in columns.keys() - {"label", "dense"} if isinstance(columns[role], list)]:
            raise ValueError(f"`{odd[0]}` takes one column. For two texts, name `text` and `text_pair`")
        return columns

    @model_validator(mode="after")
    def _has_a_weight_for_each_entry(self) -> Self:
        if self.weights and (len(self.weights) != len(self.train) or not isinstance(self.train[0], str)):
            raise ValueError("give one of `weights` for each file, folder or glob in `train`")
        return self


class TrainConfig(Block):
    steps: PositiveInt | None = None
    """How many steps to train. A step is one batch; for `ppo`, one rollout with all its updates."""
    epochs: PositiveFloat | None = None
    """Instead of `steps`: passes over the data.

    By default one; for `classify` and `tag`, enough to converge.
    """
    batch_size: PositiveInt = 16
    """Records a step, over all processes: windows for `lm`, passages for `mlm`, prompts for `ppo`."""
    lr: NonNegativeFloat = 2e-5
    """AdamW's peak rate. This and the next three have defaults for each task, in the table above."""
    warmup: NonNegativeFloat = 0
    """Steps of linear warm-up or, below 1, their share of the run."""
    schedule: Literal["constant", "linear", "cosine"] = "linear"
    """The rate after warm-up."""
    weight_decay: NonNegativeFloat = 0.0
    """Applies to matrices, not to biases and norms."""
    clip: NonNegativeFloat | None = 1.0
    """The largest gradient norm of each trained model. 0 or `null` turns clipping off."""
    shuffle: bool = True
    """Take the records in a new seeded order each epoch."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """`auto` takes CUDA, then MPS, then the CPU."""
    precision: Literal["auto", "float32", "bfloat16", "float64"] = "auto"
    """Of the arithmetic. `auto` is bfloat16 on CUDA GPUs that have it in hardware, else float32."""
    micro_tokens: PositiveInt | None = None
    """Tokens in one forward pass of one process; by default, what fits. It never changes the result."""
    recompute: bool = False
    """Recompute activations in the backward pass: much less memory, a third more arithmetic."""
    eval_every: PositiveInt | None = None
    """Steps between evaluations: by default an epoch, where a model is selected.
    There is always one at step 0 and one at the end."""
    select_by: str | None = None
    """Keep the model whose evaluation is best by this figure, such as `loss`; or `last`.
    By default the last, but for `classify` and `tag` the task's main figure."""
    patience: PositiveInt | None = None
    """Stop after this many evaluations without a better one."""
    save_every: Annotated[int | str, PlainValidator(_interval)] = "20m"
    """Steps, or a time such as `20m`, between checkpoints. There is always one at the end."""
    keep: PositiveInt = 2
    """How many checkpoints to keep."""

    @field_validator("precision", mode="before")
    @classmethod
    def _spell_out(cls, name: Any) -> Any:
        return {"fp32": "float32", "bf16": "bfloat16", "fp64": "float64"}.get(str(name), name)

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("give `steps` or `epochs`, not both")
        return self


class ParallelConfig(Block):
    processes: PositiveInt = 1
    """How many processes to start, unless `--nproc` or torchrun says."""
    sequence: PositiveInt = 1
    """How many processes split each sequence. Other processes split the data."""
    shard: Literal["none", "full", "node"] = "none"
    """Divide weights, gradients and optimizer state among all processes (`full`), or each machine's."""
    offload: bool = False
    """On a GPU, keep weights, gradients and optimizer state in the CPU's memory."""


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
    temperature: PositiveFloat = 1.0
    """Divides the logits, in sampling and in training alike."""
    top_k: NonNegativeInt | None = None
    """Sample among the k likeliest tokens."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Sample among the likeliest tokens that hold this much probability."""
    samples: PositiveInt = 1
    """Answers to each prompt."""
    stop: list[Annotated[str, Field(min_length=1)]] = []
    """Texts that end an answer, besides the end token. Rewards see the answer up to them."""

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop


class RewardConfig(Block):
    model: Name | None = None
    """A sequence classifier, with its own tokenizer: a hub name, a folder or `stage:NAME`."""
    function: Annotated[str | Callable[..., Any], PlainValidator(_function)] | None = None
    """Instead of `model`: `file.py:name`, `package.module:name` or, in Python, a callable."""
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
        return self


class PPOConfig(Block):
    passes: PositiveInt = 1
    """Passes over each rollout."""
    minibatches: PositiveInt = 1
    """Updates in each pass."""
    kl_coef: NonNegativeFloat = 0.1
    """The penalty, at each token, on the log-ratio to the starting model."""
    clip: PositiveFloat = 0.2
    """How far the probability ratio may move from 1."""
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


class Config(Block):
    """One run."""

    task: Task
    """`mlm`, `lm`, `sft`, `reward`, `ppo`, `classify` or `tag`."""
    output: Name
    """The run's folder."""
    seed: NonNegativeInt = 0
    """Fixes new weights, the order of records, the held-out share and sampling."""
    export: Literal["onnx", "pt2"] | None = None
    """For `classify` and `tag`: also export the result, into a folder of this name."""
    model: ModelConfig
    data: DataConfig
    train: TrainConfig = TrainConfig()
    parallel: ParallelConfig = ParallelConfig()
    mlm: MLMConfig = MLMConfig()
    classify: ClassifyConfig = ClassifyConfig()
    tag: TagConfig = TagConfig()
    rollout: RolloutConfig = RolloutConfig()
    rewards: list[RewardConfig] = []
    ppo: PPOConfig = PPOConfig()
    ptx: PtxConfig | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_the_tasks_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        model, train = (_given(values.get(block, {})) for block in ("model", "train"))
        if not (isinstance(model, dict) and isinstance(train, dict)):
            return values
        return values | {"train": train_defaults(str(values.get("task")), model.get("architecture")) | train}

    @model_validator(mode="after")
    def _fits_the_task(self) -> Self:
        if self.model.architecture in SMALL:
            if self.task not in ("classify", "tag"):
                raise ValueError(f"`{self.model.architecture}` is a model for classify and tag")
        elif self.model.architecture and not self.model.tokenizer and self.data.train != [SYNTHETIC]:
            raise ValueError(
                "a model from scratch needs `model.tokenizer`: a hub name, a folder, a vocab.txt or `train`"
            )
        if self.model.tokenizer == "train" and self.task not in ("mlm", "lm"):
            raise ValueError("`model.tokenizer: train` needs a corpus, so it goes with mlm and lm")
        for block in TASKS_OF_BLOCK:
            if not applies(block, self.task) and getattr(self, block) != Config.model_fields[block].default:
                raise ValueError(f"`{block}` does not apply to the task `{self.task}`; remove it")
        if self.task == "ppo" and not self.rewards:
            raise ValueError("ppo needs `rewards`, such as [{model: runs/reward/model}]")
        if self.ppo.minibatches > self.train.batch_size * self.rollout.samples:
            raise ValueError("`ppo.minibatches` is more than the answers in a step; lower it")
        return self
