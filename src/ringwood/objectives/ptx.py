"""The pre-training mix: one more term, for any objective that trains a causal language model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from ringwood.config.tasks import PtxConfig
from ringwood.data import shapes, store
from ringwood.data.corpus.loading import Corpus
from ringwood.data.dataset import Dataset
from ringwood.data.examples import Example, Examples
from ringwood.data.files import Source
from ringwood.data.readers import Answers
from ringwood.objectives.base import Plan, Term
from ringwood.objectives.chat import ChatObjective
from ringwood.objectives.lm import language_term


class Ptx:
    def __init__(self, objective: ChatObjective, settings: PtxConfig) -> None:
        config = objective.config
        self.objective = objective
        self.coef = settings.coef
        self.batch_size = settings.batch_size or config.train.batch_size
        block = settings.data.model_copy(update={"cache": settings.data.cache or config.data.cache})
        self.chat_limit = objective.length_limit("ptx.data", block, objective.max_length)
        # A corpus fills every window, so those stay as short as for `lm`.
        window = config.data.max_length or objective.default_length
        self.window = objective.length_limit("ptx.data", block, window)
        self.data = Dataset.load("ptx.data", block, self._read, config)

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

    def _read(self, source: Source) -> Examples:
        renderer, mesh = self.objective.renderer, self.objective.runner.mesh
        if _holds_chats(source):
            return store.load(source, Answers(source.settings, self.chat_limit, renderer), mesh)
        return Corpus(renderer.tokenizer, self.window, mesh).packed(source)

    def _scaled(self, term: Term) -> Term:
        return (
            replace(term, weight=term.weight * (1 - self.coef))
            if term.network is self.objective.model
            else term
        )


def _holds_chats(source: Source) -> bool:
    """To judge by the first record. Otherwise it is a corpus."""
    if source.is_synthetic or source.has_megatron_files:
        return False
    return any(shapes.is_chat(record.content, source.settings) for record in islice(source.records(), 1))
