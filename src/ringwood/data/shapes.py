"""Records -> chats. A record's shape is recognised from its fields."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ringwood.config.data import DataConfig
from ringwood.data import messages as read
from ringwood.data.messages import BadRecord, Message, say
from ringwood.data.names import plain
from ringwood.data.saved_columns import columns_for

CHAT_FIELDS = ("messages", "conversations", "conversation")
SFT_SHAPES = "{messages}, {conversations}, {prompt, completion} or {instruction, output}"
PAIR_SHAPES = "{chosen, rejected}, with the prompt inside them or in `prompt`, `instruction` or `context`"
PROMPT_SHAPES = "{prompt}, {question}, {instruction} or {messages}"
MEDIA = ("images", "image", "videos", "video", "audios", "audio")


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    tools: list[Any] | None = None
    given: int = 0
    """How many of the first messages are context only, even if the assistant wrote them."""
    text: str | None = None
    """The prompt, where the record gave it as text and not as messages."""
    continues: bool = False
    """The record is a bare `prompt` string, which a model without a chat template should simply continue."""
    template_kwargs: dict[str, Any] = field(default_factory=dict)
    prefill: str = ""
    """The start of the answer, which a prompt gives for the model to go on from."""

    @property
    def as_given(self) -> str | list[Message]:
        if self.prefill:
            return [*self.messages, say("assistant", self.prefill)]
        return self.messages if self.text is None else self.text

    def followed_by(self, answer: list[Message]) -> Chat:
        first = answer[0] | {"content": self.prefill + answer[0]["content"]}
        return replace(self, messages=[*self.messages, first, *answer[1:]], prefill="")


class Fields:
    """A record's values by role: under the names in `data.columns`, else the usual ones in any case."""

    def __init__(self, record: Any, settings: DataConfig) -> None:
        if isinstance(record, list):
            record = {settings.columns.get("messages", "messages"): record}
        if not isinstance(record, dict):
            raise BadRecord(
                f"a record must be a JSON object or a list of messages, not {read.kind_of(record)}"
            )
        self.record = record
        self.settings = settings
        self.names = {plain(name): name for name in record}
        columns = columns_for(record, settings)
        self.mapped = set(columns)
        chosen = {role: self._column(name, role) for role, name in columns.items() if isinstance(name, str)}
        self.several: dict[str, dict[str, Any]] = {
            role: {name: record[self._column(name, role)] for name in names}
            for role, names in columns.items()
            if isinstance(names, list)
        }
        """The values of a role that is spread over several columns."""
        self.names = {role: name for role, name in self.names.items() if name not in chosen.values()}
        self.names.update(chosen.items())

    def _column(self, name: str, role: str) -> Any:
        if name not in self.record and plain(name) not in self.names:
            raise BadRecord(f"no field `{name}`, which `columns.{role}` names; {self.found()}")
        return name if name in self.record else self.names[plain(name)]

    def __getitem__(self, role: str) -> Any:
        value = self.record[self.names[role]] if role in self.names else None
        is_chat = role in ("prompt", "completion", "chosen", "rejected", "context")
        return read.from_cell(value, self.name(role)) if is_chat else value

    def first(self, *roles: str) -> str | None:
        """The first of these roles that has a value, taking one that the user mapped before any other."""
        present = [role for role in roles if self[role] is not None]
        return min(present, key=lambda role: role not in self.mapped, default=None)

    def name(self, role: str) -> str:
        return str(self.names.get(role, role))

    def text(self, role: str) -> str:
        if role not in self.names:
            raise BadRecord(f"`{role}` is missing; {self.found()}. Map another name with `columns.{role}`")
        return str(value) if type(value := self[role]) is int else read.text(value, self.name(role))

    def messages(self, role: str) -> list[Message]:
        return read.messages(self[role], self.name(role))

    def found(self) -> str:
        names = [f"`{name}`" + " (null)" * (value is None) for name, value in self.record.items()]
        return f"the record has {', '.join(names[:12]) or 'no fields'}"

    def unknown_shape(self, shapes: str) -> BadRecord:
        return BadRecord(f"expected {shapes}, but {self.found()}. Map other names with `columns`")


def sft(fields: Fields) -> Chat:
    match fields.first(*CHAT_FIELDS, "completion", "output"):
        case None:
            raise fields.unknown_shape(SFT_SHAPES)
        case "completion" | "output" as role:
            chat = _prompt(fields, SFT_SHAPES, prefer="prompt" if role == "completion" else "instruction")
            chat = chat.followed_by(_answer(fields, role))
        case role:
            turns = [*_history(fields), *fields.messages(role)]
            if turns[-1]["role"] != "assistant" and (answer := fields.first("completion", "output")):
                turns += _answer(fields, answer)
            chat = _complete(Chat(turns), fields)
    chat = _with_reasoning(chat, fields)
    if not answer_turns(chat, weighted=False):
        raise BadRecord("the chat has no assistant's answer to train on")
    return chat


def _with_reasoning(chat: Chat, fields: Fields) -> Chat:
    """Where the record has the last answer's reasoning in a field of its own."""
    *earlier, last = chat.messages
    role = next((role for role in read.REASONING if fields[role] and isinstance(fields[role], str)), None)
    if not role or last["role"] != "assistant" or "reasoning_content" in last:
        return chat
    if fields.text(role).strip() in last["content"] or "</think>" in last["content"]:
        return chat
    return replace(chat, messages=[*earlier, last | {"reasoning_content": fields.text(role)}])


def is_marked_bad(fields: Fields) -> bool:
    """Whether it is a record for KTO, with an answer not to imitate. To a yes-or-no question, it is none."""
    if str(fields[fields.first("label", "kto_tag") or "label"]).strip().lower() != "false":
        return False
    return not re.match(r"\W*(no|false)\b", sft(fields).messages[-1]["content"], re.IGNORECASE)


def is_chat(record: Any, settings: DataConfig) -> bool:
    """Whether the record is in an SFT shape, and not a document."""
    try:
        return Fields(record, settings).first(*CHAT_FIELDS, "completion", "output", "text") not in (
            None,
            "text",
        )
    except BadRecord:
        return False


def ranking(fields: Fields) -> list[Chat]:
    """The same prompt with each of its answers, best first."""
    if fields["preferred_output"] and isinstance(fields["input"], dict):  # As OpenAI takes them.
        sides = {"chosen": fields["preferred_output"], "rejected": fields["non_preferred_output"]}
        return ranking(Fields(fields["input"] | sides, fields.settings))
    if fields.first("chosen", "rejected"):
        chats = [_side(fields, "chosen"), _side(fields, "rejected")]
    elif isinstance(answers := fields["output"], list) and len(answers) > 1:
        asked = _prompt(fields, PAIR_SHAPES, prefer="instruction")
        chats = [asked.followed_by([say("assistant", read.text(a, fields.name("output")))]) for a in answers]
    else:
        raise fields.unknown_shape(PAIR_SHAPES)
    if any(chat.messages[-1]["role"] != "assistant" for chat in chats):
        raise BadRecord("`chosen` and `rejected` must each end with the assistant's answer")
    if not all(any(turn["role"] == "user" for turn in chat.messages) for chat in chats):
        raise BadRecord("the chat has no user's message before its answers")
    return chats


def margin(fields: Fields) -> float:
    with suppress(TypeError, ValueError):
        if math.isfinite(number := float(fields["margin"] or 0)):
            return number
    raise BadRecord(f"`{fields.name('margin')}` must be a number, but is {fields['margin']!r:.40}")


def verdict(fields: Fields) -> tuple[Chat, bool]:
    """A chat with only its completion or its last answer to train, and whether that is good."""
    role = fields.first("label", "kto_tag")
    if role is None:
        raise fields.unknown_shape("{prompt, completion, label} or {messages, label}")
    if (mark := str(fields[role]).strip().lower().removesuffix(".0")) not in ("true", "false", "1", "0"):
        raise BadRecord(f"`{fields.name(role)}` must be true or false, but is {fields[role]!r:.40}")
    chat = sft(fields)
    answer_length = len(fields["completion"]) if isinstance(fields["completion"], list) else 1
    first = min(answer_turns(chat, weighted=False)[-1], len(chat.messages) - answer_length)
    return replace(chat, given=max(first, chat.given)), mark in ("true", "1")


def prompt(fields: Fields) -> Chat:
    """A prompt record, or an SFT or pair record less its last answer."""
    if _is_whole_chat(fields, "chosen"):
        chat = _side(fields, "chosen")
    else:
        prefer = "instruction" if fields["output"] is not None else "prompt"
        chat = _prompt(fields, PROMPT_SHAPES, prefer)
    asked = _unanswered(chat)
    if not any(turn["role"] == "user" for turn in asked.messages):
        raise BadRecord("the chat has no user's message to answer")
    is_begun = isinstance(fields["prompt"], list) and fields.messages("prompt")[-1]["role"] == "assistant"
    return replace(asked, prefill=fields.messages("prompt")[-1]["content"]) if is_begun else asked


def _unanswered(chat: Chat) -> Chat:
    turns = list(chat.messages)
    while turns and turns[-1]["role"] == "assistant":
        turns.pop()
    return replace(chat, messages=turns, given=min(chat.given, len(turns)))


def answer_turns(chat: Chat, *, weighted: bool = True) -> list[int]:
    """The turns to train. An assistant's greeting before anyone has asked is context."""
    roles = [message["role"] for message in chat.messages]
    asked = roles.index("user") if "user" in roles else len(roles)
    turns = [index for index in range(max(chat.given, asked), len(roles)) if roles[index] == "assistant"]
    return [index for index in turns if not weighted or chat.messages[index].get("weight") != 0]


def with_settings(chat: Chat, settings: DataConfig) -> Chat:
    """The chat with `data.system` and `data.template_kwargs`, where it has none of its own."""
    if settings.system and chat.messages[0]["role"] != "system":
        chat = _with_system(chat, settings.system)
    if settings.template_kwargs:
        chat = replace(chat, template_kwargs=settings.template_kwargs | chat.template_kwargs)
    return chat


def _with_system(chat: Chat, system: str) -> Chat:
    first, *others = chat.messages
    if first["role"] != "system":
        return replace(chat, messages=[say("system", system), first, *others], given=chat.given + 1)
    if system.strip() in first["content"]:
        return chat
    return replace(chat, messages=[first | {"content": f"{system}\n\n{first['content']}".strip()}, *others])


def _prompt(fields: Fields, shapes: str, prefer: str) -> Chat:
    role = fields.first(prefer, *CHAT_FIELDS, "prompt", "instruction", "question", "context", "input")
    if role is None:
        raise fields.unknown_shape(shapes)
    if role in CHAT_FIELDS or isinstance(fields[role], list | dict):
        turns = fields.messages(role)
        return _complete(Chat(turns, given=len(turns)), fields)
    words = fields.text(role)
    if read.is_transcript(words) and words.rstrip().endswith("Assistant:"):
        turns = read.transcript(words)[:-1]
        return _complete(Chat(turns, given=len(turns)), fields)
    words = _with_material(words, role, fields)
    history = _history(fields)
    chat = Chat([*history, say("user", words)])
    return _complete(chat if history else replace(chat, text=words, continues=role == "prompt"), fields)


def _with_material(words: str, role: str, fields: Fields) -> str:
    """An instruction or a question with what it is about. A `prompt` is whole as it is."""
    if role == "input" or not (role in ("instruction", "question") or "input" in fields.mapped):
        return words
    # Dolly as published calls Alpaca's `input` its `context`.
    given = [name for name in ("input", "context") if name != role and fields[name] not in (None, "")]
    texts = {name: fields.text(name) for name in given if role != "question" or isinstance(fields[name], str)}
    passage = texts.pop("context", "") if role == "question" else ""
    return "\n\n".join(filter(None, [passage, words, *dict.fromkeys(texts.values())]))


def _history(fields: Fields) -> list[Message]:
    name, pairs = fields.name("history"), read.json_value(fields["history"] or [], fields.name("history"))
    if not (
        isinstance(pairs, list) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs)
    ):
        raise BadRecord(f"`{name}` must be a list of [question, answer]")
    roles = ("user", "assistant")
    return [say(roles[turn], read.text(pair[turn], name)) for pair in pairs for turn in (0, 1)]


def _complete(chat: Chat, fields: Fields) -> Chat:
    """Add the record's system message, tools and variables for the template."""
    if role := fields.first("system", "system_prompt"):
        chat = _with_system(chat, fields.text(role)) if fields[role] else chat
    _refuse_media(chat, fields)
    chat = replace(chat, tools=_tools(fields) or None, template_kwargs=_template_kwargs(fields))
    return with_settings(chat, fields.settings)


def _tools(fields: Fields) -> list[Any]:
    if not (role := next((role for role in ("tools", "functions") if fields[role]), None)):
        return []
    name, tools = fields.name(role), read.json_value(fields[role], fields.name(role))
    if isinstance(tools, list):
        tools = [read.json_value(tool, name) for tool in tools]
    if not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise BadRecord(f"`{name}` must be a list of JSON schemas")
    read.text(json.dumps(tools, ensure_ascii=False, default=str), name)
    # Anthropic has a name of its own for the parameters.
    return [{"parameters" if key == "input_schema" else key: tool[key] for key in tool} for tool in tools]


def _template_kwargs(fields: Fields) -> dict[str, Any]:
    name = fields.name("chat_template_kwargs")
    given = read.json_value(fields["chat_template_kwargs"] or {}, name)
    if not isinstance(given, dict):
        raise BadRecord(f"`{name}` must be an object, such as {{enable_thinking: false}}")
    # As a field of its own, ms-swift and others have only this one.
    if isinstance(thinks := fields["enable_thinking"], bool):
        given = {"enable_thinking": thinks} | given
    return {str(key): value for key, value in given.items() if value is not None}


def _refuse_media(chat: Chat, fields: Fields) -> None:
    if (role := next((role for role in MEDIA if fields[role]), None)) and any(
        re.search("<(image|video|audio)>", turn["content"]) for turn in chat.messages
    ):
        raise BadRecord(f"its text refers to `{fields.name(role)}`; Ringwood trains on text alone")


def _answer(fields: Fields, role: str) -> list[Message]:
    if isinstance(fields[role], list | dict):
        return fields.messages(role)
    return [say("assistant", fields.text(role))]


def _is_whole_chat(fields: Fields, role: str) -> bool:
    value = fields[role]
    if isinstance(value, list):
        return fields.messages(role)[0]["role"] in ("system", "user")
    return read.is_transcript(value) and value.lstrip().startswith("Human:") and "\n\nAssistant:" in value


def _side(fields: Fields, role: str) -> Chat:
    if not _is_whole_chat(fields, role):
        asked = _prompt(fields, PAIR_SHAPES, prefer="prompt")
        # `messages` often holds the chosen chat, answer and all.
        asked = asked if fields["prompt"] else _unanswered(asked)
        return asked.followed_by(_answer(fields, role))
    turns = fields.messages(role) if isinstance(fields[role], list) else read.transcript(fields.text(role))
    if isinstance(fields["prompt"], list) and fields["prompt"]:
        turns = _left_out(fields.messages("prompt"), turns) + turns
    return _complete(Chat(turns), fields)


def _left_out(prompt: list[Message], chat: list[Message]) -> list[Message]:
    """A whole chat usually repeats its prompt. This is the start of the prompt, where it does not."""
    asked, said = (
        [(turn["role"], turn["content"].strip()) for turn in turns[: len(prompt) + 1]]
        for turns in (prompt, chat)
    )
    if said[0][0] == "system" and asked[0] != said[0]:
        said = said[1:]
    return next(prompt[:n] for n in range(len(asked) + 1) if asked[n:] == said[: len(asked) - n])
