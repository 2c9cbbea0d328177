"""The columns of a labelled record: which is which, and what their cells hold."""

import json
import math
import re
import unicodedata
from itertools import product
from typing import Any

from ringwood.config.data import DataConfig
from ringwood.data import messages
from ringwood.data.literals import literal
from ringwood.data.messages import BadRecord, kind_of
from ringwood.data.names import ANSWERS, PAIRS, PASSAGES, QUERIES, SPANS, USUAL, plain
from ringwood.data.shapes import Fields
from ringwood.portable import Labelling, Text

type Label = str | list[str] | dict[str, float]
"""A class or a number; several, or a multi-hot or soft list; or each class's share."""

YES, NO = {"1", "1.0", "true", "yes", "x"}, {"0", "0.0", "false", "no", ""}
NO_HEADER = "If the file has no header, list its columns' names in `data.header`"
LIST_OR_OBJECT = re.compile(
    r"""\[(\s*|\s*(['"\d]|\.\d|np\.|[Tt]rue\b|[Ff]alse\b).*)\]|\{\s*['"].*\}""", re.DOTALL
)
FIRST_OF_TWO = re.compile(r"(s|q|sent|sentence|text|question)([ _]?)([1a])")
FOR_TAGGING = USUAL | {
    "tags": (*USUAL["tags"], *SPANS, "labels"),
    "label": ("label", "doc_label", "intent", "cats"),
}


def with_usual_names(record: Any, settings: DataConfig, *, tagging: bool = False) -> Fields:
    if not isinstance(record, dict):
        raise BadRecord(f"a record must be a JSON object, not {kind_of(record)}")
    fields = Fields(record, settings)
    names = fields.names
    for role in fields.several:
        names.pop(role, None)
    if not fields.mapped & {"text", "text_pair"} and (
        pair := next((p for p in PAIRS if names.keys() >= set(p)), None)
    ):
        names["text"], names["text_pair"] = names[pair[0]], names[pair[1]]
    for role, choices in (FOR_TAGGING if tagging else USUAL).items():
        is_settled = role in names or role in fields.several
        if not is_settled and (name := next((name for name in choices if name in names), None)):
            names[role] = names[name]
    if "text" not in names and "data" in names and isinstance(fields["data"], str):  # As doccano once had it.
        names["text"] = names["data"]
    if not tagging and "text" in names and "tokens" not in fields.mapped and not _are_words(fields["tokens"]):
        names.pop("tokens", None)
    if tagging and "tags" not in names and _is_structure(fields["label"]):
        names["tags"] = names.pop("label")
    return fields


def with_second_text(settings: DataConfig, record: Any, labelling: Labelling) -> DataConfig:
    """The settings, naming the record's two texts if it is a query and a passage, or the like."""
    is_settled = labelling.takes_pairs is False or settings.columns.keys() & {"text", "text_pair"}
    if is_settled or not isinstance(record, dict):
        return settings
    # A model from elsewhere that gives a single score is most often a cross-encoder.
    is_needed = labelling.takes_pairs or labelling.kind == "regression"
    taken = {plain(name) for name in settings.columns.values()}
    texts = {plain(name) for name, value in record.items() if isinstance(value, str)} - taken
    if len(texts) < 2 or any(texts >= set(pair) for pair in PAIRS):
        return settings
    twins = [
        (match[0], match[1] + match[2] + chr(ord(match[3]) + 1))
        for match in filter(None, map(FIRST_OF_TWO.fullmatch, sorted(texts)))
    ]
    for first, second in [*twins, *product(QUERIES, PASSAGES + (ANSWERS if is_needed else ()))]:
        if texts >= {first, second}:
            return settings.model_copy(
                update={"columns": settings.columns | {"text": first, "text_pair": second}}
            )
    return settings


def text_of(fields: Fields) -> Text:
    dense = [_number(value, name) for name, value in fields.several.get("dense", {}).items()]
    if "dense" in fields.names:
        dense = [
            _number(value, fields.name("dense")) for value in items_of(fields["dense"], fields.name("dense"))
        ]
    if "text" not in fields.names and "tokens" not in fields.names:
        raise BadRecord(f"no text: {fields.found()}. Name its column in `data.columns.text`. {NO_HEADER}")
    pair = fields.text("text_pair") if "text_pair" in fields.names else None
    if "tokens" in fields.names and ("text" not in fields.names or _is_structure(fields["tokens"])):
        words = [_word(token, fields) for token in items_of(fields["tokens"], fields.name("tokens"))]
        return Text(" ".join(words), pair, words, dense)
    return Text(fields.text("text"), pair, dense=dense)


def label_of(fields: Fields) -> Label:
    if "label" in fields.several:
        shares = _shares(fields.several["label"])
        return [name for name in shares if shares[name]] if set(shares.values()) <= {0, 1} else shares
    value, name = fields["label"], fields.name("label")
    if isinstance(value, str) and _is_structure(value):
        value = items_of(value, name) if value.lstrip().startswith("[") else literal(value.strip()) or value
    if isinstance(value, dict):
        return _shares({label_name(key, name): share for key, share in value.items()})
    if isinstance(value, list):
        return [label_name(item, name) for item in value]
    if isinstance(value, set):
        return sorted(label_name(item, name) for item in value)
    return "" if value == "" else label_name(value, name)


def label_name(value: Any, column: str) -> str:
    """A label is text, however the file holds it."""
    if value is None or isinstance(value, list | dict) or value != value:
        raise BadRecord(f"`{column}` must be a label, but is {'NaN' if value != value else kind_of(value)}")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return unicodedata.normalize(
        "NFC", value.strip() if isinstance(value, str) else json.dumps(value, default=str)
    )


def items_of(value: Any, column: str) -> list[Any]:
    """A list, which a table holds as JSON, as Python or NumPy would print it, or as words."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = items if isinstance(items := literal(value), list) else value
    if not isinstance(value, list | str):
        raise BadRecord(f"`{column}` must be a list, but is {kind_of(value)}")
    if isinstance(value, list) and ... in value:
        raise BadRecord(
            f"`{column}` was saved with `...` in place of some items; save the table as Parquet or JSON"
        )
    return value.split() if isinstance(value, str) else value


def _is_structure(value: Any) -> bool:
    """A list, or a cell that holds a list or an object."""
    if isinstance(value, str):
        return bool(LIST_OR_OBJECT.fullmatch(value.strip()) or re.match(r"\s*\[\s*[\[({]", value))
    return isinstance(value, list)


def _are_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _word(token: Any, fields: Fields) -> str:
    match token:
        case {"text": word}:  # Prodigy's.
            token = word
        case {"start": int(start), "end": int(end)}:  # spaCy's.
            token = fields.text("text")[start:end]
    return messages.text(token, fields.name("tokens"))


def _shares(marks: dict[str, Any]) -> dict[str, float]:
    shares = {}
    for name, value in marks.items():
        mark = str(value or "").strip().lower()
        shares[name] = float(mark in YES) if mark in YES | NO else _number(value, name)
        if not 0 <= shares[name] <= 1:
            raise BadRecord(f"`{name}` is `{mark}`; a class is marked with 0 or 1, or a share between them")
    return shares


def _number(value: Any, column: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except TypeError, ValueError, OverflowError:
        pass
    raise BadRecord(f"`{column}` must hold finite numbers, with a point for decimals, but has {value!r:.40}")


def weights_of(fields: Fields) -> list[float | None]:
    roles = ("label_weight", "tag_weight")
    return [
        None if fields[role] in (None, "") else _number(fields[role], fields.name(role)) for role in roles
    ]
