"""Records -> labelled texts, for classification and tagging."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any, ClassVar

from ringwood.config.data import NO_LABEL, DataConfig
from ringwood.data import conll, spans
from ringwood.data.annotations import NO_CHOICE, flattened
from ringwood.data.columns import (
    NO_HEADER,
    Label,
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
from ringwood.data.shapes import Fields
from ringwood.portable import Encoded, Encoder, Text

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
UNLABELLED = "left out: marked as having no label"
# Of a text that is cut, this many more words are found, to count as errors. Past them, only spans count.
WORDS_PAST_THE_CUT = 100_000


@dataclass(frozen=True)
class Labelled:
    text: Text
    label: Label | None = None
    tags: list[str] | None = None
    weights: Sequence[float | None] = (None, None)
    """The record's own weights for its label and for its tags."""
    place: str = ""

    def weight(self, index: int, default: float = 1.0) -> float:
        own = self.weights[index]
        return default if own is None else own


@dataclass(frozen=True)
class Annotated:
    """A labelled text as its record has it, before there is a tokenizer."""

    record: Labelled | None
    spans: list[spans.Span] | None = None
    """In place of tags, which wait until the words are known."""
    oddity: str | None = None
    left_out: str | None = None
    """Why it is not to be learnt from."""


@dataclass(frozen=True)
class Stored:
    """A labelled text, as it comes back from the token store."""

    record: Labelled
    windows: list[Encoded]

    @classmethod
    def of(cls, example: Example) -> Stored:
        text, record, windows = json.loads(example.details)
        encoded = [Encoded(tokens, **own) for tokens, own in zip(example.tokens, windows, strict=False)]
        return cls(Labelled(Text(**text), **record), encoded)

    def example(self) -> Example:
        record, windows = dict(vars(self.record)), [dict(vars(each)) for each in self.windows]
        tokens = [each.pop("tokens") for each in windows]
        return Example(tokens, details=json.dumps([vars(record.pop("text")), record, windows]))


def records_of(examples: Examples) -> Iterator[Labelled]:
    return (Stored.of(Example([], details=details)).record for details in examples.details())


@dataclass(frozen=True)
class LabelledReader(Reader[Annotated]):
    encoder: Encoder

    def identity(self) -> Any:
        return [self.encoder.tokenizer.to_str(), asdict(self.encoder.labelling)]

    def encode(self, parsed: Annotated, note: Note) -> list[Example]:
        if oddity := parsed.left_out or parsed.oddity:
            note(oddity)
        if parsed.left_out or not (record := parsed.record):
            return []
        if not record.text.text.strip():
            note("with an empty text")
        if parsed.spans is not None:
            record = self._with_tags(record, parsed.spans, note)
        (windows,) = self.encoder.in_windows([record.text])
        if not windows[-1].truncated:
            return [Stored(record, windows).example()]
        return self._cut(record, windows, note)

    def _cut(self, record: Labelled, windows: list[Encoded], note: Note) -> list[Example]:
        """The text that cannot be seen is not stored. Its tags are, to count as errors."""
        if record.tags is None:
            text = self.encoder.clipped(record.text)
        else:
            words = record.text.split[: sum(len(window.starts) for window in windows)]
            text = replace(record.text, text=" ".join(words), words=words)
        return self._overlong(None, Stored(replace(record, text=text), windows).example, "", note)

    def _with_tags(self, record: Labelled, marked: list[spans.Span], note: Note) -> Labelled:
        text, most = record.text.text, self.limit + WORDS_PAST_THE_CUT
        if record.text.words is None:
            places = list(islice(self.encoder.word_spans(text), most))
        else:
            places = spans.located(record.text.words, text)[:most]
        reach = places[-1][1] if len(places) == most else float("inf")
        tags = spans.tags_of([span for span in marked if span[0] < reach], places, text, note)
        for start, end, label in marked:
            if start >= reach:
                tags += spans.in_bio(label, len(text[start:end].split()))
        words = [text[start:end] for start, end in places]
        return replace(record, text=replace(record.text, words=words), tags=tags)


class SeveralClasses(LabelledReader):
    """An empty cell says that a text has no label."""

    @staticmethod
    def parse(record: Record, settings: DataConfig) -> Annotated:
        parsed = _classified(record, settings)
        return replace(parsed, left_out=None) if parsed.record and parsed.left_out == NO_CHOICE else parsed


class Classes(LabelledReader):
    @staticmethod
    def parse(record: Record, settings: DataConfig) -> Annotated:
        parsed = _classified(record, settings)
        if parsed.record and parsed.record.label == "" and not parsed.left_out:
            raise BadRecord(
                "the label is empty; fill it in or, if a text may have no label, set classify.kind=multi"
            )
        return parsed


class Tags(LabelledReader):
    paragraphs: ClassVar[bool] = True

    @staticmethod
    def parse(record: Record, settings: DataConfig) -> Annotated:
        value = record.value
        if isinstance(value, str) and not (value := conll.columns(value, settings)):
            return Annotated(None)  # Only comments, or the start of a document.
        return _annotated(value, record.place, settings, _tags, tagging=True)


def _classified(record: Record, settings: DataConfig) -> Annotated:
    if not isinstance(line := record.value, str):
        return _annotated(record.value, record.place, settings, _classes, tagging=False)
    if not (labels := FASTTEXT_LABEL.findall(line)):
        raise BadRecord(
            "a line of text needs a `__label__name`. For a table, set `data.format` to csv or tsv"
        )
    text = Text(" ".join(FASTTEXT_LABEL.sub("", line).split()))
    return Annotated(Labelled(text, labels[0] if len(labels) == 1 else labels, place=record.place))


def _annotated(
    value: Any, place: str, settings: DataConfig, read: Callable[[Fields, str], Annotated], *, tagging: bool
) -> Annotated:
    flat = flattened(value, settings, tagging=tagging)
    try:
        found = read(with_usual_names(flat.value, settings, tagging=tagging), place)
    except BadRecord:
        if not flat.left_out:
            raise
        found = Annotated(None)  # What was skipped need not be whole.
    return Annotated(found.record, found.spans, flat.oddity, flat.left_out or found.left_out)


def _classes(fields: Fields, place: str) -> Annotated:
    if "label" not in fields.names and "label" not in fields.several:
        raise BadRecord(f"no label: {fields.found()}. Name its column in `data.columns.label`. {NO_HEADER}")
    record = Labelled(text_of(fields), label_of(fields), weights=weights_of(fields), place=place)
    # Data for entailment mark the pairs on which the annotators did not agree, and those of a hidden test.
    is_entailment = "hypothesis" in fields.names or "gold_label" in fields.names
    is_unlabelled = record.label == NO_LABEL or (is_entailment and record.label in ("-1", "-"))
    return Annotated(record, left_out=UNLABELLED if is_unlabelled else None)


def _tags(fields: Fields, place: str) -> Annotated:
    text, given, column = text_of(fields), fields["tags"], fields.name("tags")
    if "tags" not in fields.names:
        raise BadRecord(f"no tags: {fields.found()}. Name their column in `data.columns.tags`. {NO_HEADER}")
    intent, weights = _intent(fields), weights_of(fields)
    if spans.are_spans(given):
        if "text" in fields.names:  # Spans count its characters, and not those of its tokens.
            text = replace(text, text=fields.text("text"))
        elif given and not isinstance(given, str):
            raise BadRecord(f"the spans in `{column}` count characters, so the record needs its `text`")
        return Annotated(
            Labelled(text, intent, None, weights, place), spans.spans_of(given, column, text.text)
        )
    tags = [label_name(tag, column) for tag in items_of(given, column)]
    if len(tags) != len(words := text.split):
        raise BadRecord(f"{len(words)} tokens but {len(tags)} tags; give one tag for each token")
    record = Labelled(replace(text, words=words), intent, tags, weights, place)
    return Annotated(record, left_out=UNLABELLED if NO_LABEL in (intent, *tags) else None)


def _intent(fields: Fields) -> Label | None:
    return None if fields["label"] in (None, [], {}) else label_of(fields)
