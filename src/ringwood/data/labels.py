"""What a column of labels holds: one class, several, or a number."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ringwood.config.labelling import ClassifyConfig
from ringwood.data.labelled import Labelled
from ringwood.errors import InputError

# More distinct fractions than this are unlikely to be the names of classes.
MOST_NUMBERED_CLASSES = 10


def kind_of_labels(records: Sequence[Labelled], settings: ClassifyConfig) -> str:
    if settings.kind != "auto":
        return settings.kind
    if settings.separator or any(
        isinstance(record.label, list) and len(record.label) != 1 for record in records
    ):
        return "multi"
    places = {label: record.place for record in reversed(records) for label in as_list(record.label, None)}
    numbers = list(map(_as_number, places))
    if (
        len(places) > MOST_NUMBERED_CLASSES
        and all(map(math.isfinite, numbers))
        and any(n % 1 for n in numbers)
    ):
        raise InputError(
            f"`data.train`: the labels are {len(places):,} different numbers. Set `classify.kind` to "
            "`regression` to predict a number, or to `single` if they name classes."
        )
    if joined := _joined(places):
        label, separator = joined
        raise InputError(
            f"{places[label]}: `{label}` looks like several labels joined by `{separator}`. If it is, set "
            f"classify.separator='\"{separator}\"'. If it is one label, set classify.kind=single."
        )
    return "single"


def truth(record: Labelled, kind: str, separator: str | None) -> Any:
    """A record's label as a prediction would give it: a class, a list of classes, or a number."""
    labels = as_list(record.label, separator)
    if kind == "multi":
        return sorted(set(labels))
    if len(labels) != 1:
        advice = "set `classify.kind` to `multi`" if labels else "fill it in, or remove the record"
        raise InputError(f"{record.place}: {'several labels' if labels else 'the label is empty'}; {advice}.")
    if kind == "regression" and not math.isfinite(_as_number(labels[0])):
        raise InputError(f"{record.place}: `{labels[0]}` is not a number. Write decimals with a point.")
    return float(labels[0]) if kind == "regression" else labels[0]


def as_list(label: str | list[str] | None, separator: str | None) -> list[str]:
    labels = (
        label if isinstance(label, list) else (label or "").split(separator) if separator else [label or ""]
    )
    return [name.strip() for name in labels if name.strip()]


def in_order(labels: Iterable[str], known: Sequence[str]) -> list[str]:
    """A model that already has these classes keeps its own order. Numbers are sorted as numbers."""
    found = set(labels)
    if len(known) > 1 and found <= set(known) and not known[0].startswith("LABEL_"):
        return list(known)
    return sorted(found, key=lambda label: (int(label) if label.isdecimal() else math.inf, label))


def _as_number(label: str) -> float:
    try:
        return float(label)
    except ValueError:
        return math.nan


def _joined(labels: Iterable[str]) -> tuple[str, str] | None:
    """A label whose parts also occur elsewhere, and its separator."""
    labels = set(labels)
    for separator in ",;|+#/ ":
        parts = {label: as_list(label, separator) for label in sorted(labels)}
        counts = Counter(part for own in parts.values() for part in set(own))
        for label, own in parts.items():
            # Names often hold the weaker separators, so there each part must be a label by itself.
            is_shared = any(counts[p] > 1 for p in own) if separator in ",;|" else labels >= set(own)
            if len(own) > 1 and is_shared:
                return label, separator
    return None
