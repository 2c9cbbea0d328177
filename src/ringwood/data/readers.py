"""Records -> token examples, for each use of data."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, TypeVar

from ringwood.config.schema import DataConfig
from ringwood.data import messages, shapes
from ringwood.data.files import Record
from ringwood.data.messages import BadRecord
from ringwood.data.rendering import Renderer
from ringwood.data.shapes import Chat, Fields
from ringwood.data.templates import start_tokens

Parsed = TypeVar("Parsed")
Note = Callable[[str], None]
"""Counts an oddity of the record at hand, to be reported with its line."""


@dataclass(frozen=True)
class Example:
    tokens: Sequence[Any]
    """One or more sequences of token ids."""
    trained: Sequence[Any] = ()
    """For language modelling, a flag on each token."""
    details: str = ""
    """For a prompt, what the rewards need to know of it, as JSON."""


@dataclass(frozen=True)
class Reader(ABC, Generic[Parsed]):
    renderer: Renderer
    settings: DataConfig
    limit: int
    """The most tokens in a sequence."""

    paragraphs: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def parse(record: Record, settings: DataConfig) -> Parsed:
        """Recognise the record. This needs no tokenizer, so a whole file's mistakes are quick to find."""

    @abstractmethod
    def encode(self, parsed: Parsed, note: Note) -> list[Example]: ...

    @staticmethod
    @abstractmethod
    def continues(parsed: Parsed) -> bool:
        """Whether the record is a bare prompt string, and no chat."""

    def _fit(
        self, example: Example, cut: Callable[[], Example | None], loss: str, note: Note
    ) -> list[Example]:
        """Apply `overlong`. `cut` gives None where cutting would leave nothing to learn from."""
        length = max(map(len, example.tokens))
        if length <= self.limit:
            return [example]
        if self.settings.overlong == "error":
            raise BadRecord(
                f"{length} tokens, where {self.limit} fit; raise `max_length`, or change `overlong`"
            )
        if self.settings.overlong == "drop":
            note(f"dropped: over {self.limit} tokens")
            return []
        kept = cut()
        note(f"cut to {self.limit} tokens" if kept else f"dropped: over {self.limit} tokens, and {loss}")
        return [kept] if kept else []


class Answers(Reader[Chat]):
    """Chats whose answers are trained."""

    @staticmethod
    def parse(record: Record, settings: DataConfig) -> Chat:
        if isinstance(record.value, str):
            raise BadRecord(f"plain text has no answers to train on; use JSON records: {shapes.SFT_SHAPES}")
        return shapes.sft(Fields(record.value, settings))

    @staticmethod
    def continues(chat: Chat) -> bool:
        return chat.continues

    def encode(self, chat: Chat, note: Note) -> list[Example]:
        if any(_is_empty(chat.messages[turn]) for turn in shapes.answer_turns(chat)):
            note("with an empty answer")
        if chat.messages[-1]["role"] != "assistant":
            note("with an unanswered last message, which is left out")
        sequences = self.renderer.answers(chat)

        def cut() -> Example | None:
            limit = self.limit
            kept = [(ids[:limit], flags[:limit]) for ids, flags in sequences if any(flags[:limit])]
            return Example([ids for ids, _ in kept], [flags for _, flags in kept]) if kept else None

        whole = Example([ids for ids, _ in sequences], [flags for _, flags in sequences])
        return self._fit(whole, cut, "no answer starts within them", note)


class Rankings(Reader[list[Chat]]):
    """A prompt's answers, best first."""

    @staticmethod
    def parse(record: Record, settings: DataConfig) -> list[Chat]:
        return shapes.ranking(Fields(record.value, settings))

    @staticmethod
    def continues(chats: list[Chat]) -> bool:
        return chats[0].continues

    def encode(self, chats: list[Chat], note: Note) -> list[Example]:
        sequences = [tuple(self.renderer.scored(chat)) for chat in chats]
        if any(_is_empty(chat.messages[-1]) for chat in chats):
            note("with an empty answer")
        if len(set(sequences)) < len(sequences):
            note("with identical answers")
        if any(chat.messages[:-1] != chats[0].messages[:-1] for chat in chats):
            note("whose chats part before the last turn")

        def cut() -> Example | None:
            kept = [ids[: self.limit] for ids in sequences]
            return Example(kept) if len(set(kept)) > 1 else None

        return self._fit(Example(sequences), cut, "the answers do not differ within them", note)


@dataclass(frozen=True)
class Prompt:
    chat: Chat
    columns: dict[str, Any]
    place: str

    @classmethod
    def of(cls, example: Example) -> "Prompt":
        details = json.loads(example.details)
        return cls(Chat(**details["chat"]), details["columns"], details["place"])


class Prompts(Reader[Prompt]):
    """Prompts to answer. Here `limit` is what is left of `max_length` after the longest answer."""

    @staticmethod
    def parse(record: Record, settings: DataConfig) -> Prompt:
        value = record.value
        if isinstance(value, str):
            value = {settings.columns.get("prompt", "prompt"): value}
        fields = Fields(value, settings)
        return Prompt(shapes.prompt(fields), fields.record, record.place)

    @staticmethod
    def continues(prompt: Prompt) -> bool:
        return prompt.chat.continues

    def encode(self, prompt: Prompt, note: Note) -> list[Example]:
        chat = replace(prompt.chat, continues=self.renderer.verbatim)
        if _is_empty(chat.messages[-1]):
            note("with an empty prompt")
        try:
            details = json.dumps(vars(prompt) | {"chat": vars(chat)})
        except (TypeError, ValueError) as error:
            raise BadRecord(
                f"its fields must be JSON values, to reach the rewards unchanged: {error}"
            ) from None
        # A cut prompt would lose its question or the cue to answer, so it is dropped.
        example = Example([self.renderer.prompt(chat)], details=details)
        return self._fit(example, lambda: None, "no room is left for `rollout.max_new_tokens`", note)


class Corpus(Reader[str | Chat]):
    """Documents, all of whose tokens are trained; or chats, as for SFT."""

    paragraphs = True

    @staticmethod
    def parse(record: Record, settings: DataConfig) -> str | Chat:
        if isinstance(record.value, str):
            return messages.text(record.value, "text")
        fields = Fields(record.value, settings)
        role = fields.first(*shapes.CHAT_FIELDS, "completion", "output", "text")
        if role is None:
            raise fields.unknown_shape(f"{{text}}, {shapes.SFT_SHAPES}")
        return fields.text("text") if role == "text" else shapes.sft(fields)

    @staticmethod
    def continues(parsed: str | Chat) -> bool:
        return isinstance(parsed, str) or parsed.continues

    def encode(self, parsed: str | Chat, note: Note) -> list[Example]:
        if isinstance(parsed, Chat):
            return Answers(self.renderer, self.settings, self.limit).encode(parsed, note)
        tokenizer = self.renderer.tokenizer
        words = tokenizer(parsed, add_special_tokens=False, verbose=False)["input_ids"]
        if not words:
            note("dropped: no text")
            return []
        end = self.renderer.end_token if tokenizer.eos_token_id is None else tokenizer.eos_token_id
        ids = [*start_tokens(tokenizer), *words, end]
        # Windows overlap by a token, because a window's first token is read but not predicted.
        windows = [ids[start : start + self.limit] for start in range(0, len(ids) - 1, self.limit - 1)]
        return [Example([window], [[False] + [True] * (len(window) - 1)]) for window in windows]


def _is_empty(message: messages.Message) -> bool:
    return not message["content"].strip() and not message.get("tool_calls")
