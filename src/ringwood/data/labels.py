"""What a column of labels holds: one class, several, each class's share, or a number."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ringwood.config.labelling import ClassifyConfig
from ringwood.data.columns import Label
from ringwood.data.labelled import Labelled
from ringwood.errors import InputError
from ringwood.spellings import spellings

# More distinct fractions than this are unlikely to be the names of classes.
MOST_NUMBERED_CLASSES = 10
# Shares that were rounded, such as 0.33 three times, still add up to 1.
ROUNDING = 0.025
BRACKETED = re.compile(r"\[[^\[\]]+\]")


@dataclass(frozen=True)
class Scheme:
    """How to read a record's label."""

    kind: str = "single"
    separator: str | None = None
    positions: Sequence[str] = ()
    """Where labels are multi-hot or soft lists: the class of each position."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The data's name for a class -> the model's."""
    bracketed: bool = False
    """A cell holds a list of names without quotes, as `[a, b]`."""

    def names(self, record: Labelled) -> list[str]:
        if self.bracketed and isinstance(record.label, str):
            return as_list(record.label[1:-1], ",") if BRACKETED.fullmatch(record.label) else [record.label]
        return as_list(record.label, self.separator)

    def shares(self, record: Labelled) -> dict[str, float]:
        """How much the record has of each class that it names."""
        if isinstance(record.label, dict):
            return {self.renamed.get(name, name): share for name, share in record.label.items()}
        items = self.names(record)
        if self.positions and (vector := _as_vector(items)):
            if len(vector) != len(self.positions):
                raise InputError(
                    f"{record.place}: the label has {len(vector)} numbers, for {len(self.positions)} classes."
                )
            return {name: share for name, share in zip(self.positions, vector, strict=True) if share}
        if len(set(items)) < len(items) and 0 in map(_as_number, items):
            raise InputError(
                f"{record.place}: the label repeats a number, so it is no list of classes. Multi-hot and "
                "soft labels have a number from 0 to 1 for each class, in every record."
            )
        return {self.renamed.get(name, name): 1.0 for name in items}

    def truth(self, record: Labelled) -> Any:
        """A record's label as a prediction would give it: a class, a list of classes, or a number."""
        shares = self.shares(record)
        if self.kind == "multi":
            return sorted(name for name, share in shares.items() if share >= 0.5)
        if not _is_distribution(shares.values()):
            problem = (
                "several labels, or shares that do not add up to 1; set `classify.kind` to `multi`"
                if any(shares.values())
                else "the label is empty; fill it in, or remove the record"
            )
            raise InputError(f"{record.place}: {problem}.")
        label = max(shares, key=shares.__getitem__)
        if self.kind != "regression":
            return label
        if len(shares) > 1:
            raise InputError(f"{record.place}: a regression predicts one number, and the label has several.")
        if label in ("true", "false") or not math.isfinite(_as_number(label)):
            raise InputError(f"{record.place}: `{label}` is not a number. Write decimals with a point.")
        return float(label)


def vector_size(records: Sequence[Labelled], separator: str | None) -> int:
    """The number of classes, if every label is a multi-hot or soft list, and otherwise 0."""
    sizes = {len(_as_vector(as_list(record.label, separator))) for record in records}
    return sizes.pop() if len(sizes) == 1 else 0


def kind_of_labels(records: Sequence[Labelled], settings: ClassifyConfig, positions: Sequence[str]) -> str:
    if settings.kind != "auto":
        return settings.kind
    if positions or any(isinstance(record.label, dict) for record in records):
        scheme = Scheme("multi", settings.separator, positions)
        shares = [scheme.shares(record).values() for record in records]
        is_multi_hot = positions and all(share == 1 for own in shares for share in own)
        return "single" if all(map(_is_distribution, shares)) and not is_multi_hot else "multi"
    places = {label: record.place for record in reversed(records) for label in as_list(record.label, None)}
    if settings.separator or any(
        isinstance(record.label, list) and len(record.label) > 1 for record in records
    ):
        if share := next((label for label in places if 0 < _as_number(label) < 1), None):
            raise InputError(
                f"{places[share]}: `{share}` looks like a share. Soft labels have a number from 0 to 1 for "
                "each class, in every record. If it names a class, set classify.kind=multi."
            )
        return "multi"
    if empty := next((record for record in records if record.label == []), None):
        raise InputError(
            f"{empty.place}: the list of labels is empty, and no record has two. Label the record or remove "
            "it or, if a text may have no label, set classify.kind=multi."
        )
    _refuse_doubtful(places)
    return "single"


def as_list(label: Label | None, separator: str | None) -> list[str]:
    if isinstance(label, str):
        label = label.split(separator) if separator else [label]
    return [name.strip() for name in label or () if name.strip()]


def are_bracketed(records: Sequence[Labelled]) -> bool:
    cells = [record.label for record in records if record.label and isinstance(record.label, str)]
    return bool(cells) and all(map(BRACKETED.fullmatch, cells))


def respelt(names: Mapping[str, str]) -> dict[str, str]:
    """The same, also from each name's other spellings."""
    return {other: own for name, own in names.items() for other in spellings(name)} | dict(names)


def in_order(labels: Iterable[str], known: Sequence[str]) -> list[str]:
    """A model that already has these classes keeps its own order. Numbers are sorted as numbers."""
    found = set(labels)
    if len(known) > 1 and found <= set(known) and not known[0].startswith("LABEL_"):
        return list(known)
    return sorted(found, key=lambda label: (int(label) if label.isdecimal() else math.inf, label))


def require_named(found: Iterable[str], names: Sequence[str], key: str) -> None:
    if names and (others := sorted(set(found) - set(names))):
        raise InputError(
            f"`{key}` has {len(names)} names, for the numbers 0 to {len(names) - 1}, and `data.train` "
            f"also has `{others[0]}`."
        )


def _refuse_doubtful(places: dict[str, str]) -> None:
    """Labels that could be single classes, and probably are not."""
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


def _as_number(label: str) -> float:
    try:
        return float({"true": "1", "false": "0"}.get(label, label))
    except ValueError:
        return math.nan


def _as_vector(items: list[str]) -> list[float]:
    numbers = list(map(_as_number, items)) if len(items) > 1 else []
    return numbers if all(0 <= number <= 1 for number in numbers) else []


def _is_distribution(shares: Iterable[float]) -> bool:
    return abs(sum(shares) - 1) <= ROUNDING


def _joined(labels: Iterable[str]) -> tuple[str, str] | None:
    """A label whose parts also occur elsewhere, and its separator."""
    labels = set(labels)
    for separator in ",;|+#/ ":
        parts = {label: as_list(label, separator) for label in sorted(labels)}
        counts = Counter(part for own in parts.values() for part in set(own))
        for label, own in parts.items():
            # Names often hold the weaker separators, so there each part must be a label by itself.
            is_shared = any(counts[p] > 1 for p in own) if separator in ",;|" else labels >= set(own)
            if len(own) > 1 and (is_shared or (separator == " " and _as_vector(own))):
                return label, separator
    return None
