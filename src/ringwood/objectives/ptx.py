"""The pre-training mix: one more term, for any objective that trains a causal language model."""

from collections.abc import Sequence
from dataclasses import replace

from ringwood.config.schema import PtxConfig
from ringwood.data.dataset import Dataset
from ringwood.data.readers import Corpus, Example
from ringwood.objectives.base import Objective, Plan, Term
from ringwood.objectives.sft import language_term


class Ptx:
    def __init__(self, objective: Objective, settings: PtxConfig) -> None:
        config = objective.config
        self.objective = objective
        self.coef = settings.coef
        self.batch_size = settings.batch_size or config.train.batch_size
        block = settings.data.model_copy(update={"cache": settings.data.cache or config.data.cache})
        reader = Corpus(
            objective.renderer, block, objective.length_limit("ptx.data", block, objective.max_length)
        )
        self.data = Dataset.load("ptx.data", reader, config, objective.runner.mesh)

    def batch(self, step: int) -> list[Example]:
        return self.data.endless_batch(step, self.batch_size)

    def mixed_into(self, plan: Plan, rows: Sequence[Example]) -> Plan:
        """Deal the rows out among the plan's updates. The critic has its own optimizer, and is left alone."""
        hands = min(len(plan.updates), len(rows))
        updates = [
            [*map(self._scaled, terms), self.term(rows[index % hands :: hands])]
            for index, terms in enumerate(plan.updates)
        ]
        return replace(plan, updates=updates)

    def term(self, rows: Sequence[Example]) -> Term:
        return language_term("ptx", self.objective.model, rows, self.coef)

    def _scaled(self, term: Term) -> Term:
        return (
            replace(term, weight=term.weight * (1 - self.coef))
            if term.network is self.objective.model
            else term
        )
