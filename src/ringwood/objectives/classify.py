"""Classification: one label, several, or a number, for a text or a pair of texts."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, override

import torch
from torch import Tensor

from ringwood.data import labels
from ringwood.data.examples import Examples
from ringwood.data.labelled import Classes, Labelled, LabelledReader, SeveralClasses, Stored
from ringwood.errors import InputError, did_you_mean
from ringwood.models.labelling import branch
from ringwood.objectives import losses
from ringwood.objectives.base import Item, Term
from ringwood.objectives.labelling import LabellingObjective

if TYPE_CHECKING:
    from ringwood.measures import Measures


class Classify(LabellingObjective):
    @property
    @override
    def reader(self) -> type[LabelledReader]:
        settings = self.config.classify
        return SeveralClasses if settings.kind == "multi" or settings.separator else Classes

    @property
    @override
    def selects_by(self) -> str:
        return {"single": "accuracy", "multi": "micro_f1", "regression": "rmse"}[self.labelling.kind]

    @override
    def strata(self, examples: Examples) -> list[str] | None:
        return None if self.config.classify.kind == "regression" else super().strata(examples)

    @override
    def survey(self) -> dict[str, Any]:
        records = list(self.census.firsts.values())
        if self.census.is_regression:
            return {"kind": "regression", "labels": ["score"], "target_scale": self.census.target_scale}
        kind = labels.kind_of_labels(records, self.config.classify)
        for record in records:
            labels.truth(record, kind, self.config.classify.separator)  # It refuses a label of another kind.
        names = labels.in_order(self.label_counts(), self.source.labels)
        if len(names) < 2:
            raise InputError(
                f"`data.train` has {len(names)} different labels, and a classifier needs two or more."
            )
        return {"kind": kind, "labels": names}

    @override
    def label_counts(self) -> Counter[str]:
        return self.census.classes(self.config.classify.separator)

    @override
    def truth(self, record: Labelled) -> dict[str, Any]:
        truth = labels.truth(record, self.labelling.kind, self.config.classify.separator)
        if isinstance(truth, list):  # In the order of a prediction.
            truth.sort(key=lambda name: self._columns.get(name, -1))
        return {"prediction": truth}

    @override
    def term(self, batch: Sequence[Stored]) -> Term:
        own = self.labelling
        targets = torch.zeros(len(batch), len(own.labels), dtype=self.runner.hardware.weight_dtype)
        for row, each in enumerate(batch):
            if isinstance(truth := self.truth(each.record)["prediction"], float):
                targets[row] = (truth - own.target_scale[0]) / own.target_scale[1]
            else:
                targets[
                    row, [self._columns[n] for n in labels.as_list(truth, None) if n in self._columns]
                ] = 1
        weights = targets.new_tensor([each.record.weight(0) for each in batch])
        items = [
            Item(
                [branch(self.model, own, each.record.text, each.encoded)],
                {"targets": target, "weights": weight},
            )
            for each, target, weight in zip(batch, targets.split(1), weights.split(1), strict=True)
        ]
        loss: Any = {
            "single": partial(
                losses.one_class, class_weights=self._class_weights, smoothing=self.config.classify.smoothing
            ),
            "multi": partial(losses.several_classes, class_weights=self._class_weights),
            "regression": losses.squared_error,
        }[own.kind]
        return Term("classify", self.model, items, loss, len(items))

    @override
    def measure(self, truths: list[dict[str, Any]], predictions: list[dict[str, Any]]) -> Measures:
        from ringwood import measures  # scikit-learn is slow to import.

        true, found = ([each["prediction"] for each in side] for side in (truths, predictions))
        if self.labelling.kind == "regression":
            return measures.regression(true, found)
        measure = measures.multi_label if self.labelling.kind == "multi" else measures.single_label
        return measure(true, found, [each["scores"] for each in predictions])

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.labelling.labels)}

    @cached_property
    def _class_weights(self) -> Tensor:
        given, names = self.config.classify.class_weights, self.labelling.labels
        if isinstance(given, dict):
            for name in given.keys() - names:
                raise InputError(
                    f"`classify.class_weights`: no label is `{name}`.{did_you_mean(name, names)}"
                )
            return torch.tensor([given.get(name, 1.0) for name in names])
        counts, size = self.label_counts(), self.census.size
        own = torch.tensor([max(counts[name], 1) for name in names])
        return (size - own).clamp(min=1) / own if self.labelling.kind == "multi" else size / len(names) / own
