"""The DPO family: make a better answer likelier than a worse one, with no reward model and no sampling."""

from collections.abc import Sequence
from functools import partial
from typing import override

import numpy as np
import torch
from torch import Tensor

from ringwood.data.examples import Example
from ringwood.data.readers import Preferences
from ringwood.forest.batch import Branch
from ringwood.models.reference import Reference
from ringwood.objectives import losses
from ringwood.objectives.base import Item, Plan, Term
from ringwood.objectives.preference import Preference, answers


class DPO(Preference):
    reader = Preferences

    @override
    def load_models(self) -> None:
        policy = self.load_policy(dropout=False)
        has_reference = self.config.dpo.loss in ("sigmoid", "ipo")
        self.load_reference(Reference(self.runner, self.source, policy) if has_reference else None)

    @override
    def compare(self, examples: Sequence[Example], reference: list[Tensor]) -> Plan:
        settings = self.config.dpo
        items = list(map(self._item, examples, reference, strict=True))
        # ORPO adds the mean loss over the best chats' tokens, to a mean over records.
        nll_weight = (
            len(items) / sum(len(item.branches[0].rows) for item in items) * (settings.loss == "orpo")
        )
        loss = partial(
            losses.preference,
            kind=settings.loss,
            beta=settings.beta or (2.0 if settings.loss == "simpo" else 0.1),
            margin=settings.margin,
            smoothing=settings.smoothing,
            nll_weight=nll_weight,
        )
        return Plan([[Term("dpo", self.model, items, loss, count=len(items))]])

    def _item(self, example: Example, reference: Tensor) -> Item:
        branches = answers(example)
        if self.config.dpo.loss == "orpo":  # As in its authors' code, language modelling includes the prompt.
            branches[0] = Branch.predicting(example.tokens[0], np.ones(len(example.tokens[0]), bool))
        is_answer = [flags[branch.rows + 1] for branch, flags in zip(branches, example.trained, strict=True)]
        inputs = {
            "is_answer": torch.from_numpy(np.concatenate(is_answer)),
            "lengths": torch.tensor([len(branch.rows) for branch in branches]),
            "reference": reference,
            "sizes": torch.tensor([len(branches)]),
        }
        return Item(branches, inputs)
