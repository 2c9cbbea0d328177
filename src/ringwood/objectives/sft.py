"""Supervised fine-tuning: language modelling on the assistant's answers."""

from collections.abc import Sequence

from ringwood.data.readers import Answers, Example
from ringwood.forest.batch import Branch
from ringwood.models.networks import Network
from ringwood.objectives import losses
from ringwood.objectives.base import Item, Objective, Plan, Term, count_targets


class SFT(Objective):
    reader = Answers

    def load_models(self) -> None:
        policy = self.source.language_model(self.runner.hardware.weight_dtype, dropout=True)
        policy.end_answers_with(self.renderer.end_token)
        self.model = self.train("model", policy, self.config.lr)

    def prepare(self, step: int, examples: Sequence[Example]) -> Plan:
        return Plan([[language_term("sft", self.model, examples)]])


def language_term(name: str, network: Network, examples: Sequence[Example], weight: float = 1.0) -> Term:
    items = [Item(list(map(Branch.predicting, example.tokens, example.trained))) for example in examples]
    return Term(name, network, items, losses.language_modelling, count_targets(items), weight)
