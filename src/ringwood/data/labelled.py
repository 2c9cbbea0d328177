"""Records -> labelled texts, for classification and tagging."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ringwood.config.data import DataConfig
from ringwood.data import messages
from ringwood.data.examples import Example, Examples
from ringwood.data.files import Record
from ringwood.data.messages import BadRecord, kind_of
from ringwood.data.names import PAIRS, USUAL
from ringwood.data.readers import Note, Reader
from ringwood.data.shapes import Fields
from ringwood.portable import Encoded, Encoder, Text

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
SPAN = re.compile(r"(\d+):(\d+):([^,]+)")
YES, NO = {"1", "1.0", "true", "yes", "x"}, {"0", "0.0", "false", "no", ""}
NO_HEADER = "If the file has no header, list its columns' names in `data.header`"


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
    def of(cls, example: Example) -> "Stored":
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
        return Labelled(text_of(fields), _label(fields), weights=_weights(fields), place=record.place)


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
            tags = [_name(tag, fields.name("tags")) for tag in _items(given, fields.name("tags"))]
        if len(tags) != len(text.split):
            raise BadRecord(f"{len(text.split)} tokens but {len(tags)} tags; give one tag for each token")
        label = None if fields["label"] is None else _name(fields["label"], fields.name("label"))
        return Labelled(text, label, tags, _weights(fields), record.place, oddity)

    def encode(self, record: Labelled, note: Note) -> list[Example]:
        return [] if record.text.words == ["-DOCSTART-"] else super().encode(record, note)


def with_usual_names(record: Any, settings: DataConfig, *, tagging: bool = False) -> Fields:
    if not isinstance(record, dict):
        raise BadRecord(f"a record must be a JSON object, not {kind_of(record)}")
    fields = Fields(record, settings)
    names = fields.names
    if not fields.mapped & {"text", "text_pair"} and (
        pair := next((p for p in PAIRS if names.keys() >= set(p)), None)
    ):
        names["text"], names["text_pair"] = names[pair[0]], names[pair[1]]
    usual = USUAL | (
        {"tags": (*USUAL["tags"], "labels"), "label": ("label", "doc_label", "intent")} if tagging else {}
    )
    for role, choices in usual.items():
        if role not in names and (name := next((name for name in choices if name in names), None)):
            names[role] = names[name]
    if tagging and "tags" not in names and isinstance(fields["label"], list):
        names["tags"] = names.pop("label")
    return fields


def text_of(fields: Fields) -> Text:
    dense = [_number(value, name) for name, value in fields.several.get("dense", {}).items()]
    if "dense" in fields.names:
        dense = [
            _number(value, fields.name("dense")) for value in _items(fields["dense"], fields.name("dense"))
        ]
    if "text" not in fields.names and "tokens" not in fields.names:
        raise BadRecord(f"no text: {fields.found()}. Name its column in `data.columns.text`. {NO_HEADER}")
    if "tokens" in fields.names and ("text" not in fields.names or isinstance(fields["tokens"], list)):
        words = [
            messages.text(word, fields.name("tokens"))
            for word in _items(fields["tokens"], fields.name("tokens"))
        ]
        return Text(" ".join(words), words=words, dense=dense)
    return Text(
        fields.text("text"), fields.text("text_pair") if "text_pair" in fields.names else None, dense=dense
    )


def _label(fields: Fields) -> str | list[str]:
    if "label" in fields.several:
        marks = {name: str(value or "").strip().lower() for name, value in fields.several["label"].items()}
        if odd := [name for name, mark in marks.items() if mark not in YES | NO]:
            raise BadRecord(f"`{odd[0]}` is `{marks[odd[0]]}`; each of several label columns holds 0 or 1")
        return [name for name, mark in marks.items() if mark in YES]
    value, name = fields["label"], fields.name("label")
    if isinstance(value, list) or (
        isinstance(value, str) and re.fullmatch(r"""\[(\s*|\s*['"\d].*)\]""", value.strip())
    ):
        return [_name(item, name) for item in _items(value, name)]
    return "" if value == "" else _name(value, name)


def _name(value: Any, column: str) -> str:
    """A label is text, however the file holds it."""
    if value is None or isinstance(value, list | dict) or value != value:
        raise BadRecord(f"`{column}` must be a label, but is {'NaN' if value != value else kind_of(value)}")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return unicodedata.normalize(
        "NFC", value.strip() if isinstance(value, str) else json.dumps(value, default=str)
    )


def _items(value: Any, column: str) -> list[Any]:
    """A list, which a table holds as JSON, as Python would print it, or as words."""
    if isinstance(value, str) and re.fullmatch(r"\[.*\]", value.strip(), re.DOTALL):
        try:
            value = ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, MemoryError, RecursionError):
            value = value.split()
    if not isinstance(value, list | str):
        raise BadRecord(f"`{column}` must be a list, but is {kind_of(value)}")
    return value.split() if isinstance(value, str) else value


def _number(value: Any, column: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise BadRecord(f"`{column}` must hold finite numbers, with a point for decimals, but has {value!r:.40}")


def _weights(fields: Fields) -> list[float | None]:
    roles = ("label_weight", "tag_weight")
    return [
        None if fields[role] in (None, "") else _number(fields[role], fields.name(role)) for role in roles
    ]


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
