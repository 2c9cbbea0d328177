"""Records -> labelled texts, for classification and tagging."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ringwood.config.data import DataConfig
from ringwood.data.columns import (
    NO_HEADER,
    items_of,
    label_name,
    label_of,
    text_of,
    weights_of,
    with_usual_names,
)
from ringwood.data.examples import Example, Examples
from ringwood.data.files import Record
from ringwood.data.messages import BadRecord
from ringwood.data.readers import Note, Reader
from ringwood.portable import Encoded, Encoder, Text

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
SPAN = re.compile(r"(\d+):(\d+):([^,]+)")


@dataclass(frozen=True)
class Labelled:
    text: Text
    label: str | list[str] | None = None
    tags: list[str] | None = None
    weights: Sequence[float | None] = (None, None)
    """The record's own weights for its label and for its tags."""
    place: str = ""
    oddity: str | None = None

    def weight(self, index: int, default: float = 1.0) -> float:
        own = self.weights[index]
        return default if own is None else own


@dataclass(frozen=True)
class Stored:
    """A labelled text, as it comes back from the token store."""

    record: Labelled
    encoded: Encoded

    @classmethod
    def of(cls, example: Example) -> Stored:
        text, record, encoded = json.loads(example.details)
        return cls(Labelled(Text(**text), **record), Encoded(example.tokens[0], **encoded))

    def example(self) -> Example:
        record, encoded = dict(vars(self.record)), dict(vars(self.encoded))
        return Example(
            [encoded.pop("tokens")], details=json.dumps([vars(record.pop("text")), record, encoded])
        )


def records_of(examples: Examples) -> Iterator[Labelled]:
    return (Stored.of(Example([()], details=details)).record for details in examples.details())


@dataclass(frozen=True)
class LabelledReader(Reader[Labelled]):
    encoder: Encoder

    def identity(self) -> Any:
        return self.encoder.tokenizer.to_str()

    def encode(self, record: Labelled, note: Note) -> list[Example]:
        if record.oddity or not record.text.split:
            note(record.oddity or "with an empty text")
        (encoded,) = self.encoder([record.text])
        example = Stored(record, encoded).example()
        return self._overlong(None, lambda: example, "", note) if encoded.truncated else [example]


class SeveralClasses(LabelledReader):
    """An empty cell says that a text has no label."""

    @staticmethod
    def parse(record: Record, settings: DataConfig) -> Labelled:
        if isinstance(line := record.value, str):
            if not (labels := FASTTEXT_LABEL.findall(line)):
                raise BadRecord(
                    "a line of text needs a `__label__name`. For a table, set `data.format` to csv or tsv"
                )
            text = Text(" ".join(FASTTEXT_LABEL.sub("", line).split()))
            return Labelled(text, labels[0] if len(labels) == 1 else labels, place=record.place)
        fields = with_usual_names(record.value, settings)
        if "label" not in fields.names and "label" not in fields.several:
            raise BadRecord(
                f"no label: {fields.found()}. Name its column in `data.columns.label`. {NO_HEADER}"
            )
        return Labelled(text_of(fields), label_of(fields), weights=weights_of(fields), place=record.place)


class Classes(LabelledReader):
    @staticmethod
    def parse(record: Record, settings: DataConfig) -> Labelled:
        if (parsed := SeveralClasses.parse(record, settings)).label == "":
            raise BadRecord(
                "the label is empty; fill it in or, if a text may have no label, set classify.kind=multi"
            )
        return parsed


class Tags(LabelledReader):
    paragraphs: ClassVar[bool] = True

    @staticmethod
    def parse(record: Record, settings: DataConfig) -> Labelled:
        if isinstance(record.value, str):
            return replace(_conll(record.value), place=record.place)
        fields = with_usual_names(record.value, settings, tagging=True)
        text, given, oddity = text_of(fields), fields["tags"], None
        if "tags" not in fields.names:
            raise BadRecord(
                f"no tags: {fields.found()}. Name their column in `data.columns.tags`. {NO_HEADER}"
            )
        if not given or (isinstance(given, str) and SPAN.match(given.strip())):
            tags, oddity = _from_spans(text.text, given or "")
        else:
            tags = [label_name(tag, fields.name("tags")) for tag in items_of(given, fields.name("tags"))]
        if len(tags) != len(text.split):
            raise BadRecord(f"{len(text.split)} tokens but {len(tags)} tags; give one tag for each token")
        label = None if fields["label"] is None else label_name(fields["label"], fields.name("label"))
        return Labelled(text, label, tags, weights_of(fields), record.place, oddity)

    def encode(self, record: Labelled, note: Note) -> list[Example]:
        return [] if record.text.words == ["-DOCSTART-"] else super().encode(record, note)


def _conll(sentence: str) -> Labelled:
    """A token on each line, first, with its tag last."""
    rows = [line.split() for line in sentence.split("\n") if not re.match(r"# ?\w+ =", line)]
    if any(len(row) < 2 for row in rows) or len(set(map(len, rows))) > 1:
        raise BadRecord("in CoNLL each line has the same columns, the token first and its tag last")
    words = [row[0] for row in rows]
    return Labelled(Text(" ".join(words), words=words), tags=[row[-1] for row in rows])


def _from_spans(text: str, spans: str) -> tuple[list[str], str | None]:
    """PyText's `start:end:label`, by character. A word that a span touches is in it."""
    words = [match.span() for match in re.finditer(r"\S+", text)]
    tags, oddity = ["O"] * len(words), None
    for span in filter(None, map(str.strip, spans.split(","))):
        if not (match := SPAN.fullmatch(span)):
            raise BadRecord(f"`{span}` is not a span, which is start:end:label")
        start, end = int(match[1]), int(match[2])
        inside = [index for index, (a, b) in enumerate(words) if a < end and start < b and tags[index] == "O"]
        if not inside or (words[inside[0]][0], words[inside[-1]][1]) != (start, end):
            oddity = "with a span that does not fall on whole words"
        for index in inside:
            tags[index] = f"{'B' if index == inside[0] else 'I'}-{match[3]}"
    return tags, oddity
