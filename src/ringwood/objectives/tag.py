"""Tagging: a tag for each word and, where records have a label too, an intent for the whole text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any, override

import numpy as np
import torch

from ringwood.data import labels
from ringwood.data.labelled import Labelled, Stored, Tags
from ringwood.errors import InputError
from ringwood.models.labelling import branch
from ringwood.objectives import losses
from ringwood.objectives.base import Item, Term
from ringwood.objectives.labelling import LabellingObjective
from ringwood.parallel.layout import whole
from ringwood.portable import Labelling

if TYPE_CHECKING:
    from ringwood.measures import Measures


class Tag(LabellingObjective):
    reader = Tags

    @property
    @override
    def selects_by(self) -> str:
        return "frame_accuracy" if self.labelling.labels else "slot_f1"

    @override
    def survey(self) -> dict[str, Any]:
        if self.first_text.dense or self.first_text.pair is not None:
            raise InputError(
                "`data.train`: dense features and pairs of texts are for `classify`, not for `tag`."
            )
        tags = labels.in_order(self.census.tags, self.source.labels)
        if len(tags) < 2:
            raise InputError(f"`data.train` has {len(tags)} different tags, and a tagger needs two or more.")
        if intents := self._intents():
            for record in self.census.firsts.values():
                labels.truth(record, "single", None)  # It refuses a record that has no intent.
        return {"tags": tags, "labels": labels.in_order(intents, [])}

    @override
    def label_counts(self) -> Counter[str]:
        return self.census.tags + self._intents()

    @override
    def truth(self, record: Labelled) -> dict[str, Any]:
        intent = {"intent": labels.truth(record, "single", None)} if self.labelling.labels else {}
        return {"prediction": record.tags} | intent

    @override
    def term(self, batch: Sequence[Stored]) -> Term:
        """The mean over texts of the intent's loss, plus the mean over words of the tags'."""
        words = max(sum(len(each.encoded.starts) for each in batch), 1)
        return Term(
            "tag",
            self.model,
            [self._item(each, len(batch) / words) for each in batch],
            losses.weighted_likelihood,
            len(batch),
        )

    @override
    def measure(self, truths: list[dict[str, Any]], predictions: list[dict[str, Any]]) -> Measures:
        from ringwood import measures  # scikit-learn is slow to import.

        true, found = ([each["prediction"] for each in side] for side in (truths, predictions))
        slots = measures.tagging(true, found)
        frames = fmean(
            truth.get("intent") == each.get("intent") and [*measures.slots(a)] == [*measures.slots(b)]
            for truth, each, a, b in zip(truths, predictions, true, found, strict=True)
        )
        intents = measures.Measures({})
        if self.labelling.labels:
            true, found = ([each["intent"] for each in side] for side in (truths, predictions))
            intents = measures.single_label(true, found, [each["scores"] for each in predictions])
        return measures.Measures(
            intents.figures | slots.figures | {"frame_accuracy": frames}, intents.tables | slots.tables
        )

    @override
    def current_labelling(self) -> Labelling:
        if "crf" not in self.model.heads:
            return self.labelling
        return replace(
            self.labelling, transitions=whole(self.model.heads["crf"].transitions, self.model.device).tolist()
        )

    def _intents(self) -> Counter[str]:
        return self.census.classes() if self.config.tag.intent else Counter()

    def _item(self, each: Stored, texts_per_word: float) -> Item:
        settings, record, words = self.config.tag, each.record, len(each.encoded.starts)
        intents, tags = self._columns
        # A label that training never showed has no column, so it has no loss either.
        ids = np.array(
            [intents.get(str(record.label), -1), *(tags.get(tag, -1) for tag in (record.tags or [])[:words])]
        )
        intent_weight, tag_weight = (
            record.weight(0, settings.intent_weight),
            record.weight(1, settings.tag_weight),
        )
        weights = np.array([intent_weight, *[tag_weight * texts_per_word] * words]) * (ids >= 0)
        aimed = replace(branch(self.model, self.labelling, record.text, each.encoded), labels=ids.clip(0))
        return Item([aimed], {"weights": torch.tensor(weights, dtype=self.runner.hardware.weight_dtype)})

    @cached_property
    def _columns(self) -> list[dict[str, int]]:
        return [
            {name: i for i, name in enumerate(names)}
            for names in (self.labelling.labels, self.labelling.tags)
        ]
