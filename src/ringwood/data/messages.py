"""The ways that people write a chat's messages -> `{role, content}`."""

import json
import re
from itertools import groupby
from typing import Any

type Message = dict[str, Any]

ROLES = {
    "system": "system", "developer": "system",
    "user": "user", "human": "user",
    "assistant": "assistant", "gpt": "assistant", "model": "assistant", "bot": "assistant",
    "function_call": "assistant",
    "tool": "tool", "observation": "tool", "function": "tool",
}  # fmt: skip
SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")


class BadRecord(Exception):
    """What is wrong with a record. Whoever reads the file adds where it is."""


def say(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def kind_of(value: Any) -> str:
    kinds = {type(None): "null", str: "text", list: "a list", dict: "an object", bool: "true or false"}
    return kinds.get(type(value), "a number" if isinstance(value, int | float) else type(value).__name__)


def text(value: Any, field: str) -> str:
    if not isinstance(value, str):
        raise BadRecord(f"`{field}` must be text, but is {kind_of(value)}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise BadRecord(f"`{field}` holds half of a surrogate pair, such as a cut emoji; remove it") from None
    return value


def json_value(value: Any, field: str) -> Any:
    """A structure, which many data sets store as a string of JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise BadRecord(f"`{field}` is not valid JSON: {error}") from None


def messages(value: Any, field: str) -> list[Message]:
    if is_list_as_text(value):  # As a table holds it.
        value = json_value(value, field)
    if isinstance(value, dict):
        return [_message(value, field)]
    if not isinstance(value, list) or not value:
        found = "empty" if value == [] else kind_of(value)
        raise BadRecord(f"`{field}` must be a list of messages, but is {found}")
    return [_message(item, f"{field}[{index}]") for index, item in enumerate(value)]


def is_list_as_text(value: Any) -> bool:
    return isinstance(value, str) and bool(re.match(r'\s*\[\s*\{\s*"(role|from|content|value)"\s*:', value))


def is_transcript(value: Any) -> bool:
    return isinstance(value, str) and bool(SPEAKER.match(value))


def transcript(value: str) -> list[Message]:
    """`Human:` and `Assistant:` turns, as in hh-rlhf. A speaker who goes on speaking has one turn."""
    parts = SPEAKER.split(value)[1:]
    turns = groupby(zip(parts[::2], parts[1::2], strict=True), key=lambda turn: turn[0])
    return [say(ROLES[who.lower()], "\n\n".join(words for _, words in run)) for who, run in turns]


def _message(value: Any, field: str) -> Message:
    if not isinstance(value, dict):
        raise BadRecord(f"`{field}` must be a message, {{role, content}}, but is {kind_of(value)}")
    fields = {str(key).strip().lower(): item for key, item in value.items() if item is not None}
    speaker = str(fields.pop("role", None) or fields.pop("from", "")).strip().lower()
    if speaker not in ROLES:
        found = f"the unknown role `{speaker}`" if speaker else "no `role`"
        raise BadRecord(f"`{field}` has {found}; use system, user, assistant or tool")
    name = "value" if "value" in fields and "content" not in fields else "content"
    content = _content(fields.pop(name, "" if fields.get("tool_calls") else None), f"{field}.{name}")
    if speaker == "function_call":
        calls = json_value(content, f"{field}.{name}")
        calls = calls if isinstance(calls, list) else [calls]
        fields["tool_calls"], content = [{"type": "function", "function": call} for call in calls], ""
    if fields:
        text(json.dumps(fields, ensure_ascii=False, default=str), field)
    return say(ROLES[speaker], content) | fields


def _content(value: Any, field: str) -> str:
    if not isinstance(value, list):
        return text(value, field)
    if not all(isinstance(part, dict) and part.get("type") == "text" for part in value):
        raise BadRecord(f"`{field}` has a part that is not text; Ringwood trains on text alone")
    return "".join(text(part.get("text"), field) for part in value)
