"""A record -> its right answers."""

import ast
import json
import math
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from ringwood.data.messages import BadRecord, kind_of
from ringwood.data.names import plain
from ringwood.rollout.maths import marks
from ringwood.rollout.maths.notation import NUMBER, Final, in_digits

# An earlier name is preferred to a later one. `reward_model` is verl's struct.
USUAL = ("answer", "gt_answer", "ground_truth", "final_answer", "expected_answer", "reward_model", "solution")


def gold_answers(record: dict[str, Any], column: str | None) -> list[Final]:
    """Any of them is right. Each is proven to earn 1 when it is boxed."""
    name, value = (column, _at(record, column)) if column else _usual(record, "")
    return [_final(text, name) for text in _texts(value, name)]


def _at(value: Any, path: str) -> Any:
    """A name may itself hold a dot, as in a flattened table."""
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    name, dot, rest = path.partition(".")
    return _at(_decoded(value.get(name)), rest) if dot else None


def _usual(struct: dict[str, Any], prefix: str) -> tuple[str, Any]:
    present = {
        plain(name): name for name, value in struct.items() if value is not None and str(value).strip()
    }
    if name := next((present[name] for name in USUAL if name in present), None):
        return prefix + name, struct[name]
    if name := next((name for name in struct if plain(name) in USUAL), None):
        return prefix + name, struct[name]
    names = ", ".join(f"`{prefix}{name}`" for name in struct)
    raise BadRecord(f"no field is known to hold it; set the reward's `column` to one of {names}")


def _decoded(value: Any) -> Any:
    """A table holds a struct or a list of texts as JSON, or as Python prints it. `[1, 2]` is an interval."""
    if isinstance(value, str) and re.match(r"""\s*[\[{]\s*["']""", value):
        for decode in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return decode(value.strip())
    return value


def _texts(value: Any, name: str) -> list[str]:
    match value := _decoded(value):
        case {"role": _, "content": content} | [*_, {"role": _, "content": content}]:
            return _texts(content, name)
        case dict() if value:
            name, value = _usual(value, f"{name}.")
            return _texts(value, name)
        case [_, *_]:
            return [text for each in value for text in _texts(each, name)]
        case float() if math.isfinite(value):
            return [_digits(value)]
        case str() | int():
            return [str(value)]
    raise BadRecord(f"`{name}` is {value if isinstance(value, float | list | dict) else kind_of(value)}")


def _digits(value: float) -> str:
    """Parquet's float32 1234.56 arrives as 1234.56005859375."""
    is_widened = len(repr(value)) > 14 and abs(value) < 2**24 and float(np.float32(value)) == value
    return f"{Decimal(str(np.float32(value)) if is_widened else repr(value)):f}"


def _final(text: str, name: str) -> Final:
    ending = marks.conclusion(text)
    box, rest = marks.boxed(ending), (marks.stated(ending) or ending).strip()
    final = Final.of(box or rest)
    if box is None and (final.is_sentence or ("\n" in rest and r"\begin" not in rest)):
        final = _from_prose(final, rest, name)
    is_whole = marks.boxed(rf"\boxed{{{final.latex}}}") == final.latex and r"\boxed" not in final.latex
    if not (is_whole and re.search(r"[^\s.,;:?!*_(){}\[\]\\-]", final.plain)):
        raise BadRecord(f"`{name}` is {text!r:.60}, which is empty or has an unmatched brace")
    return final


def _from_prose(whole: Final, text: str, name: str) -> Final:
    """A worked solution with no mark is read only if its last sentence leaves no doubt."""
    *earlier, sentence = re.split(r"(?<=[.!?])\s+|\n+", text)
    result = in_digits(sentence.rpartition("=")[2])
    values = re.findall(r"\$([^$ ](?:[^$]*[^$ ])?)\$(?!\d)", sentence) or re.findall(
        rf"(?<![\w.]){NUMBER.pattern}(?:/\d+|\\?%)?", result
    )
    if len(values) == 1:
        return Final.of(values[0])
    if not earlier and len(whole.plain.split()) <= 8:  # A phrase, such as `3 hours and 20 minutes`.
        return whole
    raise BadRecord(f"`{name}` marks no final answer with `####` or `\\boxed`, and ends {sentence[-60:]!r}")
