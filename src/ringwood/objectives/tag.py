"""Tagging: a tag for each word and, where records have a label too, an intent for the whole text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import Any, override

import numpy as np
import torch
from torch import Tensor

from ringwood import measures
from ringwood.data import labels, words
from ringwood.data.labelled import Labelled, Stored, Tags
from ringwood.errors import InputError
from ringwood.models.labelling import branch, default_windows
from ringwood.objectives import losses
from ringwood.objectives.base import Item, Sums
from ringwood.objectives.labelling import Answers, LabellingObjective
from ringwood.parallel.layout import whole
from ringwood.portable import Labelling

# PyTorch's losses skip this target.
IGNORED = "-100"
MOST_LONE_WORDS = 4
SPLITTING = ("inner_marks", "edge_marks", "whole_words")


class Tag(LabellingObjective):
    reader = Tags

    @property
    @override
    def selects_by(self) -> str:
        return (
            "frame_accuracy" if self.labelling.labels else "tag_accuracy" if self._is_numbered else "slot_f1"
        )

    @override
    def text_settings(self) -> dict[str, Any]:
        config, is_current = self.config, self.config.defaults > 1
        windows = default_windows(self.max_length) if is_current and not config.data.max_length else 1
        # A model that is trained further goes on splitting as it did.
        was_splitting = self.source.about.get("splits_punctuation", self.source.about.get("task") != "tag")
        splits = is_current and was_splitting and not config.model.settings.get("split_at_spaces")
        marks = {key: own for key, own in self.source.about.items() if key in SPLITTING}
        return marks | {"splits_punctuation": splits, "windows": config.tag.windows or windows}

    @override
    def survey(self) -> dict[str, Any]:
        if self.first_text.dense or self.first_text.pair is not None:
            raise InputError(
                "`data.train`: dense features and pairs of texts are for `classify`, not for `tag`."
            )
        if self.config.defaults > 1:
            self._refuse_misread_words()
        labels.require_named(self._tag_counts(), self.config.tag.names, "tag.names")
        tags = self.config.tag.names or labels.in_order(self._tag_counts(), self.source.labels)
        if len(tags) < 2:
            raise InputError(f"`data.train` has {len(tags)} different tags, and a tagger needs two or more.")
        if intents := self._intents():
            for record in self.census.firsts.values():
                self._intent_scheme.truth(record)  # It refuses a record that has no intent.
        found = {"tags": tags, "labels": labels.in_order(intents, [])}
        if not self.reading.splits_punctuation:
            return found
        return found | words.splitting(self.census.odd_words, self.reading.inner_marks)

    @override
    def label_counts(self) -> Counter[str]:
        return self._tag_counts() + self._intents()

    @override
    def truth(self, record: Labelled) -> dict[str, Any]:
        intent = {"intent": self._intent_scheme.truth(record)} if self.labelling.labels else {}
        return {"prediction": [self._renamed.get(tag, tag) for tag in record.tags or ()]} | intent

    @override
    def items(self, batch: Sequence[Stored]) -> Iterator[list[Item]]:
        """The loss is the mean over texts of the intent's, plus the mean over words of the tags'."""
        count = max(sum(len(window.starts) for each in batch for window in each.windows), 1)
        return (list(self._items(each, len(batch) / count)) for each in batch)

    @override
    def loss(self, values: Tensor, **inputs: Tensor) -> Sums:
        return losses.weighted_likelihood(values, **inputs)

    @override
    def measure(self, truths: Answers, predictions: Answers, scores: measures.Scores) -> measures.Measures:
        true = [each["prediction"] for each in truths]
        # A word past the last window has no tag, which is an error.
        found = [
            each["prediction"] + [None] * (len(tags) - len(each["prediction"]))
            for each, tags in zip(predictions, true, strict=True)
        ]
        slots = measures.tagging(true, found)
        if self._is_numbered:
            slots = replace(slots, figures={"tag_accuracy": slots.figures["tag_accuracy"]})
        frames = fmean(
            truth.get("intent") == each.get("intent") and [*measures.slots(a)] == [*measures.slots(b)]
            for truth, each, a, b in zip(truths, predictions, true, found, strict=True)
        )
        intents = measures.Measures({})
        if self.labelling.labels:
            true, found = ([each["intent"] for each in side] for side in (truths, predictions))
            intents = measures.single_label(true, found, scores)
        return measures.Measures(
            intents.figures | slots.figures | {"frame_accuracy": frames}, intents.tables | slots.tables
        )

    @override
    def findings(self) -> list[str]:
        line = (
            "the tags are numbers, which do not say where slots start and end. For slot F1, set `tag.names`"
        )
        return super().findings() + ([line] if self._is_numbered else [])

    @override
    def current_labelling(self) -> Labelling:
        if "crf" not in self.model.heads:
            return self.labelling
        return replace(
            self.labelling, transitions=whole(self.model.heads["crf"].transitions, self.model.device).tolist()
        )

    def _refuse_misread_words(self) -> None:
        if count := self.census.tags[IGNORED]:
            raise InputError(
                f"`data.train`: {count:,} tags are {IGNORED}, which marks the pieces of words in data that "
                "are already tokenized. Give whole words, each with its tag."
            )
        if self.census.most_tags == 1 and self.census.size > MOST_LONE_WORDS:
            raise InputError(
                "`data.train` has one word in each record, so no word has a context. If it is a table with "
                "a word on each row, group the rows by sentence into `{tokens, tags}`, or save it as CoNLL. "
                "To label single words, use `classify`."
            )

    @cached_property
    def _intent_scheme(self) -> labels.Scheme:
        found = self.census.classes(labels.Scheme()) if self.runner.learning else ()
        return labels.Scheme(renamed=self.model_names(found, [], self.reading.labels))

    def _intents(self) -> Counter[str]:
        return self.census.classes(self._intent_scheme) if self.config.tag.intent else Counter()

    def _tag_counts(self) -> Counter[str]:
        counts = Counter[str]()
        for tag, count in self.census.tags.items():
            counts[self._renamed.get(tag, tag)] += count
        return counts

    def _items(self, each: Stored, texts_per_word: float) -> Iterator[Item]:
        settings, record, truth = self.config.tag, each.record, self.truth(each.record)
        intents, tags = self._columns
        intent_weight = record.weight(0, settings.intent_weight)
        tag_weight = record.weight(1, settings.tag_weight) * texts_per_word
        # A label that training never showed has no column, so it has no loss either.
        intent, columns = (
            intents.get(truth.get("intent", ""), -1),
            (tags.get(t, -1) for t in truth["prediction"]),
        )
        for window in each.windows:
            ids = np.array([intent, *islice(columns, len(window.starts))])
            weights = np.array([intent_weight, *[tag_weight] * len(window.starts)]) * (ids >= 0)
            aimed = replace(branch(self.model, self.labelling, record.text, window), labels=ids.clip(0))
            yield Item([aimed], {"weights": torch.tensor(weights, dtype=self.runner.hardware.weight_dtype)})
            intent = -1  # It is read in the first window.

    @cached_property
    def _renamed(self) -> dict[str, str]:
        return self.model_names(self.census.tags, self.config.tag.names, self.reading.tags)

    @cached_property
    def _is_numbered(self) -> bool:
        return self.config.defaults > 1 and all(tag.isdecimal() for tag in self.labelling.tags)

    @cached_property
    def _columns(self) -> list[dict[str, int]]:
        return [
            {name: i for i, name in enumerate(names)}
            for names in (self.labelling.labels, self.labelling.tags)
        ]
