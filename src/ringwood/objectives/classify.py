"""Classification: one label, several, or a number, for a text or a pair of texts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, override

import numpy as np
import torch
from torch import Tensor

from ringwood import measures
from ringwood.data import labels
from ringwood.data.examples import Examples
from ringwood.data.labelled import Classes, Labelled, LabelledReader, SeveralClasses, Stored
from ringwood.errors import InputError, did_you_mean
from ringwood.models.labelling import branch
from ringwood.objectives import losses
from ringwood.objectives.base import Item, Sums
from ringwood.objectives.labelling import Answers, LabellingObjective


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
    def text_settings(self) -> dict[str, Any]:
        return {"takes_pairs": None if self.config.defaults > 1 else False}

    @cached_property
    def scheme(self) -> labels.Scheme:
        settings, records = self.config.classify, list(self.census.firsts.values())
        size = labels.vector_size(records, settings.separator)
        bracketed = self._are_lists(records)
        if self.runner.learning:
            positions = (settings.names or list(map(str, range(size)))) if size else []
            kind = "multi" if bracketed else labels.kind_of_labels(records, settings, positions)
        else:
            positions, kind = (
                self.reading.labels if size == len(self.reading.labels) else [],
                self.reading.kind,
            )
        scheme = labels.Scheme(kind, settings.separator, positions, bracketed=bracketed)
        found = {name for record in ([] if positions else records) for name in scheme.names(record)}
        renamed = {} if kind == "regression" else self.model_names(found, settings.names, self.reading.labels)
        return replace(scheme, renamed=renamed)

    @override
    def survey(self) -> dict[str, Any]:
        if self.census.is_regression:
            return {"kind": "regression", "labels": ["score"], "target_scale": self.census.target_scale}
        for record in self.census.firsts.values():
            self.scheme.truth(record)  # It refuses a label of another kind.
        found, given = self.label_counts(), self.config.classify.names
        labels.require_named(found, given, "classify.names")
        self._refuse_minus_one(found)
        names = given or list(self.scheme.positions) or labels.in_order(found, self.source.labels)
        if len(names) < 2:
            raise InputError(
                f"`data.train` has {len(names)} different labels, and a classifier needs two or more."
            )
        return {"kind": self.scheme.kind, "labels": names}

    @override
    def label_counts(self) -> Counter[str]:
        return self.census.classes(self.scheme)

    @override
    def truth(self, record: Labelled) -> dict[str, Any]:
        truth = self.scheme.truth(record)
        if isinstance(truth, list):  # In the order of a prediction.
            truth.sort(key=lambda name: self._columns.get(name, -1))
        return {"prediction": truth}

    @override
    def items(self, batch: Sequence[Stored]) -> Iterator[list[Item]]:
        dtype = self.runner.hardware.weight_dtype
        for each in batch:
            inputs = {
                "targets": self._targets(each.record)[None],
                "weights": np.array([each.record.weight(0)]),
            }
            aimed = branch(self.model, self.labelling, each.record.text, each.windows[0])
            yield [Item([aimed], {name: torch.from_numpy(own).to(dtype) for name, own in inputs.items()})]

    @override
    def loss(self, values: Tensor, **inputs: Tensor) -> Sums:
        if self.labelling.kind == "regression":
            return losses.squared_error(values, **inputs)
        if self.labelling.kind == "multi":
            return losses.several_classes(values, **inputs, class_weights=self._class_weights)
        smoothing = self.config.classify.smoothing
        return losses.one_class(values, **inputs, class_weights=self._class_weights, smoothing=smoothing)

    @override
    def measure(self, truths: Answers, predictions: Answers, scores: measures.Scores) -> measures.Measures:
        true, found = ([each["prediction"] for each in side] for side in (truths, predictions))
        if self.labelling.kind == "regression":
            return measures.regression(true, found)
        measure = measures.multi_label if self.labelling.kind == "multi" else measures.single_label
        return measure(true, found, scores)

    def _are_lists(self, records: Sequence[Labelled]) -> bool:
        """`[a]` alone may be a class's name. Beside `[a, b]` it is a list."""
        if not labels.are_bracketed(records):
            return False
        if not self.runner.learning:
            return self.reading.kind == "multi" and not any("[" in name for name in self.reading.labels)
        kind, has_several = self.config.classify.kind, any("," in (each.label or "") for each in records)
        return self.config.defaults > 1 and (kind == "multi" or (kind == "auto" and has_several))

    def _targets(self, record: Labelled) -> np.ndarray:
        own = self.labelling
        if own.kind == "regression":
            return np.array([(self.scheme.truth(record) - own.target_scale[0]) / own.target_scale[1]])
        targets, shares = np.zeros(len(own.labels)), self.scheme.shares(record)
        total = sum(shares.values()) if own.kind == "single" else 1  # Shares may have been rounded.
        for name in shares:
            if name in self._columns:
                targets[self._columns[name]] = shares[name] / total
        return targets

    def _refuse_minus_one(self, found: Counter[str]) -> None:
        """-1, 0 and 1 may be a scale. With 2 as well, and no -2, they are more likely GLUE's numbers."""
        is_doubtful = found.keys() >= {"-1", "0", "1", "2"} and "-2" not in found
        if is_doubtful and self.config.classify.kind == "auto" and self.config.defaults > 1:
            raise InputError(
                f"`data.train`: {found['-1']:,} records have the label -1, which often means that they have "
                "none. If so, remove them. If it is a class, set `classify.kind`."
            )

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
