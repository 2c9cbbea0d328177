"""What DPO and KTO have in common: answers whose log-probability is compared with the reference's."""

from collections.abc import Sequence
from typing import Any, override

import torch
from torch import Tensor

from ringwood.data.examples import Example
from ringwood.forest.batch import Branch
from ringwood.models.reference import Reference
from ringwood.objectives.base import Plan
from ringwood.objectives.chat import ChatObjective


class Preference(ChatObjective):
    def load_reference(self, reference: Reference | None) -> None:
        self.reference = reference
        self.forget()

    @override
    def forget(self) -> None:
        self.known = {
            part: _unknown(examples) for part in ("train", "eval") if (examples := self.data.part(part))
        }

    @override
    def state(self) -> dict[str, Any]:
        """Saved, because a value computed among other examples could differ in its last bit."""
        return {"reference": self.known["train"]} if self.reference else {}

    @override
    def prepare(self, step: int, examples: Sequence[Example]) -> Plan:
        return self.compare(examples, self._reference_sums(examples, self.known["train"]))

    @override
    def assess(self, examples: Sequence[Example], part: str) -> Plan:
        known = self.known.get(part)
        return self.compare(
            examples,
            self._reference_sums(examples, _unknown(self.data.part(part)) if known is None else known),
        )

    def compare(self, examples: Sequence[Example], reference: list[Tensor]) -> Plan:
        """`reference` has the summed log-probability of each answer of each example."""
        raise NotImplementedError

    def _reference_sums(self, examples: Sequence[Example], known: Tensor) -> list[Tensor]:
        """Each example's are computed once."""
        if self.reference is None:
            return [torch.zeros(len(example.tokens)) for example in examples]
        if new := [example for example in examples if known[example.index, 0].isnan()]:
            values = iter(self.reference.log_probs(list(map(answers, new))))
            for example in new:
                for place in range(len(example.tokens)):
                    known[example.index, place] = next(values).sum()
        dtype = self.runner.hardware.weight_dtype
        return [known[example.index, : len(example.tokens)].to(dtype) for example in examples]


def answers(example: Example) -> list[Branch]:
    return list(map(Branch.predicting, example.tokens, example.trained, strict=True))


def _unknown(examples: Any) -> Tensor:
    return torch.full((len(examples), examples.widest), torch.nan, dtype=torch.float64)
