"""The ways that people write a chat's messages -> one form, which is that of transformers' templates.

A message has `role` and `content`, which is text. An assistant's may also have `reasoning_content`,
`tool_calls` whose `arguments` are objects, and a `weight` of 0 if it is not to be trained.
"""

import json
import re
from contextlib import suppress
from itertools import groupby
from typing import Any

from ringwood.data.literals import literal

type Message = dict[str, Any]

CALL = "call"
"""The role of a message that is only a tool call, and so goes on with the assistant's turn before it."""
ROLES = {
    "system": "system", "developer": "system",
    "user": "user", "human": "user", "prompter": "user",
    "assistant": "assistant", "gpt": "assistant", "model": "assistant", "bot": "assistant",
    "ai": "assistant", "chatbot": "assistant", "reasoning": "assistant",
    "function_call": CALL, "tool_call": CALL, "function-call": CALL,
    "tool": "tool", "observation": "tool", "function": "tool", "ipython": "tool", "tool_response": "tool",
    "tool_result": "tool", "tool_results": "tool", "function_response": "tool", "function-response": "tool",
    "function_call_output": "tool",
}  # fmt: skip
CONTENT = ("content", "value", "text", "parts", "output", "refusal")
ARGUMENTS = ("arguments", "parameters", "params", "input", "args", "kwargs")
REASONING = ("reasoning_content", "reasoning", "thinking")
TEXT_PARTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal")
# How OpenAI, Axolotl, ms-swift, Tinker and torchtune mark a turn, with the value that means "train it".
WEIGHTS = {
    "weight": 1, "train": 1, "training": 1, "loss": 1, "loss_mask": 1, "loss_weight": 1, "loss_scale": 1,
    "trainable": 1, "mask": 0, "masked": 0,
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
    """A structure, which many data sets store as a string of JSON, and pandas as Python prints it."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        if isinstance(found := literal(value), list | dict):
            return found
        raise BadRecord(f"`{field}` is not valid JSON: {error}") from None


def messages(value: Any, field: str) -> list[Message]:
    value = from_cell(value, field)
    if isinstance(value, dict):
        return _messages(value, field, None)
    if not isinstance(value, list) or not value:
        found = "empty" if value == [] else kind_of(value)
        raise BadRecord(f"`{field}` must be a list of messages, but is {found}")
    turns: list[Message] = []
    for index, item in enumerate(value):
        turns[-1:] = _messages(item, f"{field}[{index}]", turns[-1] if turns else None)
    return turns


def from_cell(value: Any, field: str) -> Any:
    """The messages that a table's cell spells. Any other value, or other JSON, stays as it is."""
    if not (isinstance(value, str) and re.match(r"""\s*\[?\s*\{\s*["']""", value)):
        return value
    found = literal(value)
    if found is None and re.match(r"""\s*\[\s*\{\s*["'](role|from|content|value)["']\s*:""", value):
        json_value(value, field)  # It says why they cannot be read.
    is_chat = all(map(_is_message, found)) if isinstance(found, list) else _is_message(found)
    return found if is_chat else value


def _is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    speaker = str(value.get("role") or value.get("from") or value.get("type")).lower()
    has_content = not value.keys().isdisjoint([*CONTENT, "tool_calls", "function_call", "arguments"])
    return (speaker in ROLES and has_content) or value.keys() >= {"role", "content"}


def is_transcript(value: Any) -> bool:
    return isinstance(value, str) and bool(SPEAKER.match(value))


def transcript(value: str) -> list[Message]:
    """`Human:` and `Assistant:` turns, as in hh-rlhf. A speaker who goes on speaking has one turn."""
    parts = SPEAKER.split(value)[1:]
    turns = groupby(zip(parts[::2], parts[1::2], strict=True), key=lambda turn: turn[0])
    return [say(ROLES[who.lower()], "\n\n".join(words for _, words in run)) for who, run in turns]


def _messages(value: Any, field: str, before: Message | None) -> list[Message]:
    """The message `before`, which this one may go on with, and then whatever messages this one holds."""
    if not isinstance(value, dict):
        raise BadRecord(f"`{field}` must be a message, {{role, content}}, but is {kind_of(value)}")
    fields = {str(key).strip().lower(): item for key, item in value.items() if item is not None}
    speaker = _speaker(fields, field)
    weight = _weight(fields, field)
    if ROLES[speaker] == CALL:
        turns = [_call_message(fields, field)]
    elif speaker == "reasoning":
        thought = _plain(fields.get("content") or fields.get("summary", ""), field)
        turns = [say("assistant", "") | {"reasoning_content": thought}]
    else:
        turns = _with_content(ROLES[speaker], fields, field)
    if weight == 0 and turns[-1]["role"] == "assistant":
        turns[-1]["weight"] = 0
    if before and _goes_on(before, turns[0], is_call=ROLES[speaker] == CALL):
        calls = before.get("tool_calls", []) + turns[0].get("tool_calls", [])
        joined = before | turns[0] | {"content": before["content"] + turns[0]["content"]}
        return [joined | ({"tool_calls": calls} if calls else {})]
    return [before, *turns] if before else turns


def _speaker(fields: dict[str, Any], field: str) -> str:
    """The items of OpenAI's Responses API, and LangChain's messages, have a `type` in place of a role."""
    named = [fields.pop(key) for key in ("role", "from", "type") if key in fields]
    speaker = str(next(iter(named), "")).strip().lower()
    if speaker not in ROLES:
        found = f"the unknown role `{speaker}`" if speaker else "no `role`"
        raise BadRecord(f"`{field}` has {found}; use system, user, assistant or tool")
    return speaker


def _weight(fields: dict[str, Any], field: str) -> int:
    if any(fields.get(key) for key in ("train_detail", "training_detail")):
        raise BadRecord(f"`{field}` marks parts of its text to train; Ringwood trains whole turns")
    weight = 1
    for key in fields.keys() & WEIGHTS:
        mark = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}.get(str(fields[key]).lower())
        if mark is None:
            raise BadRecord(
                f"`{field}.{key}` is {fields[key]!r:.40}; a turn is trained or not, so give 1 or 0"
            )
        weight *= mark == WEIGHTS[key]
        del fields[key]
    return weight


def _goes_on(before: Message, message: Message, *, is_call: bool) -> bool:
    if not (before["role"] == message["role"] == "assistant"):
        return False
    is_only_thought = not (before["content"] or before.get("tool_calls") or "reasoning_content" in message)
    return is_only_thought or (is_call and before.get("weight") == message.get("weight"))


def _call_message(fields: dict[str, Any], field: str) -> Message:
    """As LLaMA-Factory and ms-swift write one: JSON, perhaps after the reasoning."""
    name = next((name for name in CONTENT if name in fields), None)
    given, message = fields[name] if name else fields, say("assistant", "")
    if isinstance(given, str):
        thought, given = split_reasoning(given)
        message["content"] = thought
    return message | {"tool_calls": tool_calls(given, f"{field}.{name}" if name else field)}


def _with_content(role: str, fields: dict[str, Any], field: str) -> list[Message]:
    """Anthropic's parts put a tool's results inside the user's message. Here they come before it."""
    given = [fields.pop(key, None) for key in ("tool_calls", "function_call")]
    calls = [call for each in given if each for call in tool_calls(each, f"{field}.tool_calls")]
    thoughts = [_plain(fields.pop(key), f"{field}.{key}") for key in REASONING if key in fields]
    name = next((name for name in CONTENT if fields.get(name)), None) or next(
        (name for name in CONTENT if name in fields), "content"
    )
    value, place = fields.pop(name, "" if calls or thoughts else None), f"{field}.{name}"
    texts, results = [], []
    for part in value if isinstance(value, list) and role != "tool" else [value]:
        kind = part.get("type") if isinstance(part, dict) else None
        if role == "tool":
            texts.append(_result(part, place))
        elif kind in ("tool_use", "tool_call", "function_call"):
            calls += tool_calls(part, place)
        elif kind == "tool_result":
            result = say("tool", _result(part.get("content", ""), place))
            results.append(result | ({"tool_call_id": part["tool_use_id"]} if "tool_use_id" in part else {}))
        elif kind in REASONING:
            thoughts.append(_plain(part.get(kind) or part.get("text", ""), place))
        else:
            texts.append(_plain(part, place))
    if (calls or any(thoughts)) and role != "assistant":
        raise BadRecord(f"`{field}` has tool calls or reasoning, which only an assistant's message may have")
    if "call_id" in fields:
        fields["tool_call_id"] = fields.pop("call_id")
    if fields:
        text(json.dumps(fields, ensure_ascii=False, default=str), field)
    own = {"reasoning_content": "\n\n".join(dict.fromkeys(filter(None, thoughts))), "tool_calls": calls}
    message = say(role, "".join(texts)) | fields | {key: item for key, item in own.items() if item}
    return results if results and not message["content"] else [*results, message]


def _plain(value: Any, field: str) -> str:
    """Text, or parts that hold only text."""
    if isinstance(value, list):
        return "".join(_plain(part, field) for part in value)
    if not isinstance(value, dict):
        return text(value, field)
    if not _is_text_part(value):
        raise BadRecord(f"`{field}` has a part that is not text; Ringwood trains on text alone")
    if not _weight(dict(value), field):
        raise BadRecord(f"`{field}` marks parts of its text to train; Ringwood trains whole turns")
    return text(value.get("text", value.get("refusal", value.get("content"))), field)


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and (part.get("type") in TEXT_PARTS or part.keys() == {"text"})


def _result(value: Any, field: str) -> str:
    """What a tool returned, which may be any JSON."""
    parts = value if isinstance(value, list) else []
    is_parts = any(isinstance(part, dict) and part.get("type") in (*TEXT_PARTS, "image") for part in parts)
    if value is None or isinstance(value, str) or is_parts:
        return _plain(value, field)
    return text(json.dumps(value, ensure_ascii=False, default=str), field)


def tool_calls(value: Any, field: str) -> list[dict[str, Any]]:
    value = json_value(value, field)
    return [
        _tool_call(json_value(call, field), field) for call in (value if isinstance(value, list) else [value])
    ]


def _tool_call(call: Any, field: str) -> dict[str, Any]:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise BadRecord(f"`{field}` has a tool call with no `name`; write it as {{name, arguments}}")
    if function.keys().isdisjoint(ARGUMENTS) and (
        others := function.keys() - {"name", "id", "call_id", "type"}
    ):
        raise BadRecord(f"`{field}` has a tool call with `{min(others)}`, but no `arguments`")
    given = (function.get(key) for key in ARGUMENTS)
    arguments: Any = next((each for each in given if each not in (None, "")), {})
    # OpenAI spells them as JSON. What is not JSON stays text: a rejected answer may be meant to be broken.
    with suppress(BadRecord):
        if isinstance(spelt := json_value(arguments, field), dict):
            arguments = spelt
    id = call.get("call_id") or call.get("id")
    found = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
    text(json.dumps(found, ensure_ascii=False, default=str), field)
    return ({"id": str(id)} if id else {}) | found


def split_reasoning(content: str) -> tuple[str, str]:
    """Text up to the end of its `<think>` block, whose opening tag may be missing, and the rest."""
    thought, tag, rest = content.partition("</think>")
    return (thought + tag, rest) if tag else ("", content)
