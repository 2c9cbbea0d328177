"""Records -> token examples, for each use of data."""

import datetime
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, ClassVar, Protocol

from transformers import PreTrainedTokenizerBase

from ringwood.config.data import DataConfig
from ringwood.data import contents, messages, shapes
from ringwood.data.examples import Example
from ringwood.data.files import Record
from ringwood.data.messages import BadRecord
from ringwood.data.names import plain
from ringwood.data.rendering import Renderer
from ringwood.data.shapes import Chat, Fields

# A longer record's tokens are counted for the report, up to this many past the limit.
COUNTED_PAST_LIMIT = 2**14
LAST_ONLY = "of which only the last answer is judged, as the chat template rewrites earlier ones"
ANSWER_FIELDS = {"answer", "solution", "completion", "output", "response", "chosen", *shapes.CHAT_FIELDS}


class Note(Protocol):
    def __call__(self, what: str, lost_tokens: int = 0, /) -> None:
        """Counts an oddity of the record at hand, to be reported with its line."""


@dataclass(frozen=True)
class Reader[Parsed](ABC):
    settings: DataConfig
    limit: int
    """The most tokens in a sequence."""

    paragraphs: ClassVar[bool] = False
    """Whether a record of plain text is a run of lines, and not one line."""

    @staticmethod
    @abstractmethod
    def parse(record: Record, settings: DataConfig) -> Parsed:
        """Recognise the record. This needs no tokenizer, so a whole file's mistakes are quick to find."""

    @abstractmethod
    def encode(self, parsed: Parsed, note: Note) -> list[Example]: ...

    @abstractmethod
    def identity(self) -> Any:
        """All that the examples depend on, besides the records, the settings and the limit."""

    def _overlong(
        self, length: int | None, cut: Callable[[], Example | None], loss: str, note: Note
    ) -> list[Example]:
        """`cut` gives None where cutting would leave nothing to learn from."""
        if self.settings.overlong == "error":
            raise BadRecord(
                f"{length or 'too many'} tokens, where {self.limit} fit; raise `max_length`, or change "
                "`overlong`"
            )
        if self.settings.overlong == "drop":
            note(f"dropped: over {self.limit} tokens", length or 0)
            return []
        kept = cut()
        note(
            f"cut to {self.limit} tokens" if kept else f"dropped: over {self.limit} tokens, and {loss}",
            (length - self.limit * bool(kept)) if length else 0,
        )
        return [kept] if kept else []


@dataclass(frozen=True)
class ChatReader[Parsed](Reader[Parsed]):
    renderer: Renderer

    @staticmethod
    @abstractmethod
    def continues(parsed: Parsed) -> bool:
        """Whether the record is a bare prompt string, and no chat."""

    def identity(self) -> Any:
        return [tokenizer_identity(self.renderer.tokenizer), self.renderer.reads_pairs]

    @property
    def counted(self) -> int:
        return self.limit + COUNTED_PAST_LIMIT

    def _fit(
        self, example: Example, cut: Callable[[], Example | None], loss: str, note: Note
    ) -> list[Example]:
        length = max(map(len, example.tokens))
        if length <= self.limit:
            return [example]
        if length <= self.counted:
            return self._overlong(length, cut, loss, note)
        note(f"of over {self.counted:,} tokens, whose lost tokens are not counted")
        return self._overlong(None, cut, loss, note)


def tokenizer_identity(tokenizer: PreTrainedTokenizerBase) -> Any:
    vocabulary = (
        tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else sorted(tokenizer.get_vocab().items())
    )
    return [vocabulary, tokenizer.chat_template, tokenizer.special_tokens_map]


class Answers(ChatReader[Chat]):
    """Chats whose answers are trained."""

    @staticmethod
    def parse(record: Record, settings: DataConfig) -> Chat:
        if isinstance(record.value, str):
            raise BadRecord(
                "plain text has no answers to train on; set `data.separator`, or use records: "
                f"{shapes.SFT_SHAPES}"
            )
        fields = Fields(record.value, settings)
        chat = shapes.sft(fields)
        return replace(chat, given=len(chat.messages)) if shapes.is_marked_bad(fields) else chat

    @staticmethod
    def continues(chat: Chat) -> bool:
        return chat.continues

    def encode(self, chat: Chat, note: Note) -> list[Example]:
        if not (turns := shapes.answer_turns(chat)):
            note("dropped: every answer is marked, by its `weight` or `label`, not to be trained")
            return []
        if any(_is_empty(chat.messages[turn]) for turn in turns):
            note("with an empty answer")
        if chat.messages[-1]["role"] != "assistant":
            note("with an unanswered last message, which is left out")
        sequences = self.renderer.answers(chat, self.counted, note, kept=self.limit)

        def cut() -> Example | None:
            limit = self.limit
            kept = [(ids[:limit], flags[:limit]) for ids, flags in sequences if any(flags[:limit])]
            return Example([ids for ids, _ in kept], [flags for _, flags in kept]) if kept else None

        whole = Example([ids for ids, _ in sequences], [flags for _, flags in sequences])
        return self._fit(whole, cut, "no answer starts within them", note)


@dataclass(frozen=True)
class Ranking:
    chats: list[Chat]
    """A prompt with each of its answers, best first."""
    margin: float = 0.0
    """By how much a reward model should prefer the better answer, as in Llama 2 and TRL."""


class Rankings(ChatReader[Ranking]):
    @staticmethod
    def parse(record: Record, settings: DataConfig) -> Ranking:
        fields = Fields(record.value, settings)
        return Ranking(shapes.ranking(fields), shapes.margin(fields))

    @staticmethod
    def continues(ranking: Ranking) -> bool:
        return ranking.chats[0].continues

    def encode(self, ranking: Ranking, note: Note) -> list[Example]:
        chats = ranking.chats
        whole = replace(self._example(chats, note), details=json.dumps(ranking.margin))
        if any(_is_empty(chat.messages[-1]) for chat in chats):
            note("with an empty answer")
        if len(set(map(tuple, whole.tokens))) < len(chats):
            note("with identical answers")
        if max(len(chat.messages) for chat in chats) > _shared_turns(chats) + 1:
            note("whose chats part before the last turn")

        def cut() -> Example | None:
            tokens, trained = (
                [each[: self.limit] for each in side] for side in (whole.tokens, whole.trained)
            )
            return (
                replace(whole, tokens=tokens, trained=trained)
                if len(set(map(tuple, tokens))) > 1 and all(map(any, trained))
                else None
            )

        return self._fit(whole, cut, "the answers do not differ within them", note)

    def _example(self, chats: list[Chat], note: Note) -> Example:
        return Example([self.renderer.scored(chat, self.counted, note) for chat in chats])


class Preferences(Rankings):
    """The same, with flags on the answers from where the chats part."""

    @staticmethod
    def parse(record: Record, settings: DataConfig) -> Ranking:
        return Ranking(shapes.ranking(Fields(record.value, settings)))

    def _example(self, chats: list[Chat], note: Note) -> Example:
        shared, sequences = _shared_turns(chats), []
        for chat in chats:
            # The last answers are what is compared, whatever they are marked.
            own = replace(
                chat, messages=[*chat.messages[:-1], chat.messages[-1] | {"weight": 1}], given=shared
            )
            *earlier, last = self.renderer.answers(own, self.counted, note, kept=self.limit)
            if earlier:
                note(LAST_ONLY)
            sequences.append(last)
        return Example([ids for ids, _ in sequences], [flags for _, flags in sequences])


def _shared_turns(chats: list[Chat]) -> int:
    """How many of the first turns say the same in all, whatever their ids."""
    turns = zip(*(map(contents.said, chat.messages[:-1]) for chat in chats), strict=False)
    return len(list(takewhile(lambda same: all(turn == same[0] for turn in same), turns)))


class Verdicts(ChatReader[tuple[Chat, bool]]):
    """Chats whose last answer is marked good or bad."""

    @staticmethod
    def parse(record: Record, settings: DataConfig) -> tuple[Chat, bool]:
        return shapes.verdict(Fields(record.value, settings))

    @staticmethod
    def continues(parsed: tuple[Chat, bool]) -> bool:
        return parsed[0].continues

    def encode(self, parsed: tuple[Chat, bool], note: Note) -> list[Example]:
        examples = Answers(self.settings, self.limit, self.renderer).encode(parsed[0], note)
        if any(len(example.tokens) > 1 for example in examples):
            note(LAST_ONLY)
        return [Example(each.tokens[-1:], each.trained[-1:], json.dumps(parsed[1])) for each in examples]


@dataclass(frozen=True)
class Prompt:
    chat: Chat
    columns: dict[str, Any]
    place: str

    @classmethod
    def of(cls, example: Example) -> Prompt:
        details = json.loads(example.details)
        return cls(Chat(**details["chat"]), details["columns"], details["place"])

    @property
    def answers(self) -> list[str]:
        """Whatever the record has that may be a worked answer."""
        values = [value for name, value in self.columns.items() if plain(name) in ANSWER_FIELDS]
        turns = [value[-1] for value in values if value and isinstance(value, list)]
        texts = [turn.get("content") or turn.get("value") for turn in turns if isinstance(turn, dict)]
        return [text for text in values + texts if isinstance(text, str)]


class Prompts(ChatReader[Prompt]):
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
            details = json.dumps(vars(prompt) | {"chat": vars(chat)}, default=_date_as_text)
        except (TypeError, ValueError) as error:
            raise BadRecord(
                f"its fields must be JSON values, to reach the rewards unchanged: {error}"
            ) from None
        # A cut prompt would lose its question or the cue to answer, so it is dropped.
        example = Example([self.renderer.prompt(prompt.chat, self.counted, note)], details=details)
        return self._fit(example, lambda: None, "no room is left for `rollout.max_new_tokens`", note)


def _is_empty(message: messages.Message) -> bool:
    return not message["content"].strip() and not message.get("tool_calls")


def _date_as_text(value: Any) -> str:
    if not isinstance(value, datetime.date | datetime.time):
        raise TypeError(f"{type(value).__name__} is not one")
    return value.isoformat()
