"""A run's folder -> its report."""

import json
from collections import Counter
from importlib.resources import files
from typing import Any

import jinja2

from ringwood.config import yaml_text
from ringwood.training.folder import RunFolder
from ringwood.training.identity import resolved
from ringwood.training.report import charts
from ringwood.training.report.health import concerns
from ringwood.training.samples import before_and_after, question, rewards

HEADLINE = (
    "reward",
    "accuracy",
    "frame_accuracy",
    "slot_f1",
    "macro_f1",
    "rmse",
    "loss",
    "perplexity",
    "kl",
    "ptx_loss",
)
CURVES = (
    *HEADLINE,
    "entropy",
    "answer_length",
    "cut_off",
    "equal_groups",
    "margin",
    "order_accuracy",
    "value_loss",
    "clip_fraction",
    "grad_norm",
    "lr",
)
ROWS = 12
MATRIX_LABELS = 20


def page(folder: RunFolder, name: str, steps: int) -> str:
    lines, config = folder.read("metrics.jsonl"), folder.config
    before, after = before_and_after(folder.read("samples.jsonl"))
    path = folder.path / "evaluation.json"
    tables = json.loads(path.read_bytes()) if path.exists() else {}
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return jinja2.Template(template, autoescape=True).render(
        name=name,
        config=config,
        step=lines[-1]["step"] if lines else 0,
        steps=steps,
        is_finished=folder.is_finished,
        headline=_headline(folder, lines),
        concerns=list(concerns(lines)),
        curves=_curves(lines),
        histogram=rewards(before + after) and charts.histogram(rewards(before), rewards(after)),
        samples=[(question(old), old, new) for old, new in zip(before[:ROWS], after, strict=False)],
        confusion=_most_confused(tables["confusion"]) if "confusion" in tables else None,
        weakest=sorted(
            (tables.get("labels", {}) | tables.get("slots", {})).items(), key=lambda row: row[1]["f1"]
        )[:ROWS],
        errors=folder.read("errors.jsonl")[:ROWS],
        settings=yaml_text.dump(_without_records(resolved(config))),
    )


def _headline(folder: RunFolder, lines: list[dict[str, Any]]) -> list[tuple[str, float | None, float]]:
    """A figure's name, its value at step 0, and its value now."""
    latest = {key: value for line in lines for key, value in line.items()} | (
        folder.last_metrics() if lines else {}
    )
    keys = [key for part in ("test/", "eval/") for name in HEADLINE if (key := part + name) in latest]
    keys = keys or [name for name in HEADLINE if name in latest]
    return [(key, lines[0].get(key), latest[key]) for key in keys[:6]]


def _curves(lines: list[dict[str, Any]]) -> dict[str, str]:
    parts = sorted(
        {key for line in lines for key in line if key.startswith("reward/") and key.count("/") == 1}
    )
    series = {
        name: [[(line["step"], line[key]) for line in lines if key in line] for key in (name, f"eval/{name}")]
        for name in [*CURVES, *(parts if len(parts) > 1 else [])]
    }
    return {name: charts.curve(*points) for name, points in series.items() if any(points)}


def _most_confused(confusion: dict[str, Any]) -> dict[str, Any]:
    """The matrix or, of a large one, the labels with the most errors."""
    labels = confusion["labels"]
    cells = confusion.get("cells") or [
        (i, j, count) for i, row in enumerate(confusion["counts"]) for j, count in enumerate(row)
    ]
    counts, sizes, errors = Counter[tuple[int, int]](), Counter[int](), Counter[int]()
    for true, found, count in cells:
        counts[true, found] = count
        sizes[true] += count
        if true != found:
            errors.update({true: count, found: count})
    kept = sorted(sorted(range(len(labels)), key=lambda i: -errors[i])[:MATRIX_LABELS])
    rows = [(labels[i], [(counts[i, j], counts[i, j] / max(sizes[i], 1)) for j in kept]) for i in kept]
    return {"rows": rows, "total": len(labels)}


def _without_records(value: Any) -> Any:
    """Records that were given in the config itself are counted, and not shown."""
    if not isinstance(value, dict):
        return value
    return {
        key: f"{len(item):,} records"
        if key in ("train", "eval", "test") and isinstance(item, list) and not isinstance(item[0], str)
        else _without_records(item)
        for key, item in value.items()
        if item is not None
    }
