"""`ringwood.load`: a trained model that turns records into predictions."""

import codecs
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from itertools import batched, islice
from pathlib import Path
from typing import Any

from ringwood.config.data import DataConfig, as_records
from ringwood.config.schema import Config
from ringwood.console import say
from ringwood.data import conll, shapes, spans
from ringwood.data.annotations import inputs_of
from ringwood.data.columns import items_of, text_of, with_second_text, with_usual_names
from ringwood.data.files import Record, Source, placed
from ringwood.data.labelled import FASTTEXT_LABEL
from ringwood.data.messages import BadRecord
from ringwood.data.names import PASSAGES, QUERIES, plain
from ringwood.data.rendering import Renderer
from ringwood.data.shapes import Fields
from ringwood.data.templates import set_template
from ringwood.errors import InputError
from ringwood.models import building, labelling
from ringwood.models.loading import ModelSource, quiet_transformers
from ringwood.models.runner import Runner
from ringwood.parallel.mesh import Mesh
from ringwood.portable import Array, Encoded, Text
from ringwood.rollout.rewards import takes_pairs, to_score

RECORDS_AT_ONCE = 1024
INPUTS = ("text", "text_pair", "tokens", "tags", "dense")


class Predictor(ABC):
    records_at_once = RECORDS_AT_ONCE

    def __init__(self, config: Config) -> None:
        self.config = config
        self.runner = Runner(config, Mesh(), learning=False)
        self.source = ModelSource("model", config.model, config.seed)
        with quiet_transformers():
            self.load()

    @abstractmethod
    def load(self) -> None: ...

    @abstractmethod
    def answer(self, records: Sequence[Record]) -> list[dict[str, Any]]:
        """The fields to add to each record."""

    def predict(self, records: Iterable[Any]) -> list[dict[str, Any]]:
        """Each record's own fields, with `prediction` and, for classes, `scores`.

        A record may be a bare text.
        """
        if isinstance(records, str | dict):
            raise InputError("`predict` takes a list of records. Put this one in a list.")
        values = as_records(records if isinstance(records, Sized) else list(records))
        return list(self.stream(Record.of(f"record {n}", value) for n, value in enumerate(values, 1)))

    def predict_file(self, path: str | None) -> Iterator[dict[str, Any]]:
        """Without a path, stdin: JSON Lines or lines of text, unless `data.format` says."""
        settings = self.config.data
        with tempfile.TemporaryDirectory() as scratch:
            if path is None:
                data = sys.stdin.buffer.read()
                is_json = (
                    data.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b'{"', b"[{", b"[\n", b"{\n"))
                )
                settings = settings.model_copy(
                    update={"format": settings.format or ("json" if is_json else "text")}
                )
                Path(path := f"{scratch}/stdin").write_bytes(data)
            records = self.read(Source("data.predict", [path], settings, keeps_blank_lines=True))
            yield from self.stream(replace(r, place=r.place.removeprefix(f"{scratch}/")) for r in records)

    def read(self, source: Source) -> Iterator[Record]:
        return source.records()

    def stream(self, records: Iterator[Record]) -> Iterator[dict[str, Any]]:
        for batch in batched(records, self.records_at_once, strict=False):
            for record, added in zip(batch, self.answer(batch), strict=True):
                own = (
                    record.value
                    if isinstance(record.value, dict)
                    else {self._name(record.value): record.value}
                )
                # A field of the same name is kept, under another.
                yield {
                    f"input_{key}" if key in added and key != "tokens" else key: v for key, v in own.items()
                } | added

    def _name(self, value: Any) -> str:
        return "text" if isinstance(value, str) else "messages"


class LabelPredictor(Predictor):
    def load(self) -> None:
        self.labelling = own = labelling.used_labelling(self.source, self.config)
        self.encode = labelling.encoder(self.source, own)
        network = labelling.load(self.source, own, self.runner.frozen_dtype, learning=False)
        self.network = self.runner.place("model", network, trained=False)
        self.records_at_once = min(RECORDS_AT_ONCE, labelling.texts_at_once(own))
        self.unread: set[str] = set()

    def read(self, source: Source) -> Iterator[Record]:
        if not (self.labelling.task == "tag" and source.is_conll):
            yield from source.records()
            return
        for record in source.records(paragraphs=True):
            with placed(record):
                sentence = conll.columns(record.value, source.settings)
            if sentence:
                yield Record(record.place, sentence)

    def stream(self, records: Iterator[Record]) -> Iterator[dict[str, Any]]:
        return super().stream(
            map(_with_named_pair, records) if self.labelling.task == "classify" else records
        )

    def answer(self, records: Sequence[Record]) -> list[dict[str, Any]]:
        return self.labelling.predict(self.encode, list(map(self._text, records)), self._scores)

    def _scores(self, texts: list[Text], encoded: list[Encoded]) -> list[Array]:
        branches = [
            labelling.branch(self.network, self.labelling, *pair) for pair in zip(texts, encoded, strict=True)
        ]
        return [values.numpy() for values in self.runner.infer(self.network, branches)]

    def _text(self, record: Record) -> Text:
        own = self.labelling
        with placed(record):
            value = inputs_of(record.value, self.config.data, tagging=own.task == "tag")
            if isinstance(value, str):
                value = {"text": FASTTEXT_LABEL.sub("", value)}
            fields = with_usual_names(value, self._settings(value), tagging=own.task == "tag")
            text = text_of(fields)
        if own.task == "tag" and _has_tag_for_each(text.split, fields["tags"]):
            text = replace(text, words=text.split)
        labelling.require_inputs(text, record.place, own.takes_pairs, len(own.dense_scale))
        if own.takes_pairs is None and text.pair is None:
            self._tell_of_other_texts(fields, record.place)
        return text

    def _settings(self, value: Any) -> DataConfig:
        """With the columns that the model was trained on, where the record has them."""
        settings, trained_with = self.config.data, self.source.about.get("data", {}).get("columns", {})
        inputs = {role: name for role, name in trained_with.items() if role in INPUTS and _has(value, name)}
        if inputs:
            settings = settings.model_copy(update={"columns": inputs | settings.columns})
        return with_second_text(settings, value, self.labelling)

    def _tell_of_other_texts(self, fields: Fields, place: str) -> None:
        """Nothing says whether this model takes pairs, so a second text may have been meant for it."""
        is_query = self.labelling.kind == "regression" and plain(fields.name("text")) in QUERIES
        for name, value in fields.record.items():
            if is_query and isinstance(value, list) and _are_passages(name, value):
                raise InputError(
                    f"{place}: `{name}` is a list, and the model scores one pair at a time. Give a record "
                    "`{query, passage}` for each of its items."
                )
            if _is_text(value) and name != fields.names.get("text") and name not in self.unread:
                self.unread.add(name)
                say(
                    f"{place}: the model reads `{fields.name('text')}`, and not `{name}`. If they are a "
                    f"pair, add data.columns.text_pair={name}."
                )


class RewardPredictor(Predictor):
    """A chat's score or, for a pair or a ranked list, each answer's."""

    def load(self) -> None:
        if template := self.config.model.chat_template:
            set_template(self.source.tokenizer, template)
        self.renderer = Renderer(self.source.tokenizer, reads_pairs=takes_pairs(self.source))
        network = building.scorer(self.source, self.runner.frozen_dtype, trained=False)
        self.network = self.runner.place("model", network, trained=False)

    def answer(self, records: Sequence[Record]) -> list[dict[str, Any]]:
        groups, limit = list(map(self._sequences, records)), self.source.max_length
        branches = [
            to_score(tokens, self.network, self.renderer, limit) for group in groups for tokens in group
        ]
        scores = (float(values[0, 0]) for values in self.runner.infer(self.network, branches))
        return [
            {"prediction": list(islice(scores, len(group))) if len(group) > 1 else next(scores)}
            | ({"truncated": True} if limit and max(map(len, group)) > limit else {})
            for group in groups
        ]

    def _sequences(self, record: Record) -> list[list[int]]:
        with placed(record):
            fields = Fields(record.value, self.config.data)
            is_ranking = fields.first("chosen", "rejected") or isinstance(fields["output"], list)
            return list(
                map(self.renderer.scored, shapes.ranking(fields) if is_ranking else [shapes.sft(fields)])
            )


def _with_named_pair(record: Record) -> Record:
    match record.content:
        case [str(text), str(pair)]:
            return replace(record, content={"text": text, "text_pair": pair})
    return record


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and " " in value.strip()


def _are_passages(name: str, items: list[Any]) -> bool:
    return plain(name).removesuffix("s") in PASSAGES or any(map(_is_text, items))


def _has_tag_for_each(words: list[str], tags: Any) -> bool:
    with suppress(BadRecord):  # Predicting does not need them.
        return not spans.are_spans(tags) and len(items_of(tags, "tags")) == len(words)
    return False


def _has(record: Any, names: str | list[str]) -> bool:
    present = {plain(name) for name in record} if isinstance(record, dict) else set()
    return present >= set(map(plain, [names] if isinstance(names, str) else names))
