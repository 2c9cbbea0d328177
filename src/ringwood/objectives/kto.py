"""KTO: single answers, each marked good or bad."""

import json
from collections.abc import Sequence
from functools import partial
from typing import override

import numpy as np
import torch
from torch import Tensor

from ringwood.data.examples import Example
from ringwood.data.readers import Verdicts
from ringwood.forest.batch import Branch
from ringwood.models.reference import Reference
from ringwood.objectives import losses
from ringwood.objectives.base import Item, Plan, Term
from ringwood.objectives.preference import Preference, answers


class KTO(Preference):
    reader = Verdicts
    reference: Reference

    @override
    def load_models(self) -> None:
        self.load_reference(Reference(self.runner, self.source, self.load_policy(dropout=False)))

    @override
    def compare(self, examples: Sequence[Example], reference: list[Tensor]) -> Plan:
        settings, kl, items = self.config.kto, self._kl(examples), []
        for example, own in zip(examples, reference, strict=True):
            (branch,), is_good = answers(example), json.loads(example.details)
            inputs = {
                "lengths": torch.tensor([len(branch.rows)]),
                "reference": own,
                "is_good": torch.tensor([is_good]),
                "weights": own.new_tensor([settings.good_weight if is_good else settings.bad_weight]),
            }
            items.append(Item([branch], inputs))
        loss = partial(losses.kahneman_tversky, beta=settings.beta, kl=kl)
        return Plan([[Term("kto", self.model, items, loss, count=len(items))]], {"kl": kl})

    @override
    def show(self, example: Example) -> list[str]:
        return [*super().show(example), f"which is {'good' if json.loads(example.details) else 'bad'}"]

    def _kl(self, examples: Sequence[Example]) -> float:
        """How far the policy has moved, estimated on each prompt with the answer of the record before it."""
        if len(examples) < 2:
            return 0.0
        mismatched = []
        for before, example in zip([examples[-1], *examples], examples, strict=False):
            prompt = example.tokens[0][: np.argmax(example.trained[0])]
            mismatched.append(
                Branch.answering(prompt, before.tokens[0][before.trained[0]][: self.max_length - len(prompt)])
            )
        own = torch.cat(self.runner.infer(self.model, mismatched))
        theirs = torch.cat(self.reference.log_probs([[branch] for branch in mismatched]))
        return max(float((own - theirs).sum()) / len(examples), 0.0)
