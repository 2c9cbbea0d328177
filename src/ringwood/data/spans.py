"""Spans of characters, as each tool writes them -> a tag for each word."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import Any

from ringwood.data.columns import items_of, label_name
from ringwood.data.messages import BadRecord

type Span = tuple[int, int, str]
"""The first character, the one after the last, and the label."""

PYTEXT_SPAN = re.compile(r"(\d+):(\d+):([^,]+)")
TAG_OF_A_TOKEN = re.compile(r"([BIESLU])-(.+)")
LIST_OF_SPANS = re.compile(r"\[\s*([\[(]\s*\d|\{\s*['\"])")


def are_spans(value: Any) -> bool:
    """As against a tag for each word. An empty value is a text with no spans."""
    if isinstance(value, str):
        text = value.strip()
        return text in ("", "[]") or bool(PYTEXT_SPAN.match(text) or LIST_OF_SPANS.match(text))
    return not value or (isinstance(value, list) and isinstance(value[0], list | dict))


def spans_of(value: Any, column: str, text: str) -> list[Span]:
    if isinstance(value, str) and not value.lstrip().startswith("["):
        return [_pytext_span(span) for span in map(str.strip, value.split(",")) if span]
    spans: list[Span] = []
    for item in items_of(value or [], column):
        match item:
            case {"answer": "reject" | "ignore"} | {"entity": "O"}:
                pass  # Prodigy and transformers also list what is no entity.
            case {"entity": str(tag)} if TAG_OF_A_TOKEN.fullmatch(tag) and "value" not in item:  # Not Rasa's.
                is_piece = str(item.get("word")).startswith("##")
                _add_token(spans, _span(item, column, text), text, is_piece=is_piece)
            case _:
                spans.append(_span(item, column, text))
    return spans


def labels_key(region: dict[Any, Any]) -> str | None:
    """Label Studio names it for the control: `labels`, `hypertextlabels`, `paragraphlabels` ..."""
    return next((key for key in region if str(key).endswith("labels")), None)


def located(words: Sequence[str], text: str) -> list[tuple[int, int]]:
    """Where each of a record's own words is in its text."""
    places, end = [], 0
    for word in words:
        if (start := text.find(word, end)) < 0:
            raise BadRecord(
                f"the token `{word:.40}` is not in the text, so the spans cannot be matched to it"
            )
        places.append((start, end := start + len(word)))
    return places


def tags_of(
    spans: Sequence[Span], words: Sequence[tuple[int, int]], text: str, note: Callable[[str], None]
) -> list[str]:
    """A word that a span touches is in it. Of spans that overlap, the outer or the earlier is kept."""
    tags, oddities = ["O"] * len(words), {}
    starts, ends = [start for start, _ in words], [end for _, end in words]
    for start, end, label in sorted(set(spans), key=lambda span: (span[0], -span[1], span[2])):
        first, stop = bisect_right(ends, start), bisect_left(starts, end)
        if first >= stop:
            oddities["with a span that covers no word, and is left out"] = True
        elif any(tag != "O" for tag in tags[first:stop]):
            oddities["with a span that overlaps another, and is left out: a word has one tag"] = True
        else:
            tags[first:stop] = in_bio(label, stop - first)
            if text[start:end].strip() != text[starts[first] : ends[stop - 1]]:
                oddities["with a span that does not fall on whole words"] = True
    for oddity in oddities:
        note(oddity)
    return tags


def in_bio(label: str, words: int) -> list[str]:
    return [f"B-{label}", *[f"I-{label}"] * (words - 1)]


def _pytext_span(span: str) -> Span:
    if not (match := PYTEXT_SPAN.fullmatch(span)):
        raise BadRecord(f"`{span}` is not a span, which is start:end:label")
    return int(match[1]), int(match[2]), match[3]


def _add_token(spans: list[Span], token: Span, text: str, *, is_piece: bool) -> None:
    """transformers' pipeline tags each token, and an entity may go on over several."""
    start, end, tag = token
    prefix, _, label = tag.partition("-")
    if spans and (is_piece or prefix in "IEL"):
        first, last, before = spans[-1]
        if before == label and last <= end and not text[last:start].strip():
            spans[-1] = first, end, label
            return
    spans.append((start, end, label))


def _span(item: Any, column: str, text: str) -> Span:
    if isinstance(item, dict) and (key := labels_key(item)):
        item = item | {"labels": item[key]}
    match item:
        case (
            [int(start), int(end), label]
            | {"start": int(start), "end": int(end), "label": label}
            | {"start": int(start), "end": int(end), "labels": [label]}
            | {"start": int(start), "end": int(end), "type": label}
            | {"start": int(start), "end": int(end), "entity_group": label}
            | {"start": int(start), "end": int(end), "entity": label}
            | {"start_offset": int(start), "end_offset": int(end), "label": label}
        ):
            pass
        case _:
            raise BadRecord(
                f"`{column}` has {item!r:.80}, and a span is [start, end, label] or {{start, end, label}}"
            )
    if not 0 <= start < end <= len(text):
        raise BadRecord(f"`{column}` has a span from {start} to {end}, in a text of {len(text)} characters")
    quoted = item.get("text") if isinstance(item, dict) else None
    if isinstance(quoted, str) and _spelt(quoted) != _spelt(text[start:end]):
        raise BadRecord(
            f"`{column}` puts `{quoted:.40}` at {start} to {end}, where the text has "
            f"`{text[start:end]:.40}`. Count in characters, from 0, with the end excluded"
        )
    return start, end, label_name(label, column)


def _spelt(text: str) -> list[str]:
    """Label Studio spells out the line breaks in what it quotes."""
    return text.replace("\\n", "\n").split()
