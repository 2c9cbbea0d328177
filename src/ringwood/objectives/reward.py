"""The reward model: score a better answer above a worse one, reading each at its last token."""

import json
from collections.abc import Sequence
from typing import Any, override

import torch

from ringwood.data.examples import Example
from ringwood.data.readers import Rankings
from ringwood.forest.batch import Branch
from ringwood.models import building
from ringwood.objectives import losses
from ringwood.objectives.base import Item, Plan, Term
from ringwood.objectives.chat import ChatObjective
from ringwood.rollout.rewards import takes_pairs


class RewardModel(ChatObjective):
    reader = Rankings

    @override
    def needs_template(self) -> bool:
        # An encoder reads bare text, between marks of its own.
        return self.source.tokenizer.cls_token is None

    @override
    def reads_pairs(self) -> bool:
        return self.config.defaults > 1 if self.runner.learning else takes_pairs(self.source)

    @override
    def answering(self) -> dict[str, Any]:
        return {}

    @override
    def about(self) -> dict[str, Any]:
        return super().about() | {"takes_pairs": self.renderer.reads_pairs}

    @override
    def load_models(self) -> None:
        scorer = building.scorer(self.source, self.dtype, trained=self.runner.learning)
        # transformers reads the last token that is not the pad token. It must read the one that we train.
        if scorer.reads_any_token and scorer.pad_token == self.renderer.last_token:
            scorer.model.config.get_text_config().pad_token_id = None
        self.model = self.train("model", scorer, self.config.train.lr)

    @override
    def prepare(self, step: int, examples: Sequence[Example]) -> Plan:
        items = [
            Item(
                [
                    Branch.read_at_end(tokens, self.renderer.second_segment(tokens))
                    for tokens in example.tokens
                ],
                {
                    "sizes": torch.tensor([len(example.tokens)]),
                    "least_margins": torch.tensor([json.loads(example.details)]),
                },
            )
            for example in examples
        ]
        return Plan([[Term("reward", self.model, items, losses.ranking, count=len(items))]])
