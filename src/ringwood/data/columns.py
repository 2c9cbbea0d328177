"""The columns of a labelled record: which is which, and what their cells hold."""

import ast
import json
import math
import re
import unicodedata
from typing import Any

from ringwood.config.data import DataConfig
from ringwood.data import messages
from ringwood.data.messages import BadRecord, kind_of
from ringwood.data.names import PAIRS, USUAL
from ringwood.data.shapes import Fields
from ringwood.portable import Text

YES, NO = {"1", "1.0", "true", "yes", "x"}, {"0", "0.0", "false", "no", ""}
NO_HEADER = "If the file has no header, list its columns' names in `data.header`"
ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[-+]?[\d.][\d.eE+-]*+"""
NUMPY_LIST = re.compile(rf"\[\s*+(?:(?:{ITEM})\s*+)*+\]")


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
            _number(value, fields.name("dense")) for value in items_of(fields["dense"], fields.name("dense"))
        ]
    if "text" not in fields.names and "tokens" not in fields.names:
        raise BadRecord(f"no text: {fields.found()}. Name its column in `data.columns.text`. {NO_HEADER}")
    if "tokens" in fields.names and ("text" not in fields.names or isinstance(fields["tokens"], list)):
        words = [
            messages.text(word, fields.name("tokens"))
            for word in items_of(fields["tokens"], fields.name("tokens"))
        ]
        return Text(" ".join(words), words=words, dense=dense)
    return Text(
        fields.text("text"), fields.text("text_pair") if "text_pair" in fields.names else None, dense=dense
    )


def label_of(fields: Fields) -> str | list[str]:
    if "label" in fields.several:
        marks = {name: str(value or "").strip().lower() for name, value in fields.several["label"].items()}
        if odd := [name for name, mark in marks.items() if mark not in YES | NO]:
            raise BadRecord(f"`{odd[0]}` is `{marks[odd[0]]}`; each of several label columns holds 0 or 1")
        return [name for name, mark in marks.items() if mark in YES]
    value, name = fields["label"], fields.name("label")
    if isinstance(value, list) or (
        isinstance(value, str) and re.fullmatch(r"""\[(\s*|\s*['"\d].*)\]""", value.strip(), re.DOTALL)
    ):
        return [label_name(item, name) for item in items_of(value, name)]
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
    if isinstance(value, str) and re.fullmatch(r"\[.*\]", value.strip(), re.DOTALL):
        if NUMPY_LIST.fullmatch(literal := value.strip()):  # Python would join its strings into one.
            literal = f"[{','.join(re.findall(ITEM, literal))}]"
        try:
            value = ast.literal_eval(literal)
        except ValueError, SyntaxError, MemoryError, RecursionError:
            value = value.split()
    if not isinstance(value, list | str):
        raise BadRecord(f"`{column}` must be a list, but is {kind_of(value)}")
    if isinstance(value, list) and ... in value:
        raise BadRecord(
            f"`{column}` was saved with `...` in place of some items; save the table as Parquet or JSON"
        )
    return value.split() if isinstance(value, str) else value


def _number(value: Any, column: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except TypeError, ValueError:
        pass
    raise BadRecord(f"`{column}` must hold finite numbers, with a point for decimals, but has {value!r:.40}")


def weights_of(fields: Fields) -> list[float | None]:
    roles = ("label_weight", "tag_weight")
    return [
        None if fields[role] in (None, "") else _number(fields[role], fields.name(role)) for role in roles
    ]
