"""Supervised fine-tuning: language modelling on the assistant's answers."""

from collections.abc import Sequence

from ringwood.data.examples import Example
from ringwood.data.readers import Answers
from ringwood.objectives.base import Plan
from ringwood.objectives.chat import ChatObjective
from ringwood.objectives.lm import language_term


class SFT(ChatObjective):
    reader = Answers

    def load_models(self) -> None:
        policy = self.source.language_model(self.runner.hardware.weight_dtype, dropout=True)
        policy.end_answers_with(self.renderer.end_token)
        self.model = self.train("model", policy, self.config.train.lr)

    def prepare(self, step: int, examples: Sequence[Example]) -> Plan:
        return Plan([[language_term("sft", self.model, examples)]])
