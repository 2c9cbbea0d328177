"""The contract between the trainer and a task.

An objective turns a step's examples into updates. An update is a list of loss terms, and a term's loss
gives sums over a micro-batch. The trainer divides by the term's count over the whole update, so neither
micro-batches nor ranks can change the result. Every rank holds the whole plan.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from ringwood.config.data import DataConfig
from ringwood.data.corpus.vocabulary import own_tokenizer
from ringwood.data.dataset import Dataset
from ringwood.data.examples import Example, Examples
from ringwood.data.files import Source
from ringwood.data.templates import set_template
from ringwood.errors import InputError
from ringwood.forest.batch import Branch, sent
from ringwood.models.loading import ModelSource
from ringwood.models.networks import LanguageModel, Network
from ringwood.models.runner import Runner

type Sums = dict[str, Tensor]
"""`loss`, and any figures to log, each summed over a micro-batch."""
type Metrics = dict[str, float]

# How many examples are searched for the special tokens that the data use.
EXAMPLES_SEARCHED = 512


@dataclass(frozen=True)
class Item:
    """Branches that stay in one micro-batch, and the tensors that the loss needs with them.

    Tensors of whole numbers say how to cut the others up, and stay on the CPU.
    """

    branches: Sequence[Branch]
    inputs: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Term:
    name: str
    network: Network
    items: Sequence[Item]
    loss: Callable[..., Sums]
    """Takes the network's values for a micro-batch, and its items' inputs joined end to end."""
    count: int
    weight: float = 1.0
    options: Mapping[str, Any] = field(default_factory=dict)
    """Keywords for the network."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """For the figures that are means over something else than the loss is."""
    then: Callable[[list[Tensor]], Metrics] | None = None
    """Is given the network's values for each item, before any later term runs. It may return figures."""


@dataclass(frozen=True)
class Plan:
    updates: list[list[Term]]
    metrics: dict[str, Any] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)
    tables: dict[str, Any] = field(default_factory=dict)
    """What an evaluation has to say beyond its figures."""


@dataclass(frozen=True)
class Trained:
    network: Network
    lr: float
    pace: float
    """The rate of its new weights, as a multiple of that."""


def count_targets(items: Sequence[Item]) -> int:
    return sum(len(branch.rows) for item in items for branch in item.branches)


def joined_inputs(items: Sequence[Item], device: torch.device) -> dict[str, Tensor]:
    joined = {name: torch.cat([item.inputs[name] for item in items]) for name in items[0].inputs}
    return {name: each if each.dtype == torch.int64 else sent(each, device) for name, each in joined.items()}


class Objective(ABC):
    """It reads data when built, and weights only in `load_models`, so mistakes in data surface first."""

    default_length: ClassVar[int] = 1024
    head_pace: ClassVar[float] = 1
    """A new head's learning rate, as a multiple of the pretrained model's."""
    model: Network
    """The network that the run is for, and saves."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.config = config = runner.config
        self.source = self.model_source()
        if config.defaults > 1:
            self.source.require_own_vocabulary()
        if config.task == "lm" and config.model.chat_template:  # Only to be saved with the model.
            set_template(self.source.tokenizer, config.model.chat_template)
        self.trained: dict[str, Trained] = {}
        self.max_length = self.length_limit("data", config.data, self.default_length)
        self.data = Dataset.load("data", config.data, self.read, config, self.strata)

    @abstractmethod
    def read(self, source: Source) -> Examples: ...

    @abstractmethod
    def load_models(self) -> None: ...

    @abstractmethod
    def prepare(self, step: int, examples: Sequence[Example]) -> Plan:
        """A step's updates. This runs without gradients."""

    def assess(self, examples: Sequence[Example], part: str) -> Plan:
        """An evaluation: the trainer measures the plan's terms, and updates nothing."""
        return self.prepare(0, examples)

    @property
    def dtype(self) -> torch.dtype:
        """In which to load a model that is to be trained."""
        return self.runner.frozen_dtype if self.config.model.lora else self.runner.hardware.weight_dtype

    def state(self) -> dict[str, Any]:
        """Tensors for a checkpoint to hold, besides weights and optimizers."""
        return {}

    def forget(self) -> None:  # noqa: B027 (most have nothing to forget)
        """Drop whatever steps and evaluations have left."""

    def model_source(self) -> ModelSource:
        config = self.config
        return ModelSource("model", config.model, config.seed, self.own_tokenizer(), config.data.max_length)

    def own_tokenizer(self) -> PreTrainedTokenizerBase | None:
        return own_tokenizer(self.config, self.runner.mesh)

    def strata(self, examples: Examples) -> list[str] | None:
        return None

    def default_epochs(self, steps_in_epoch: int) -> float:
        return 1

    @property
    def selects_by(self) -> str | None:
        """The default of `train.select_by`. A task that has one is evaluated after each epoch."""
        return None

    def about(self) -> dict[str, Any]:
        """For the model's ringwood.json."""
        return {}

    def findings(self) -> list[str]:
        """For the check's report."""
        return []

    def derived(self, means: Metrics) -> Metrics:
        """Figures that follow from an evaluation's means."""
        return {}

    def show(self, example: Example) -> list[str]:
        """An example as the model sees it, with what is trained in ⟦ ⟧."""
        return marked(example, self.source.tokenizer)

    def length_limit(self, block: str, settings: DataConfig, default: int) -> int:
        limit = self.source.max_length
        if settings.max_length and limit and settings.max_length > limit:
            raise InputError(
                f"`{block}.max_length` is {settings.max_length}, but {self.source.name} takes at most "
                f"{limit} tokens. Lower it, or extend the model with "
                f"model.settings.max_position_embeddings={self.source.positions_for(settings.max_length)}."
            )
        return settings.max_length or min(default, limit or default)

    def train[N: Network](self, name: str, network: N, lr: float) -> N:
        """Have the trainer update this network, with an optimizer and clipping of its own."""
        if self.config.model.lora:
            marks = self._marks(network) if network.causal and self.config.defaults > 1 else set()
            network.adapt(self.config.model, self.runner.hardware.weight_dtype, marks)
        self.runner.place(name, network, trained=self.runner.learning)
        self.trained[name] = Trained(network, lr, network.pace or self.head_pace)
        return network

    def _marks(self, network: Network) -> set[int]:
        """The added tokens that the template or the data use, and those that end an answer."""
        tokenizer, examples = self.source.tokenizer, self.data.train
        added, template = tokenizer.added_tokens_decoder, str(tokenizer.chat_template or "")
        marks = {id for id, token in added.items() if token.content.strip() and token.content in template}
        for index in range(0, len(examples), len(examples) // EXAMPLES_SEARCHED + 1):
            marks |= added.keys() & np.concatenate(examples[index].tokens).tolist()
        if isinstance(network, LanguageModel):
            marks |= network.new_ends | (network.end_tokens & {tokenizer.eos_token_id})
        return marks


def marked(example: Example, tokenizer: PreTrainedTokenizerBase) -> list[str]:
    texts = []
    for index, tokens in enumerate(example.tokens):
        flags = example.trained[index] if example.trained else [False] * len(tokens)
        runs = groupby(zip(tokens.tolist(), flags, strict=True), key=lambda pair: pair[1])
        pieces = (
            (tokenizer.decode([id for id, _ in run], clean_up_tokenization_spaces=False), trained)
            for trained, run in runs
        )
        texts.append("".join(f"⟦{text}⟧" if trained else text for text, trained in pieces))
    return texts
