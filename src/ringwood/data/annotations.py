"""The exports of labelling tools -> flat records. doccano's are flat already."""

from dataclasses import dataclass
from typing import Any

from ringwood.config.data import DataConfig
from ringwood.data.literals import literal
from ringwood.data.messages import BadRecord
from ringwood.data.names import SPANS, USUAL, plain
from ringwood.data.saved_columns import columns_for
from ringwood.data.spans import labels_key

PRODIGY_KEYS = {"_input_hash", "_task_hash", "_view_id", "_session_id", "_annotator_id"}
SKIPPED = "left out: skipped, or not yet annotated"
NO_CHOICE = "left out: annotated with no label. If a text may have none, set classify.kind=multi"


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
            return _label_studio(data, annotations, settings, tagging)
        case {"annotation_id": _, "annotator": _}:
            return _label_studio_min(value, settings, tagging)
        case {"answer": "accept" | "reject" | "ignore"} if _is_prodigys(value, settings):
            return _prodigy(value, tagging)
    return Flat(value)


def inputs_of(value: Any, settings: DataConfig, *, tagging: bool) -> Any:
    """To predict, there is no need to know which of a task's controls is its label."""
    match value:
        case {"data": dict(data), "annotations": list()}:
            return data
    return flattened(value, settings, tagging=tagging).value


def _is_prodigys(record: dict[str, Any], settings: DataConfig) -> bool:
    """Other data have a column `answer` too."""
    has_sign = not record.keys().isdisjoint({*PRODIGY_KEYS, "spans", "accept"})
    return has_sign and "answer" not in settings.columns.values()


def _prodigy(record: dict[str, Any], tagging: bool) -> Flat:
    left_out = None if record["answer"] == "accept" else f"left out: their `answer` is `{record['answer']}`"
    if isinstance(record.get("accept"), list):  # The options that were ticked.
        record = {key: item for key, item in record.items() if key != "label"} | {"label": record["accept"]}
    if tagging and record.keys() & PRODIGY_KEYS and not record.keys() & {*SPANS, "tags"}:
        record = record | {"spans": []}
    return Flat(record, left_out)


def _label_studio(data: dict[str, Any], annotations: list[Any], settings: DataConfig, tagging: bool) -> Flat:
    if not all(isinstance(each, dict) and isinstance(each.get("result"), list) for each in annotations):
        raise BadRecord("each of `annotations` must have a list as its `result`, as Label Studio writes it")
    if not (done := [each for each in annotations if not each.get("was_cancelled")]):
        return Flat(data, SKIPPED)
    *others, last = (_results(each["result"]) for each in [a for a in done if a.get("ground_truth")] or done)
    spans, controls = last
    label = _label_field(controls, data, settings)
    is_empty = [] in label.values()
    if tagging and is_empty and "label" not in settings.columns:
        label = {}  # The task's own intent stands, if it has one.
    differ = any(each != last for each in others)
    return Flat(
        data | ({"tags": spans} if tagging else {}) | label,
        left_out=NO_CHOICE if is_empty and not tagging else None,
        oddity="with annotations that differ, of which the last is read" if differ else None,
    )


def _results(results: list[Any]) -> tuple[list[Any], dict[str, list[Any]]]:
    """An annotation's spans, and what each control says of the whole text."""
    spans: list[Any] = []
    controls: dict[str, list[Any]] = {}
    for result in results:
        match result:
            case {"value": dict(value)} if labels_key(value):
                spans.append(value)
            case {"value": {"start": _}}:
                pass  # More about a span.
            case {"value": value} if chosen := _chosen(value):
                name = plain(result.get("from_name") or result.get("type"))
                controls.setdefault(name, []).extend(chosen)
    return spans, controls


def _chosen(value: Any) -> list[Any] | None:
    """None if it is not what a control for the whole text writes."""
    match value:
        case {"choices": list(chosen)}:
            return chosen
        case {"taxonomy": list(paths)} if all(isinstance(path, list) for path in paths):
            return ["/".join(map(str, path)) for path in paths]
        case {"rating": number} | {"number": number}:
            return [number]
    return None


def _label_field(
    controls: dict[str, list[Any]], data: dict[str, Any], settings: DataConfig
) -> dict[str, Any]:
    """Each control asks its own question, so only one of them gives the label."""
    match columns_for([*controls, *data], settings).get("label"):
        case None if len(controls) > 1:
            raise BadRecord(
                f"the annotation has several controls: {', '.join(f'`{name}`' for name in controls)}. "
                "Name the one to learn in `data.columns.label`"
            )
        case None:
            return {"label": next(iter(controls.values()), [])}
        case str(name) if plain(name) in controls or plain(name) not in map(plain, data):
            return {name: controls.get(plain(name), [])}
    return {}  # The label was imported with the task.


def _label_studio_min(record: dict[str, Any], settings: DataConfig, tagging: bool) -> Flat:
    """JSON-MIN and CSV have a field for each control, which is absent or empty if nothing was marked."""
    named = columns_for(record, settings).get("label")
    labels = [plain(named)] if isinstance(named, str) else USUAL["label"]
    found: dict[str, Any] = {"tags": []} if tagging else {}
    for name, cell in record.items():
        match literal(cell) if isinstance(cell, str) and cell.startswith(("[", "{")) else cell:
            case [dict(first), *_] as spans if tagging and labels_key(first):
                found["tags"] += spans
                is_intent = plain(name) == "label" and name != settings.columns.get("tags")
                found.setdefault(name, None if is_intent else spans)
            case [value] | value if (chosen := _chosen(value)) is not None:
                found[name] = chosen
            case "" | None if plain(name) in labels:
                found[name] = []
            case _:
                found.setdefault(name, cell)
    if isinstance(named, str) and plain(named) not in map(plain, found):
        found[named] = []
    if record["annotator"] in (None, "") or record["annotation_id"] in (None, ""):
        return Flat(found, SKIPPED)
    given = [value for label in labels for name, value in found.items() if plain(name) == label]
    return Flat(found, NO_CHOICE if given[:1] == [[]] and not tagging else None)
