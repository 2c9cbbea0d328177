"""The exports of labelling tools -> flat records. doccano's are flat already."""

from dataclasses import dataclass
from typing import Any

from ringwood.config.data import DataConfig
from ringwood.data.messages import BadRecord
from ringwood.data.names import SPANS

PRODIGY_KEYS = {"_input_hash", "_task_hash", "_view_id"}


@dataclass(frozen=True)
class Flat:
    value: Any
    left_out: str | None = None
    """Why the record is not to be learnt from."""
    oddity: str | None = None


def flattened(value: Any, settings: DataConfig, *, tagging: bool) -> Flat:
    match value:
        case [str(text), dict(annotations)]:  # spaCy's training pairs.
            return Flat({"text": text} | annotations)
        case {"data": dict(data), "annotations": list(annotations)}:
            return _label_studio(data, annotations, tagging)
        case {"annotation_id": _, "annotator": _}:
            return Flat(_label_studio_min(value, tagging))
        case {"answer": "accept" | "reject" | "ignore"} if "answer" not in settings.columns.values():
            return _prodigy(value, tagging)
    return Flat(value)


def _prodigy(record: dict[str, Any], tagging: bool) -> Flat:
    left_out = None if record["answer"] == "accept" else f"left out: their `answer` is `{record['answer']}`"
    if isinstance(record.get("accept"), list):  # The options that were ticked.
        record = {key: item for key, item in record.items() if key != "label"} | {"label": record["accept"]}
    if tagging and record.keys() & PRODIGY_KEYS and not record.keys() & {*SPANS, "tags"}:
        record = record | {"spans": []}
    return Flat(record, left_out)


def _label_studio(data: dict[str, Any], annotations: list[Any], tagging: bool) -> Flat:
    if not all(isinstance(each, dict) and isinstance(each.get("result"), list) for each in annotations):
        raise BadRecord("each of `annotations` must have a list as its `result`, as Label Studio writes it")
    if not (done := [each for each in annotations if not each.get("was_cancelled")]):
        return Flat(data, "left out: skipped, or not yet annotated")
    *others, last = (_results(each["result"]) for each in [a for a in done if a.get("ground_truth")] or done)
    spans, choices = last
    own = ({"spans": spans} if tagging else {}) | ({"label": choices} if choices or not tagging else {})
    differ = any(each != last for each in others)
    return Flat(
        data | own, oddity="with annotations that differ, of which the last is read" if differ else None
    )


def _results(results: list[Any]) -> tuple[list[Any], list[Any]]:
    """An annotation's spans, and its choices for the whole text."""
    spans, choices = [], []
    for result in results:
        match result:
            case {"value": {"start": _, "labels": _} as span}:
                spans.append(span)
            case {"value": {"start": _}} | {"type": "relation"}:
                pass  # More about a span.
            case {"value": {"choices": list(chosen)}}:
                choices += chosen
            case {"value": {"taxonomy": list(paths)}} if all(isinstance(path, list) for path in paths):
                choices += ["/".join(map(str, path)) for path in paths]
            case {"value": {"rating": number} | {"number": number}}:
                choices.append(number)
    return spans, choices


def _label_studio_min(record: dict[str, Any], tagging: bool) -> dict[str, Any]:
    """Its fields are named by the user, and one with no spans is left out."""
    found: dict[str, Any] = {"spans": []} if tagging else {}
    for name, value in record.items():
        match value:
            case {"choices": list(chosen)}:
                found[name] = chosen
            case [{"start": _, "labels": _}, *_] if tagging:
                found["spans"] += value
                found[name] = None if name == "label" else value
            case _:
                found.setdefault(name, value)
    return found
