"""How good predictions are. The definitions are scikit-learn's."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Tags = Sequence[str | None]
type Scores = Mapping[str, NDArray[Any]]
"""For some or all of the labels: each text's score."""

PRECISION = 0.9
# A larger confusion matrix is nearly all zeros, and is given as a list of its other cells.
MOST_DENSE_LABELS = 300


@dataclass(frozen=True)
class Measures:
    figures: dict[str, Any]
    """A figure is None where these labels leave it undefined."""
    tables: dict[str, Any] = field(default_factory=dict)


class Matches:
    """For each label: how often it is true, how often it is predicted, and how often both."""

    def __init__(self, true: Iterable[tuple[Any, str]], found: Iterable[tuple[Any, str]]) -> None:
        """Each item is a place, and a label there."""
        wanted, given = set(true), set(found)
        self.true, self.found, self.right = (
            Counter(label for _, label in side) for side in (wanted, given, wanted & given)
        )

    def each(self) -> dict[str, dict[str, float]]:
        return {
            name: _f1(self.right[name], self.true[name], self.found[name]) | {"count": self.true[name]}
            for name in sorted({*self.true, *self.found})
        }

    def micro(self) -> dict[str, float]:
        return _f1(self.right.total(), self.true.total(), self.found.total())

    def mcc(self) -> float:
        """For one label in each place."""
        size = self.true.total()
        chance = sum(count * self.found[name] for name, count in self.true.items())
        true, found = (size**2 - sum(n**2 for n in side.values()) for side in (self.true, self.found))
        return (self.right.total() * size - chance) / (true * found) ** 0.5 if true and found else 0.0


def single_label(true: list[str], found: list[str], scores: Scores) -> Measures:
    matches = Matches(enumerate(true), enumerate(found))
    table = matches.each()
    figures = {
        "accuracy": matches.right.total() / len(true),
        "macro_f1": _mean(table.values(), "f1"),
        "mcc": matches.mcc(),
    }
    figures |= _add_rankings(table, [[label] for label in true], scores)
    return Measures(figures, {"labels": table, "confusion": _confusion(list(table), true, found)})


def multi_label(true: list[list[str]], found: list[list[str]], scores: Scores) -> Measures:
    matches = Matches(
        *([(row, name) for row, own in enumerate(side) for name in own] for side in (true, found))
    )
    table = matches.each()
    figures = {
        "accuracy": sum(set(a) == set(b) for a, b in zip(true, found, strict=True)) / len(true),
        "micro_f1": matches.micro()["f1"],
        "macro_f1": _mean(table.values(), "f1") or 0.0,
    }
    return Measures(figures | _add_rankings(table, true, scores), {"labels": table})


def regression(true: list[float], found: list[float]) -> Measures:
    errors, has_spread = np.subtract(true, found), np.ptp(true) > 0
    return Measures(
        {
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "mae": float(np.mean(np.abs(errors))),
            "r2": float(1 - np.mean(errors**2) / np.var(true)) if has_spread else None,
            "pearson": float(np.corrcoef(true, found)[0, 1]) if has_spread and np.ptp(found) > 0 else None,
        }
    )


def tagging(true: Sequence[Tags], found: Sequence[Tags]) -> Measures:
    """A slot is right if its start, end and type all are."""
    matches = Matches(
        *(
            [((n, a, b), kind) for n, tags in enumerate(side) for a, b, kind in slots(tags)]
            for side in (true, found)
        )
    )
    words = [a == b for pair in zip(true, found, strict=True) for a, b in zip(*pair, strict=True)]
    table = matches.each()
    figures = {f"slot_{name}": value if table else 1.0 for name, value in matches.micro().items()}
    return Measures(
        {"tag_accuracy": np.mean(words or [True]).item()} | figures, {"slots": table} if table else {}
    )


def slots(tags: Tags) -> Iterator[tuple[int, int, str]]:
    """Start, end and type, under BIO, BIOES or BILOU as conlleval reads them.

    A bare tag is a slot of one word.
    """
    start, kind, closed = 0, "", True
    for index, tag in enumerate([*tags, "O"]):
        tag = tag or "O"
        mark, name = (
            (tag[0], tag[2:]) if tag[0] in "BIESLU" and tag[1:2] in ("-", "_") else ("S", tag * (tag != "O"))
        )
        if closed or name != kind or mark in "BSU":
            if kind:
                yield start, index, kind
            start, kind = index, name
        closed = mark in "ESLU"


def _f1(right: int, true: int, found: int) -> dict[str, float]:
    return {
        "precision": right / max(found, 1),
        "recall": right / max(true, 1),
        "f1": 2 * right / max(true + found, 1),
    }


def _mean(rows: Collection[dict[str, float]], key: str) -> float | None:
    return float(np.mean([row[key] for row in rows])) if rows else None


def _confusion(names: list[str], true: list[str], found: list[str]) -> dict[str, Any]:
    index = {name: n for n, name in enumerate(names)}
    cells = Counter((index[a], index[b]) for a, b in zip(true, found, strict=True))
    if len(names) > MOST_DENSE_LABELS:
        return {"labels": names, "cells": [[*cell, count] for cell, count in sorted(cells.items())]}
    return {"labels": names, "counts": [[cells[a, b] for b in index.values()] for a in index.values()]}


def _add_rankings(
    table: dict[str, dict[str, float]], true: list[list[str]], scores: Scores
) -> dict[str, float | None]:
    """One class against the rest. Each class's figures go into the table, and their means are returned."""
    rows: dict[str, list[int]] = {name: [] for name in table}
    for row, labels in enumerate(true):
        for name in labels:
            rows[name].append(row)
    ranked = [name for name in scores if 0 < len(rows.get(name, ())) < len(true)]
    for name in ranked:
        table[name] |= _ranking(
            np.sort(scores[name][rows[name]]), np.sort(np.delete(scores[name], rows[name]))
        )
    return {
        key: _mean([table[name] for name in ranked], key) for key in ("roc_auc", "recall_at_precision_90")
    }


def _ranking(positives: NDArray[Any], negatives: NDArray[Any]) -> dict[str, float]:
    """Both are sorted. Each positive's score is tried as the threshold."""
    below, not_above = (np.searchsorted(negatives, positives, side) for side in ("left", "right"))
    right = len(positives) - np.searchsorted(positives, positives)
    is_precise = right / (right + len(negatives) - below) >= PRECISION
    return {
        "roc_auc": float(np.mean(below + not_above)) / (2 * len(negatives)),
        "recall_at_precision_90": int(right[is_precise].max(initial=0)) / len(positives),
    }
