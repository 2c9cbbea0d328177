"""What classification and tagging have in common."""

import math
import sys
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, override

import torch
from transformers import PreTrainedTokenizerBase

from ringwood.config.defaults import SMALL
from ringwood.data import store, words
from ringwood.data.census import Census
from ringwood.data.dataset import sources
from ringwood.data.examples import Example, Examples
from ringwood.data.files import Source
from ringwood.data.labelled import Labelled, LabelledReader, Stored, records_of
from ringwood.errors import InputError
from ringwood.models import labelling as labelled_models
from ringwood.models.labellers import Labeller
from ringwood.models.loading import ModelSource
from ringwood.objectives.base import Objective, Plan, Term, joined_inputs
from ringwood.portable import Labelling, Text

if TYPE_CHECKING:
    from ringwood.measures import Measures

# Small data sets get more epochs by default, to reach this many steps.
FEWEST_STEPS, MOST_EPOCHS = 300, 30
LABELS_SHOWN = 8


class LabellingObjective(Objective):
    default_length = 512
    head_pace = 20
    model: Labeller

    @property
    @abstractmethod
    def reader(self) -> type[LabelledReader]: ...

    @abstractmethod
    def survey(self) -> dict[str, Any]:
        """What the census says of the labelling."""

    @abstractmethod
    def label_counts(self) -> Counter[str]:
        """How often the training records show each class and tag."""

    @abstractmethod
    def term(self, batch: Sequence[Stored]) -> Term: ...

    @abstractmethod
    def truth(self, record: Labelled) -> dict[str, Any]:
        """What a perfect prediction would be."""

    @abstractmethod
    def measure(self, truths: list[dict[str, Any]], predictions: list[dict[str, Any]]) -> Measures: ...

    @override
    def model_source(self) -> ModelSource:
        source = super().model_source()
        if not (path := source.settings.vectors):
            return source
        settings = {"embedding_size": words.vector_width(path)} | source.settings.settings
        return replace(source, settings=source.settings.model_copy(update={"settings": settings}))

    @override
    def own_tokenizer(self) -> PreTrainedTokenizerBase | None:
        settings = self.config.model
        if settings.architecture not in SMALL:
            return super().own_tokenizer()
        records = store.parsed(sources("data", self.config.data)["train"], self.reader)
        texts = (text for record in records for text in (record.text.text, record.text.pair or ""))
        at_spaces = settings.settings.get("split_at_spaces", self.config.task == "tag")
        return words.word_tokenizer(texts, settings.vectors, at_spaces=at_spaces)

    @override
    def read(self, source: Source) -> Examples:
        encoder = labelled_models.encoder(self.source, self.max_length, self.config.task)
        return store.load(source, self.reader(source.settings, self.max_length, encoder), self.runner.mesh)

    @override
    def strata(self, examples: Examples) -> list[str] | None:
        return [sys.intern(str(record.label)) for record in records_of(examples)]

    @cached_property
    def first_text(self) -> Text:
        """All others must have its inputs."""
        return Stored.of(self.data.train[0]).record.text

    @cached_property
    def census(self) -> Census:
        census, first = Census(self.config.classify.kind == "regression"), self.first_text
        for record in records_of(self.data.train):
            labelled_models.require_inputs(
                record.text, record.place, first.pair is not None, len(first.dense)
            )
            census.add(record)
        return census

    @cached_property
    def labelling(self) -> Labelling:
        if not self.runner.learning:
            return replace(labelled_models.saved_labelling(self.source), max_length=self.max_length)
        return Labelling(
            self.config.task,
            self.max_length,
            takes_pairs=self.first_text.pair is not None,
            dense_scale=self.census.dense_scale,
            empty=labelled_models.empty_token(self.source),
            **self.survey(),
        )

    @override
    def load_models(self) -> None:
        self.unseen = Counter(self._check_records())
        dtype, crf = self.dtype, self.config.tag.crf
        network = labelled_models.load(
            self.source, self.labelling, dtype, learning=self.runner.learning, crf=crf
        )
        if path := self.config.model.vectors:
            table = network.model.get_input_embeddings().weight.data
            if table.shape[1] != words.vector_width(path):
                raise InputError(
                    "`model.settings.embedding_size` is not the width of `model.vectors`. Remove it."
                )
            for token, vector in words.read_vectors(path, self.source.tokenizer.get_vocab()).items():
                table[token] = torch.from_numpy(vector)
        self.model = self.train("model", network, self.config.train.lr)

    @override
    def default_epochs(self, steps_in_epoch: int) -> float:
        usual = 12 if self.config.model.architecture else 4
        return min(max(usual, math.ceil(FEWEST_STEPS / steps_in_epoch)), MOST_EPOCHS)

    @override
    def prepare(self, step: int, examples: Sequence[Example]) -> Plan:
        return Plan([[self.term(list(map(Stored.of, examples)))]])

    @override
    def assess(self, examples: Sequence[Example], part: str) -> Plan:
        batch = list(map(Stored.of, examples))
        term, labelling = self.term(batch), self.current_labelling()
        values = self.runner.infer(self.model, [item.branches[0] for item in term.items])
        inputs = joined_inputs(term.items, torch.device("cpu"))
        loss = float(term.loss(torch.cat(values), **inputs)["loss"]) / term.count
        if not math.isfinite(loss):
            return Plan([], {"loss": loss})
        found = [
            labelling.decode(
                each.record.text, each.encoded, own[:, : len(labelling.tags) + len(labelling.labels)].numpy()
            )
            for each, own in zip(batch, values, strict=True)
        ]
        truths = [self.truth(each.record) for each in batch]
        measures = self.measure(truths, found)
        unseen = sum(bool(self._unseen(each.record)) for each in batch)
        figures = {"loss": loss} | measures.figures | ({"unseen_labels": unseen} if unseen else {})
        return Plan([], figures, tables=measures.tables | {"errors": _errors(batch, truths, found)})

    def current_labelling(self) -> Labelling:
        return self.labelling

    @override
    def about(self) -> dict[str, Any]:
        reading = self.config.data.model_dump(include={"columns", "header"})
        settings = getattr(self.config, self.config.task).model_dump(exclude={"class_weights"})
        return asdict(self.current_labelling()) | {"data": reading, self.config.task: settings}

    @override
    def show(self, example: Example) -> list[str]:
        truth = " | ".join(map(str, self.truth(Stored.of(example).record).values()))
        return [f"{super().show(example)[0]} ⟦{truth}⟧"]

    @override
    def findings(self) -> list[str]:
        counts = self.label_counts().most_common()
        shown = (
            counts
            if len(counts) <= LABELS_SHOWN
            else [*counts[: LABELS_SHOWN // 2], *counts[-LABELS_SHOWN // 2 :]]
        )
        lines = [
            f"{len(counts):,} labels, most to least common: {', '.join(f'{n} {c:,}' for n, c in shown)}"
        ] * bool(counts)
        if self.unseen:
            names = ", ".join(f"{name} {count:,}" for name, count in self.unseen.most_common(LABELS_SHOWN))
            lines.append(f"held-out labels that training never shows, and that count as errors: {names}")
        return lines

    def _unseen(self, record: Labelled) -> list[str]:
        """The record's classes and tags that training never shows."""
        return [
            name
            for value in self.truth(record).values()
            for name in (value if isinstance(value, list) else [value])
            if isinstance(name, str) and name not in self._known
        ]

    @cached_property
    def _known(self) -> set[str]:
        return {*self.labelling.labels, *self.labelling.tags}

    def _check_records(self) -> Iterator[str]:
        """Refuse a held-out record that evaluation would stop at, and give the labels that are new."""
        own, data = self.labelling, self.data
        for examples in filter(None, (data.held_out, data.test) if self.runner.learning else [data.train]):
            for record in records_of(examples):
                labelled_models.require_inputs(
                    record.text, record.place, own.takes_pairs, len(own.dense_scale)
                )
                yield from self._unseen(record)


def _errors(
    batch: Sequence[Stored], truths: list[dict[str, Any]], predictions: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """The wrong predictions, worst first: the most confident, or the farthest off."""
    errors = []
    for each, truth, found in zip(batch, truths, predictions, strict=True):
        given = {key: found[key] for key in truth}
        if isinstance(wanted := truth["prediction"], float):
            severity = abs(wanted - given["prediction"])
        else:
            severity = max(found.get("scores", {}).values(), default=1.0)
        if given != truth:
            text = {"text": each.record.text.text} | (
                {"text_pair": pair} if (pair := each.record.text.pair) else {}
            )
            expected = {
                "label" if key == "prediction" else f"true_{key}": value for key, value in truth.items()
            }
            errors.append({"place": each.record.place, **text, **expected, **given, "severity": severity})
    return sorted(errors, key=lambda error: -error["severity"])
