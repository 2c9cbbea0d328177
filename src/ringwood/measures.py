"""How good predictions are. The definitions are scikit-learn's."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn import metrics

type Tags = Sequence[str | None]
PRECISION = 0.9


@dataclass(frozen=True)
class Measures:
    figures: dict[str, Any]
    """A figure is None where these labels leave it undefined."""
    tables: dict[str, Any] = field(default_factory=dict)


def quietly(measure: Any, *arguments: Any, **options: Any) -> Any:
    """scikit-learn warns of every class that a small set lacks."""
    with warnings.catch_warnings(action="ignore"):
        return measure(*arguments, **options)


def single_label(true: list[str], found: list[str], scores: list[dict[str, float]]) -> Measures:
    names = sorted({*true, *found})
    figures = {
        "accuracy": metrics.accuracy_score(true, found),
        "macro_f1": metrics.f1_score(true, found, average="macro", zero_division=0),
        "mcc": float(quietly(metrics.matthews_corrcoef, true, found)),
    }
    ranking, rankings = _rankings([[label] for label in true], scores)
    confusion = {
        "labels": names,
        "counts": quietly(metrics.confusion_matrix, true, found, labels=names).tolist(),
    }
    table = {
        name: row | rankings.get(name, {}) for name, row in _per_label(true, found, names, names).items()
    }
    return Measures(figures | ranking, {"labels": table, "confusion": confusion})


def multi_label(true: list[list[str]], found: list[list[str]], scores: list[dict[str, float]]) -> Measures:
    names = sorted({name for labels in (*true, *found) for name in labels})
    # Two blank columns, so that scikit-learn never takes the matrix for single labels.
    wanted, given = (
        np.array([[name in labels for name in [*names, None, None]] for labels in side])
        for side in (true, found)
    )
    columns = list(range(len(names))) or [0]
    figures = {"accuracy": metrics.accuracy_score(wanted, given)} | {
        f"{mean}_f1": metrics.f1_score(wanted, given, labels=columns, average=mean, zero_division=0)
        for mean in ("micro", "macro")
    }
    ranking, rankings = _rankings(true, scores)
    table = {
        name: row | rankings.get(name, {}) for name, row in _per_label(wanted, given, columns, names).items()
    }
    return Measures(figures | ranking, {"labels": table})


def regression(true: list[float], found: list[float]) -> Measures:
    has_spread = np.ptp(true) > 0 and np.ptp(found) > 0
    return Measures(
        {
            "rmse": metrics.root_mean_squared_error(true, found),
            "mae": metrics.mean_absolute_error(true, found),
            "r2": metrics.r2_score(true, found) if np.ptp(true) > 0 else None,
            "pearson": float(np.corrcoef(true, found)[0, 1]) if has_spread else None,
        }
    )


def tagging(true: Sequence[Tags], found: Sequence[Tags]) -> Measures:
    """A slot is right if its start, end and type all are."""
    wanted, given = (
        {(n, a, b): kind for n, tags in enumerate(side) for a, b, kind in slots(tags)}
        for side in (true, found)
    )
    places, names = list(wanted | given), sorted({*wanted.values(), *given.values()})
    kinds = [[side.get(place, "") for place in places] for side in (wanted, given)]
    words = [a == b for pair in zip(true, found, strict=True) for a, b in zip(*pair, strict=True)]
    figures = {"tag_accuracy": np.mean(words or [True]).item()} | dict.fromkeys(
        ["slot_precision", "slot_recall", "slot_f1"], 1.0
    )
    if not places:
        return Measures(figures)
    totals = metrics.precision_recall_fscore_support(*kinds, labels=names, average="micro", zero_division=0)
    figures |= dict(zip(["slot_precision", "slot_recall", "slot_f1"], totals, strict=False))
    return Measures(figures, {"slots": _per_label(kinds[0], kinds[1], names, names)})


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


def _per_label(true: Any, found: Any, labels: list[Any], names: list[str]) -> dict[str, dict[str, float]]:
    columns = metrics.precision_recall_fscore_support(
        true, found, labels=labels, average=None, zero_division=0
    )
    keys = ("precision", "recall", "f1", "count")
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return {name: dict(zip(keys, row, strict=True)) for name, row in zip(names, rows, strict=False)}


def _rankings(
    true: list[list[str]], scores: list[dict[str, float]]
) -> tuple[dict[str, float | None], dict[str, dict[str, float]]]:
    """One class against the rest: the means over classes, and each class's own."""
    each = {}
    for name in scores[0]:
        wanted, given = np.array([name in labels for labels in true]), np.array([row[name] for row in scores])
        if 0 < wanted.sum() < len(wanted):
            precision, recall, _ = metrics.precision_recall_curve(wanted, given)
            each[name] = {
                "roc_auc": float(metrics.roc_auc_score(wanted, given)),
                "recall_at_precision_90": float(recall[precision >= PRECISION].max()),
            }
    keys = ("roc_auc", "recall_at_precision_90")
    return {key: float(np.mean([row[key] for row in each.values()])) if each else None for key in keys}, each
