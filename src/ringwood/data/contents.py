"""What a chat says, piece by piece, so that the rendered text can be searched for each."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ringwood.data.messages import Message, split_reasoning
from ringwood.data.shapes import Chat

type Content = tuple[str, str]
"""What a piece is, in the words of a report, and its text."""

KINDS = {"system": "system message", "user": "user's message", "assistant": "answer", "tool": "tool result"}
MARKER = re.compile(r"zq\d+qz", re.IGNORECASE)
# Arguments as Python prints them, or as JSON within JSON. A model would learn calls that nothing can parse.
GARBLED_ARGUMENTS = re.compile(r"""\{'zq\d+qz':|\\"zq\d+qz\\\"""")


def of_message(message: Message) -> Iterator[Content]:
    yield KINDS[message["role"]], message["content"]
    for call in message.get("tool_calls", ()):
        yield from (("tool call", text) for text in _leaves(list(call["function"].values())))


def said(message: Message) -> list[Any]:
    """All that a model could see of a message."""
    return [message["role"], message.get("reasoning_content"), *of_message(message)]


def in_history(message: Message) -> Iterator[Content]:
    """A template is right to drop an earlier turn's reasoning, or text beside a call that was trained."""
    if message["role"] != "assistant":
        return of_message(message)
    is_trained_call = "tool_calls" in message and message.get("weight") != 0
    return of_message(
        message | {"content": "" if is_trained_call else split_reasoning(message["content"])[1]}
    )


def of_tools(tools: list[Any] | None) -> Iterator[Content]:
    """Templates write a schema in notations of their own, so only names and descriptions are looked for."""
    for function in map(function_of, tools or ()):
        schema = function.get("parameters")
        properties = schema.get("properties") if isinstance(schema, dict) else None
        named = [function.get("name"), function.get("description"), *(properties or ())]
        yield from (("tool schema", text) for text in named if isinstance(text, str))


def function_of(tool: dict[str, Any]) -> dict[str, Any]:
    return tool["function"] if isinstance(tool.get("function"), dict) else tool


def missing(contents: Iterable[Content], rendered: str) -> Iterator[str]:
    """The kinds of content that are not all there. A template may change white space, and quote as JSON."""
    bare = None
    for kind, text in contents:
        if text.strip() not in rendered:
            bare = bare or _letters(rendered)
            spellings = (text, json.dumps(text.strip(), ensure_ascii=False), json.dumps(text.strip()))
            if not any(_letters(each) in bare for each in spellings):
                yield kind


class Marked:
    """A chat of the same form, with a unique marker for each piece.

    A short or repeated text may be found in the rendered chat by chance, and a marker cannot be.
    """

    def __init__(self, chat: Chat) -> None:
        self.count = 0
        self.ids: dict[str, str] = {}
        self.kinds: dict[str, str] = {}
        """The markers that must be shown, and what each stands for."""
        tools = chat.tools and [self._tool(tool) for tool in chat.tools]
        self.chat = replace(
            chat, messages=list(map(self._message, chat.messages)), tools=tools, text=None, prefill=""
        )

    def lost(self, messages: list[Message], rendered: str) -> list[str]:
        """What the text lacks of the tools and of these messages, which may have been rewritten."""
        if GARBLED_ARGUMENTS.search(rendered):
            return ["tool call"]
        wanted, shown = (
            MARKER.findall(str([messages, self.chat.tools])),
            set(MARKER.findall(rendered.lower())),
        )
        return [self.kinds[marker] for marker in wanted if marker in self.kinds and marker not in shown]

    def _marker(self, kind: str | None) -> str:
        self.count += 1
        marker = f"zq{self.count}qz"
        if kind:
            self.kinds[marker] = kind
        return marker

    def _message(self, message: Message) -> Message:
        """Reasoning, and text beside a call, need be shown only in their own turn, which sees to that."""
        calls = message.get("tool_calls")
        marked: Message = {key: message[key] for key in ("role", "weight") if key in message}
        marked["content"] = message["content"] and self._marker(None if calls else KINDS[message["role"]])
        marked |= {key: self._marker(None) for key in ("reasoning_content", "name") if key in message}
        if "tool_call_id" in message:
            marked["tool_call_id"] = self._id(message["tool_call_id"])
        return marked | ({"tool_calls": list(map(self._call, calls))} if calls else {})

    def _call(self, call: dict[str, Any]) -> dict[str, Any]:
        arguments: Any = {self._marker("tool call"): self._marker("tool call")}
        if not isinstance(call["function"]["arguments"], dict):
            arguments = json.dumps(arguments)
        function = {"name": self._marker("tool call"), "arguments": arguments}
        return call | {"function": function} | ({"id": self._id(call["id"])} if "id" in call else {})

    def _tool(self, tool: dict[str, Any]) -> dict[str, Any]:
        function = function_of(tool) | {"name": self._marker("tool schema")}
        return function if function_of(tool) is tool else tool | {"function": function}

    def _id(self, id: Any) -> str:
        """Of the same length, which Mistral's templates check."""
        return self.ids.setdefault(str(id), str(len(self.ids)).zfill(len(str(id))))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _leaves([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif isinstance(value, str) or type(value) is int:
        yield str(value)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)
