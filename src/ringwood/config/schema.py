"""A run's settings. The docstrings, here and in the other blocks, are the reference in docs/config.md."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    NonNegativeFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ringwood.config.block import Block, Name, OneOrMany
from ringwood.config.data import SYNTHETIC, DataConfig
from ringwood.config.defaults import SMALL, defaults
from ringwood.config.labelling import ClassifyConfig, TagConfig
from ringwood.config.model import ModelConfig
from ringwood.config.rewards import RewardConfig
from ringwood.config.tasks import (
    DPOConfig,
    GRPOConfig,
    KTOConfig,
    MLMConfig,
    PPOConfig,
    PtxConfig,
    RolloutConfig,
)
from ringwood.config.withheld import is_records

Task = Literal["mlm", "lm", "sft", "reward", "dpo", "kto", "ppo", "grpo", "classify", "tag"]
# The blocks that only some tasks read.
TASKS_OF_BLOCK: dict[str, tuple[Task, ...]] = {
    "mlm": ("mlm",),
    "classify": ("classify",),
    "tag": ("tag",),
    "export": ("classify", "tag"),
    "dpo": ("dpo",),
    "kto": ("kto",),
    "rollout": ("ppo", "grpo"),
    "rewards": ("ppo", "grpo"),
    "ppo": ("ppo",),
    "grpo": ("grpo",),
    "ptx": ("sft", "dpo", "kto", "ppo", "grpo"),
}
SECONDS_IN = {"s": 1, "m": 60, "h": 3600}


def applies(key: str, task: Any) -> bool:
    return key not in TASKS_OF_BLOCK or task in TASKS_OF_BLOCK[key]


def _interval(value: Any) -> int | str:
    if (type(value) is int and value > 0) or re.fullmatch(r"\d+(\.\d+)?[smh]", str(value)):
        return value
    raise ValueError("give a number of steps, or a time such as 90s, 20m or 2h")


def _given(block: Any) -> Any:
    return block.model_dump(exclude_unset=True) if isinstance(block, Block) else block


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
    """Tokens in one forward pass of one process: by default what fits, and on a CPU no more than is fastest.
    Only dropout and rounding depend on it."""
    recompute: bool = False
    """Recompute activations in the backward pass: much less memory, a third more arithmetic."""
    eval_every: PositiveInt | None = None
    """Steps between evaluations: by default an epoch, where a model is selected.
    There is always one at step 0 and one at the end."""
    select_by: str | None = None
    """Keep the model whose evaluation is best by this figure, such as `loss` or `reward/NAME`; or `last`.
    By default the last, but for `classify` and `tag` the task's main figure."""
    patience: PositiveInt | None = None
    """Stop after this many evaluations without a better one."""
    save_every: Annotated[int | str, PlainValidator(_interval)] = "20m"
    """Steps, or a time such as `20m`, between checkpoints. There is always one at the end."""
    keep: PositiveInt = 2
    """How many checkpoints to keep."""
    report: bool = True
    """Keep `report.html` current in the run's folder."""
    log_to: Annotated[list[Literal["tensorboard", "wandb"]], OneOrMany] = []
    """Where else to send the metrics."""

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


class Config(Block):
    """One run."""

    task: Task
    """`mlm`, `lm`, `sft`, `reward`, `dpo`, `kto`, `ppo`, `grpo`, `classify` or `tag`."""
    output: Name
    """The run's folder."""
    seed: NonNegativeInt = 0
    """Fixes new weights, the order of records, the held-out share and sampling."""
    defaults: Literal[1, 2] = 2
    """Which defaults apply: 1 is those of Ringwood 0.1. A run resumes with the ones that it began with."""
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
    dpo: DPOConfig = DPOConfig()
    kto: KTOConfig = KTOConfig()
    ppo: PPOConfig = PPOConfig()
    grpo: GRPOConfig = GRPOConfig()
    ptx: PtxConfig | None = None
    _has_python_records: bool = False

    @property
    def has_python_records(self) -> bool:
        """Whether its data are records that were passed in Python, and not written in a config."""
        return self._has_python_records

    def model_post_init(self, context: Any) -> None:
        blocks = [self.data, *([self.ptx.data] if self.ptx else [])]
        has_records = any(is_records(part) for data in blocks for part in (data.train, data.eval, data.test))
        self._has_python_records = has_records and not (context and context.get("is_from_text"))

    @model_validator(mode="before")
    @classmethod
    def _with_the_tasks_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if not isinstance(model := _given(values.get("model", {})), dict):
            return values
        blocks = {
            name: (own, _given(values.get(name, {})))
            for name, own in defaults(str(values.get("task")), model).items()
        }
        return values | {
            name: own | given for name, (own, given) in blocks.items() if isinstance(given, dict)
        }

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
        if self.task == "kto" and self.train.batch_size < 2:
            raise ValueError(
                "kto estimates its KL from a step's other records, so `train.batch_size` must be 2 or more"
            )
        return self

    @model_validator(mode="after")
    def _can_roll_out(self) -> Self:
        if not applies("rollout", self.task):
            return self
        if not self.rewards:
            raise ValueError(f"{self.task} needs `rewards`, such as [{{model: runs/reward/model}}]")
        if getattr(self, self.task).minibatches > self.train.batch_size * self.rollout.samples:
            raise ValueError(f"`{self.task}.minibatches` is more than the answers in a step; lower it")
        if not self.rollout.temperature or self.rollout.top_k == 1:
            raise ValueError(
                "training needs answers that vary; raise `rollout.temperature` or `rollout.top_k`"
            )
        if self.task == "grpo" and self.rollout.samples < 2 and self.grpo.variant != "reinforce++":
            raise ValueError(
                f"{self.grpo.variant} compares a prompt's answers, so `rollout.samples` must be 2 or more"
            )
        return self
