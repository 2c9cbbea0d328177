"""Supervised fine-tuning: language modelling on the assistant's answers."""

from collections.abc import Sequence
from typing import override

from ringwood.data.examples import Example
from ringwood.data.readers import Answers
from ringwood.objectives.base import Plan
from ringwood.objectives.chat import ChatObjective
from ringwood.objectives.lm import language_term


class SFT(ChatObjective):
    reader = Answers

    @override
    def load_models(self) -> None:
        self.load_policy(dropout=True)

    @override
    def prepare(self, step: int, examples: Sequence[Example]) -> Plan:
        return Plan([[language_term("sft", self.model, examples)]])
