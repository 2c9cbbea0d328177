"""Causal pre-training, on packed documents that do not attend to one another."""

from collections.abc import Sequence
from typing import override

from ringwood.data.corpus.loading import Corpus
from ringwood.data.examples import Example, Examples
from ringwood.data.files import Source
from ringwood.forest.batch import Branch
from ringwood.models import building
from ringwood.models.networks import Network
from ringwood.objectives import losses
from ringwood.objectives.base import Item, Metrics, Objective, Plan, Term, count_targets


class LM(Objective):
    @override
    def read(self, source: Source) -> Examples:
        return Corpus(self.source.tokenizer, self.max_length, self.runner.mesh).packed(source)

    @override
    def load_models(self) -> None:
        model = building.language_model(self.source, self.dtype, dropout=True)
        self.model = self.train("model", model, self.config.train.lr)

    @override
    def prepare(self, step: int, examples: Sequence[Example]) -> Plan:
        return Plan([[language_term("lm", self.model, examples)]])

    @override
    def derived(self, means: Metrics) -> Metrics:
        return {"perplexity": losses.perplexity(means["loss"])}


def language_term(name: str, network: Network, examples: Sequence[Example], weight: float = 1.0) -> Term:
    items = [
        Item(list(map(Branch.predicting, example.tokens, example.trained, strict=True)))
        for example in examples
    ]
    return Term(name, network, items, losses.language_modelling, count_targets(items), weight)
