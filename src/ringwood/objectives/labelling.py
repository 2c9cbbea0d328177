"""What classification and tagging have in common."""

import math
import sys
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from itertools import batched
from typing import Any, override

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from ringwood.config.data import DataConfig
from ringwood.config.defaults import SMALL
from ringwood.console import say
from ringwood.data import labels, store, words
from ringwood.data.annotations import flattened
from ringwood.data.census import Census
from ringwood.data.columns import with_second_text
from ringwood.data.dataset import Dataset, sources
from ringwood.data.examples import Example, Examples
from ringwood.data.files import Source
from ringwood.data.labelled import Labelled, LabelledReader, Stored, records_of
from ringwood.data.messages import BadRecord
from ringwood.errors import InputError
from ringwood.measures import Measures, Scores
from ringwood.models import heads
from ringwood.models import labelling as labelled_models
from ringwood.models.labellers import Labeller
from ringwood.models.loading import ModelSource
from ringwood.models.runner import Runner
from ringwood.objectives.base import Item, Objective, Plan, Sums, Term, joined_inputs
from ringwood.portable import Labelling, Text
from ringwood.spellings import spellings

type Answers = list[dict[str, Any]]

# Small data sets get more epochs by default, to reach this many steps.
FEWEST_STEPS, MOST_EPOCHS = 300, 30
LABELS_SHOWN = 8
# Ranking a class needs its score for every text. An evaluation keeps this many scores, or this many classes'.
SCORES_KEPT, FEWEST_RANKED = 2**23, 100


class LabellingObjective(Objective):
    default_length = 512
    head_pace = 20
    model: Labeller

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        if self.config.model.architecture in SMALL and self.config.defaults > 1:
            # Only now, with the data read under an empty vocabulary, is it known which texts are held out.
            vocabulary = self._word_tokenizer(records_of(self.data.train))
            self.source = replace(self.source, own_tokenizer=vocabulary)
            self.data = Dataset.load("data", self.config.data, self.read, self.config, self.strata)

    @property
    @abstractmethod
    def reader(self) -> type[LabelledReader]: ...

    @abstractmethod
    def text_settings(self) -> dict[str, Any]:
        """What the config says of the labelling."""

    @abstractmethod
    def survey(self) -> dict[str, Any]:
        """What the census says of the labelling."""

    @abstractmethod
    def label_counts(self) -> Counter[str]:
        """How often the training records show each class and tag."""

    @abstractmethod
    def items(self, batch: Sequence[Stored]) -> Iterator[list[Item]]:
        """For each text, one for each of its windows."""

    @abstractmethod
    def loss(self, values: torch.Tensor, **inputs: torch.Tensor) -> Sums: ...

    @abstractmethod
    def truth(self, record: Labelled) -> dict[str, Any]:
        """What a perfect prediction would be."""

    @abstractmethod
    def measure(self, truths: Answers, predictions: Answers, scores: Scores) -> Measures: ...

    @override
    def model_source(self) -> ModelSource:
        source = super().model_source()
        if not (path := source.settings.vectors):
            return source
        settings = {"embedding_size": words.vector_width(path)} | source.settings.settings
        return replace(source, settings=source.settings.model_copy(update={"settings": settings}))

    @override
    def own_tokenizer(self) -> PreTrainedTokenizerBase | None:
        if self.config.model.architecture not in SMALL:
            return super().own_tokenizer()
        if self.config.defaults > 1:
            return self._word_tokenizer([])
        parsed = store.parsed(sources("data", self.config.data)["train"], self.reader)
        return self._word_tokenizer(each.record for each in parsed if each.record)

    @override
    def length_limit(self, block: str, settings: DataConfig, default: int) -> int:
        own = labelled_models.default_length(self.source) if self.config.defaults > 1 else default
        return super().length_limit(block, settings, own)

    @cached_property
    def reading(self) -> Labelling:
        """What is known of the labelling before the data are read."""
        if not self.runner.learning:
            return labelled_models.used_labelling(self.source, self.config)
        return Labelling(
            self.config.task,
            self.max_length,
            empty=labelled_models.empty_token(self.source),
            **self.text_settings(),
        )

    @override
    def read(self, source: Source) -> Examples:
        if self.reading.takes_pairs is not False and (first := next(source.records(), None)):
            with suppress(BadRecord):  # It is reported with any others.
                value = flattened(first.value, source.settings, tagging=False).value
                source = replace(source, settings=with_second_text(source.settings, value, self.reading))
        encoder = labelled_models.encoder(self.source, self.reading)
        reader = self.reader(source.settings, self.reading.max_length * self.reading.windows, encoder)
        return store.load(source, reader, self.runner.mesh)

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
            return self.reading
        return replace(
            self.reading,
            takes_pairs=self.first_text.pair is not None,
            dense_scale=self.census.dense_scale,
            **self.survey(),
        )

    @override
    def load_models(self) -> None:
        self.unseen = Counter(self._check_records())
        dtype, crf = self.dtype, self.config.tag.crf
        network = labelled_models.load(
            self.source, self.labelling, dtype, learning=self.runner.learning, crf=crf
        )
        follows = self.runner.learning and self.config.defaults > 1
        self.head_findings = heads.follow_labels(network, self.source, self.labelling) if follows else []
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
        items = [item for own in self.items(list(map(Stored.of, examples))) for item in own]
        return Plan([[Term(self.config.task, self.model, items, self.loss, len(examples))]])

    @override
    def assess(self, examples: Sequence[Example], part: str) -> Plan:
        batch, labelling = list(map(Stored.of, examples)), self.current_labelling()
        truths = [self.truth(each.record) for each in batch]
        ranked = _ranked_classes(labelling, truths)
        found: Answers = []
        loss, scores = 0.0, np.zeros((len(ranked), len(batch)))
        texts = zip(batch, self.items(batch), strict=True)
        for some in batched(texts, labelled_models.texts_at_once(labelling), strict=False):
            items = [item for _, own in some for item in own]
            values = self.runner.infer(self.model, [item.branches[0] for item in items])
            inputs = joined_inputs(items, torch.device("cpu"))
            loss += float(self.loss(torch.cat(values), **inputs)["loss"]) / len(batch)
            if not math.isfinite(loss):
                return Plan([], {"loss": loss})
            rows = (own.numpy() for own in values)
            for each, _ in some:
                answer = labelling.decode(each.record.text, each.windows, [next(rows) for _ in each.windows])
                shares = answer.pop("scores", np.ones(1))
                scores[:, len(found)] = shares[ranked]
                found.append(answer | {"confidence": float(shares.max())})
        by_class = {labelling.labels[index]: own for index, own in zip(ranked, scores, strict=True)}
        measures = self.measure(truths, found, by_class)
        unseen = sum(bool(self._unseen(truth)) for truth in truths)
        figures = {"loss": loss} | measures.figures | ({"unseen_labels": unseen} if unseen else {})
        return Plan([], figures, tables=measures.tables | {"errors": _errors(batch, truths, found)})

    def model_names(self, found: Iterable[str], given: Sequence[str], known: Sequence[str]) -> dict[str, str]:
        """The data's names for classes or tags -> the model's, where they differ."""
        names = sorted(found)
        if given:
            return labels.respelt({str(number): name for number, name in enumerate(given)})
        if self.runner.learning:
            # Of several spellings, the first in order is the class's name.
            kept = {spellings(name)[0]: name for name in reversed(names)}
            return labels.respelt({name: name for name in kept.values()}) if self.config.defaults > 1 else {}
        if self.source.about:
            return labels.respelt({name: name for name in known})
        rows = heads.matching(names, known)
        if heads.are_numbers(names) and not rows:
            raise InputError(
                f"The data's labels are numbers ({heads.some(names)}), which do not say which of the model's "
                f"they are ({heads.some(known)}). Write the model's names in the data, or list the names for "
                f"0, 1, 2 and so on in `{self.config.task}.names`."
            )
        renamed = {name: known[row] for name, row in rows.items() if name != known[row]}
        if renamed:
            pairs = [f"{name} as {own}" for name, own in renamed.items()]
            say(f"The data's labels are read as the model's: {heads.some(pairs)}.")
        return renamed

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
        if self.config.model.architecture in SMALL and len(self.source.tokenizer) == len(words.SPECIALS):
            lines.append(
                "the vocabulary is empty, so the model cannot read the texts. It keeps only words that are "
                "in `model.settings.min_count` texts, and no number or ID that only one text has"
            )
        return lines + self.head_findings

    def _word_tokenizer(self, records: Iterable[Labelled]) -> PreTrainedTokenizerBase:
        model, is_tagger = self.config.model, self.config.task == "tag"
        texts = (
            text
            for record in records
            for text in (" ".join(record.text.words or [record.text.text]), record.text.pair or "")
        )
        at_spaces = model.settings.get("split_at_spaces", is_tagger)
        min_count = model.settings.get("min_count", 1 if self.config.defaults > 1 else None)
        if not isinstance(min_count, int | None):
            raise InputError(f"`model.settings.min_count` must be a whole number, not {min_count!r}.")
        return words.word_tokenizer(texts, model.vectors, at_spaces=at_spaces, min_count=min_count)

    def _unseen(self, truth: dict[str, Any]) -> list[str]:
        """Its classes and tags that training never shows."""
        return [name for name in _names(truth) if name not in self._known]

    @cached_property
    def _known(self) -> set[str]:
        return {*self.labelling.labels, *self.labelling.tags}

    def _check_records(self) -> Iterator[str]:
        """Refuse a held-out record that evaluation would stop at, and give the labels that are new."""
        own, data, found = self.labelling, self.data, set[str]()
        for examples in filter(None, (data.held_out, data.test) if self.runner.learning else [data.train]):
            for record in records_of(examples):
                labelled_models.require_inputs(
                    record.text, record.place, own.takes_pairs, len(own.dense_scale)
                )
                found.update(_names(truth := self.truth(record)))
                yield from self._unseen(truth)
        if found and found.isdisjoint(self._known) and not self.runner.learning:
            raise InputError(
                f"None of the data's labels ({heads.some(sorted(found))}) is one of the model's "
                f"({heads.some(own.tags or own.labels)}). Rename them or, if they are 0, 1, 2 and so on, "
                f"list their names in `{self.config.task}.names`."
            )


def _names(truth: dict[str, Any]) -> list[str]:
    lists = (value if isinstance(value, list) else [value] for value in truth.values())
    return [name for own in lists for name in own if isinstance(name, str)]


def _ranked_classes(labelling: Labelling, truths: Answers) -> np.ndarray:
    """The indices of the classes that the texts have or, of too many, an even sample."""
    present = {name for truth in truths for name in _names(truth)}
    indices = np.flatnonzero([name in present for name in labelling.labels])
    most = max(SCORES_KEPT // len(truths), FEWEST_RANKED)
    return indices[:: max(math.ceil(len(indices) / most), 1)]


def _errors(batch: Sequence[Stored], truths: Answers, predictions: Answers) -> Answers:
    """The wrong predictions, worst first: the most confident, or the farthest off."""
    errors = []
    for each, truth, found in zip(batch, truths, predictions, strict=True):
        given = {key: found[key] for key in truth}
        if isinstance(wanted := truth["prediction"], float):
            severity = abs(wanted - given["prediction"])
        else:
            severity = found["confidence"]
        if given != truth:
            text = {"text": each.record.text.text} | (
                {"text_pair": pair} if (pair := each.record.text.pair) else {}
            )
            expected = {
                "label" if key == "prediction" else f"true_{key}": value for key, value in truth.items()
            }
            errors.append({"place": each.record.place, **text, **expected, **given, "severity": severity})
    return sorted(errors, key=lambda error: -error["severity"])
