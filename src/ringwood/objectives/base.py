"""The contract between the trainer and a task.

An objective turns a step's examples into updates. An update is a list of loss terms, and a term's loss
gives sums over a micro-batch. The trainer divides by the term's count over the whole update, so neither
micro-batches nor ranks can change the result. Every rank holds the whole plan.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from torch import Tensor

from ringwood.config.schema import DataConfig
from ringwood.data.dataset import Dataset, is_continuation
from ringwood.data.readers import Example, Reader
from ringwood.data.rendering import Renderer
from ringwood.data.templates import set_template
from ringwood.errors import InputError
from ringwood.forest.batch import Branch
from ringwood.models.loading import ModelSource
from ringwood.models.networks import Network
from ringwood.models.runner import Runner

N = TypeVar("N", bound=Network)
Sums = dict[str, Tensor]
"""`loss`, and any figures to log, each summed over a micro-batch."""

DEFAULT_MAX_LENGTH = 1024


@dataclass(frozen=True)
class Item:
    """Branches that stay in one micro-batch, and the tensors that the loss needs with them."""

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


@dataclass(frozen=True)
class Plan:
    updates: list[list[Term]]
    metrics: dict[str, float] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Trained:
    network: Network
    lr: float


def count_targets(items: Sequence[Item]) -> int:
    return sum(len(branch.rows) for item in items for branch in item.branches)


class Objective(ABC):
    """It reads data when built, and weights only in `load_models`, so mistakes in data surface first."""

    reader: ClassVar[type[Reader[Any]]]
    model: Network
    """The network that the run is for, and saves."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.config = runner.config
        self.source = ModelSource("model", self.config.model, self.config.seed)
        self.trained: dict[str, Trained] = {}
        self.renderer = self._renderer()
        self.max_length = self.length_limit("data", self.config.data, DEFAULT_MAX_LENGTH)
        reader = self.reader(self.renderer, self.config.data, self.record_limit())
        self.data = Dataset.load("data", reader, self.config, runner.mesh)

    @abstractmethod
    def load_models(self) -> None: ...

    @abstractmethod
    def prepare(self, step: int, examples: Sequence[Example]) -> Plan:
        """A step's updates. This runs without gradients."""

    def assess(self, examples: Sequence[Example]) -> Plan:
        """An evaluation: the trainer measures the plan's terms, and updates nothing."""
        return self.prepare(0, examples)

    def record_limit(self) -> int:
        return self.max_length

    def length_limit(self, block: str, settings: DataConfig, default: int) -> int:
        limit = self.source.max_length
        if settings.max_length and limit and settings.max_length > limit:
            raise InputError(
                f"`{block}.max_length` is {settings.max_length}, but {self.source.name} takes at most "
                f"{limit} tokens."
            )
        return settings.max_length or min(default, limit or default)

    def train(self, name: str, network: N, lr: float) -> N:
        """Have the trainer update this network, with an optimizer and clipping of its own."""
        self.trained[name] = Trained(self.runner.place(name, network, trained=True), lr)
        return network

    def _renderer(self) -> Renderer:
        tokenizer, choice = self.source.tokenizer, self.config.model.chat_template
        if not choice and not tokenizer.chat_template and self.needs_template():
            choice = "verbatim" if is_continuation(self.config.data, self.reader) else "plain"
        if choice:
            set_template(tokenizer, choice)
        return Renderer(tokenizer)

    def needs_template(self) -> bool:
        return True
