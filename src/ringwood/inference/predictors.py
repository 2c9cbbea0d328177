"""`ringwood.load`: a trained model that turns records into predictions."""

import codecs
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, islice
from pathlib import Path
from typing import Any

from ringwood.config.data import as_records
from ringwood.config.schema import Config
from ringwood.data import shapes
from ringwood.data.columns import text_of, with_usual_names
from ringwood.data.files import Record, Source, placed
from ringwood.data.labelled import FASTTEXT_LABEL
from ringwood.data.names import plain
from ringwood.data.rendering import Renderer
from ringwood.data.shapes import Fields
from ringwood.errors import InputError
from ringwood.forest.batch import Branch
from ringwood.models import building, labelling
from ringwood.models.loading import ModelSource, quiet_transformers
from ringwood.models.runner import Runner
from ringwood.parallel.mesh import Mesh
from ringwood.portable import Text

RECORDS_AT_ONCE = 1024
INPUTS = ("text", "text_pair", "tokens", "dense")


class Predictor(ABC):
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
        records = as_records(records)
        return list(self.stream(Record.of(f"record {n}", value) for n, value in enumerate(records, 1)))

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
            records = Source("data.predict", [path], settings, keeps_blank_lines=True).records()
            yield from self.stream(replace(r, place=r.place.removeprefix(f"{scratch}/")) for r in records)

    def stream(self, records: Iterator[Record]) -> Iterator[dict[str, Any]]:
        for batch in batched(records, RECORDS_AT_ONCE, strict=False):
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
        own = labelling.saved_labelling(self.source)
        self.labelling = own = replace(own, max_length=self.config.data.max_length or own.max_length)
        self.encode = labelling.encoder(self.source, own.max_length, own.task)
        network = labelling.load(self.source, own, self.runner.frozen_dtype, learning=False)
        self.network = self.runner.place("model", network, trained=False)

    def answer(self, records: Sequence[Record]) -> list[dict[str, Any]]:
        texts = list(map(self._text, records))
        own, encoded = self.labelling, self.encode(texts)
        branches = [
            labelling.branch(self.network, self.labelling, *pair) for pair in zip(texts, encoded, strict=True)
        ]
        scores = (
            values[:, : len(own.tags) + len(own.labels)].numpy()
            for values in self.runner.infer(self.network, branches)
        )
        return list(map(self.labelling.decode, texts, encoded, scores, strict=True))

    def _text(self, record: Record) -> Text:
        with placed(record):
            value, settings = record.value, self.config.data
            if isinstance(value, str):
                value = {"text": FASTTEXT_LABEL.sub("", value)}
            trained_with = self.source.about.get("data", {}).get("columns", {})
            inputs = {
                role: name for role, name in trained_with.items() if role in INPUTS and _has(value, name)
            }
            settings = (
                settings.model_copy(update={"columns": inputs | settings.columns}) if inputs else settings
            )
            text = text_of(with_usual_names(value, settings, tagging=self.labelling.task == "tag"))
        labelling.require_inputs(
            text, record.place, self.labelling.takes_pairs, len(self.labelling.dense_scale)
        )
        return text


class RewardPredictor(Predictor):
    """A chat's score or, for a pair or a ranked list, each answer's."""

    def load(self) -> None:
        self.renderer = Renderer(self.source.tokenizer)
        network = building.scorer(self.source, self.runner.frozen_dtype, trained=False)
        self.network = self.runner.place("model", network, trained=False)

    def answer(self, records: Sequence[Record]) -> list[dict[str, Any]]:
        groups, limit = list(map(self._sequences, records)), self.source.max_length
        branches = [
            Branch.read_at_end(self.network.readable(tokens, limit)) for group in groups for tokens in group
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


def _has(record: Any, names: str | list[str]) -> bool:
    present = {plain(name) for name in record} if isinstance(record, dict) else set()
    return present >= set(map(plain, [names] if isinstance(names, str) else names))
