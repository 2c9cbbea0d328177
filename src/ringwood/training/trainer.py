"""The one loop: micro-batches, backward, clipping and stepping, for any objective."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ringwood.config.schema import Config
from ringwood.data.examples import Example
from ringwood.errors import Diverged
from ringwood.forest.batch import Branch
from ringwood.models import proof
from ringwood.models.keeping import save_model
from ringwood.models.runner import Runner
from ringwood.objectives import OBJECTIVES
from ringwood.objectives.base import Metrics, Objective, Plan, Term, count_targets, joined_inputs
from ringwood.objectives.chat import ChatObjective
from ringwood.objectives.ptx import Ptx
from ringwood.parallel.mesh import Mesh
from ringwood.randomness import torch_seed
from ringwood.training.optimizer import Optimizer, lr_factor


def read_data(runner: Runner) -> tuple[Objective, Ptx | None]:
    objective, settings = OBJECTIVES[runner.config.task](runner), runner.config.ptx
    return objective, Ptx(objective, settings) if settings and isinstance(objective, ChatObjective) else None


class Trainer:
    def __init__(self, config: Config, mesh: Mesh, *, learning: bool = True) -> None:
        self.config = config
        self.mesh = mesh
        self.runner = Runner(config, mesh, learning=learning)
        self.objective, self.ptx = read_data(self.runner)
        self.objective.load_models()
        self.optimizers = {
            name: Optimizer(trained.network, trained.lr, config.train, self.runner.layout, trained.pace)
            for name, trained in self.objective.trained.items()
            if learning
        }
        epoch = self.objective.data.steps_in_epoch(config.train.batch_size)
        epochs = config.train.epochs or self.objective.default_epochs(epoch)
        self.steps = config.train.steps or math.ceil(round(epochs * epoch, 6))
        selects_by = self.objective.selects_by if self.objective.data.held_out else None
        self.select_by = None if config.train.select_by == "last" else config.train.select_by or selects_by
        self.eval_every = config.train.eval_every or (epoch if selects_by or self.select_by else self.steps)

    def step(self, step: int, *, learning: bool = True) -> Metrics:
        """Train step `step`, counted from 1. It depends on nothing but the weights and the optimizers."""
        examples = self.objective.data.batch(step, self.config.train.batch_size)
        plan = self.plan(step, examples, self.ptx.batch(step) if self.ptx else [])
        factor = lr_factor(self.config, step, self.steps) if learning else 0.0
        torch.manual_seed(torch_seed("dropout", self.config.seed, step, self.mesh.rank))
        updates = [self.update(terms, factor) for terms in plan.updates]
        return _means(updates) | plan.metrics | {"lr": self.config.train.lr * factor}

    @torch.no_grad()
    def plan(self, step: int, examples: Sequence[Example], ptx_rows: Sequence[Example]) -> Plan:
        plan = self.objective.prepare(step, examples)
        return self.ptx.mixed_into(plan, ptx_rows) if self.ptx else plan

    def update(self, terms: Sequence[Term], lr_factor: float) -> Metrics:
        metrics: Metrics = {"loss": 0.0}
        names = {optimizer.network: name for name, optimizer in self.optimizers.items()}
        for network in dict.fromkeys(term.network for term in terms):
            name = names[network]
            optimizer = self.optimizers[name]
            for term in (term for term in terms if term.network is network):
                means = self._run(term, training=True)
                loss = means.pop("loss")
                metrics["loss"] += term.weight * loss
                metrics |= means | ({f"{term.name}_loss": loss} if len(terms) > 1 else {})
            metrics["grad_norm" if name == "model" else f"{name}_grad_norm"] = optimizer.sum_and_clip()
            _require_finite(metrics)
            optimizer.step(lr_factor)
        return metrics

    @torch.no_grad()
    def evaluate(self, part: str = "eval", limit: int | None = None) -> Plan:
        """The findings on `data.eval`, `data.test` or `data.train`, or on its first `limit` examples."""
        plan, metrics = Plan([]), {}
        if examples := self.objective.data.part(part):
            plan = self.objective.assess(examples.first(limit), part)
            metrics = {"count": len(examples)} | plan.metrics
            for term in (term for terms in plan.updates for term in terms):
                metrics |= self._run(term, training=False)
            metrics |= self.objective.derived(metrics)
        if self.ptx and (examples := self.ptx.data.part(part)):
            metrics["ptx_loss"] = self._run(self.ptx.term(examples.first(limit)), training=False)["loss"]
        metrics = {f"{part}/{name}": value for name, value in metrics.items()}
        _require_finite(metrics)
        return replace(plan, metrics=metrics)

    def require_sound_weights(self) -> None:
        """An update can ruin a model whose loss was finite just before it. Such a model is never saved."""
        for optimizer in self.optimizers.values():
            branches = [Branch.read_at_end(b.tokens) for b in proof.probe(optimizer.network).branches]
            if not torch.cat(self.runner.infer(optimizer.network, branches)).isfinite().all():
                raise Diverged("the model's outputs are not finite")

    def forget(self) -> None:
        """After updates at a rate of zero, be as new."""
        self.objective.forget()
        for optimizer in self.optimizers.values():
            optimizer.forget()

    def state(self) -> dict[str, Any]:
        return {
            name: optimizer.state() for name, optimizer in self.optimizers.items()
        } | self.objective.state()

    def save_model(self, folder: Path, *, trial: bool = False) -> None:
        """A `trial` tests the saving of an untrained model, and leaves only a stand-in for it."""
        source, about = self.objective.source, {"task": self.config.task} | self.objective.about()
        with self._without_gradients(), self.runner.whole(self.objective.model, to_save=True) as network:
            self.mesh.once(lambda: save_model(network, source, folder, about, trial=trial))

    @contextmanager
    def _without_gradients(self) -> Iterator[None]:
        """Between steps they are zeros, whose memory is better lent to the model that is loaded again."""
        kept = [each for each in self.optimizers.values() if each.network.adds_gradients]
        for optimizer in kept:
            optimizer.network.zero_grad()
        try:
            yield
        finally:
            for optimizer in kept:
                optimizer.gradients()

    def _run(self, term: Term, *, training: bool) -> Metrics:
        """The term's means. In training, its share of the gradient is added too."""
        network = term.network.train(training)
        totals: dict[str, Any] = defaultdict(float)
        found: dict[int, Tensor] = {}
        for indices, forest in self.runner.micro_batches(network, [item.branches for item in term.items]):
            values, items = network(forest, **term.options), [term.items[index] for index in indices]
            if not items:
                if training:
                    (values.sum() * 0).backward()
                continue
            sums = term.loss(values, **joined_inputs(items, network.device))
            if training:
                (sums["loss"] * (term.weight / term.count)).backward()
            for name, value in sums.items():
                totals[name] += value.detach()
            if term.then:
                parts = values.detach().split([count_targets([item]) for item in items])
                found.update(zip(indices, parts, strict=True))
        own = {name: float(total) for name, total in totals.items()}
        # The ranks of a ring all hold the same sums.
        ranks = self.mesh.gather(own)[:: self.runner.ring_size(network)]
        means = {"loss": 0.0} | {  # A term may have no items.
            name: sum(each.get(name, 0) for each in ranks) / term.counts.get(name, term.count)
            for name in ranks[0]
        }
        if term.then:
            means |= term.then(self.mesh.merge({i: part.to("cpu", copy=True) for i, part in found.items()}))
        return means


def _means(updates: Iterable[Metrics]) -> Metrics:
    values = defaultdict(list)
    for metrics in updates:
        for name, value in metrics.items():
            values[name].append(value)
    return {name: fmean(each) for name, each in values.items()}


def _require_finite(metrics: Metrics) -> None:
    for name, value in metrics.items():
        if value is not None and not math.isfinite(value):
            raise Diverged(f"{name} is {value}")
