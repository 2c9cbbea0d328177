"""Chats -> tokens. Training, sampling and scoring all go through here, so they cannot disagree."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from transformers import PreTrainedTokenizerBase

from ringwood.data import contents, rewrites
from ringwood.data.chat_template import QUESTION, ChatTemplate, Turn, opened
from ringwood.data.fitting import Fitter, Report, Use, trained_turns
from ringwood.data.messages import Message, say
from ringwood.data.shapes import Chat
from ringwood.data.templates import is_verbatim

BREAK = "\ud800"  # The tokenizer is never shown text across one. No valid text holds a lone surrogate.
THINK_TAGS = ("<think>", "</think>")
# A first guess at how much text makes a number of tokens, and how many tokens a cut in the text may change.
CHARACTERS_PER_TOKEN, UNSURE_TOKENS = 6, 64

type Piece = tuple[str, bool]
"""Some text, and whether it is trained."""
type Flagged = tuple[list[int], list[bool]]


def _ignore(what: str) -> None:
    pass


class Renderer:
    """With a `limit`, work may stop anywhere past that many tokens, so a huge text costs little."""

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        template_kwargs: dict[str, Any] | None = None,
        *,
        reads_pairs: bool = False,
    ) -> None:
        self.tokenizer = tokenizer
        self.reads_pairs = reads_pairs and not tokenizer.chat_template
        """Whether it is for an encoder that takes a prompt and its answer as two segments."""
        self.verbatim = is_verbatim(tokenizer)
        self.template = ChatTemplate(tokenizer, template_kwargs or {})
        self.fit = Fitter(self.template)
        self.special = re.compile("|".join(map(re.escape, self.template.specials)) or "(?!)")
        self.line_break = self._tokenize(["\n"])[0]

    def prompt(self, chat: Chat, limit: int | None = None, report: Report = _ignore) -> list[int]:
        """What the model reads before it answers."""
        if self._is_formatted(chat):
            return self._encode([(chat.messages[0]["content"], False)], limit)[0]
        chat = self._fitted(chat, "prompt", limit, report)
        text = self.template.prompt(chat)
        _verify(chat.messages, chat.tools, text, report)
        if chat.prefill:
            text += opened(text, self._broken(chat.prefill, THINK_TAGS))
        return self._encode([(text, False)], limit)[0]

    def answers(
        self, chat: Chat, limit: int | None = None, report: Report = _ignore, *, kept: int | None = None
    ) -> list[Flagged]:
        """Token sequences, with flags on the answers and their end tokens.

        Each answer follows the text that the template shows at that turn. That is one sequence for
        the whole chat, unless the template rewrites earlier turns as the chat goes on. Answers that start
        past the first `kept` tokens may go without flags.
        """
        if self._is_formatted(chat):
            turn = self._formatted(chat)
            return [self._encode([(turn.context, False), (turn.answer, True)], limit)]
        chat = self._fitted(chat, "answers", limit, report)
        sequences: list[list[Piece]] = []
        so_far = ""
        for turn in self._turns(chat, kept, report):
            if not (sequences and turn.context.startswith(so_far)):
                sequences.append([])
                so_far = ""
            sequences[-1] += [(turn.context[len(so_far) :], False), (turn.answer, True)]
            so_far = turn.context + turn.answer
        return [self._encode(pieces, limit) for pieces in sequences]

    def scored(self, chat: Chat, limit: int | None = None, report: Report = _ignore) -> list[int]:
        """What a reward model reads: the whole chat in its template or, if it has none, the bare text."""
        if not self.tokenizer.chat_template:
            return self._bare(chat, limit)
        if self._is_formatted(chat):
            turn = self._formatted(chat)
            return self._encode([(turn.context + turn.answer + turn.tail, False)], limit)[0]
        chat = self._fitted(chat, "scored", limit, report)
        text, last = self.template.whole(chat), chat.messages[-1]
        if last.keys() & {"reasoning_content", "tool_calls"} or "</think>" in last["content"]:
            turn = self._turn(chat, len(chat.messages) - 1, report)
            text = turn.context + turn.answer + turn.tail if turn.restored else text
        _verify(chat.messages, chat.tools, text, report)
        return self._encode([(text, False)], limit)[0]

    def second_segment(self, tokens: Sequence[int]) -> int | None:
        """Where the answer starts, in what `scored` gave an encoder."""
        mark, tokens = self.tokenizer.sep_token_id, list(tokens) if self.reads_pairs else []
        return tokens.index(mark) + 1 if mark in tokens else None

    def plain_text(self, text: str, limit: int | None = None) -> list[int]:
        """With no template, and no special token."""
        return self._encode([(self._broken(text), False)], limit)[0] if text else []

    @cached_property
    def end_token(self) -> int:
        return self.tokenizer.convert_tokens_to_ids(self.template.end)

    @cached_property
    def end_tokens(self) -> list[int]:
        """That of an answer, and any other that ends a tool call."""
        return self.tokenizer.convert_tokens_to_ids(self.template.ends)

    @property
    def last_token(self) -> int:
        """The token at which a reward model reads a chat's score."""
        return self.scored(Chat([QUESTION, say("assistant", ".")]))[-1]

    def _fitted(self, chat: Chat, use: Use, limit: int | None, report: Report) -> Chat:
        if limit and len(chat.messages) > limit + 2:  # Each is at least a token.
            chat = replace(chat, messages=[*chat.messages[: limit + 1], chat.messages[-1]])
        if self.verbatim and sum(turn["role"] == "user" for turn in chat.messages) > 1:
            report("with several turns, whose speakers the `verbatim` template does not show")
        chat = self.fit(chat, use, report)
        # Under `verbatim`, the writer of a bare prompt writes the format too.
        return chat if self.verbatim and chat.continues else self._escaped(chat, report)

    def _turns(self, chat: Chat, kept: int | None, report: Report) -> Iterator[Turn]:
        """Each is rendered with all before it, so any but the last that will be cut off is skipped."""
        *earlier, last = trained_turns(chat)
        next_count = kept or math.inf  # At how many characters its tokens are next counted.
        for index in earlier:
            yield (turn := self._turn(chat, index, report))
            if kept and len(turn.context) > next_count:
                if len(self._encode([(turn.context, False)], kept)[0]) > kept:
                    break
                next_count = 1.5 * len(turn.context)
        yield (turn := self._turn(chat, last, report))
        _verify(chat.messages[:last], chat.tools, turn.context, report)

    def _turn(self, chat: Chat, index: int, report: Report) -> Turn:
        turn, message = self.template.turn(chat, index), chat.messages[index]
        for what in turn.restored:
            report(f"rewritten: the chat template has no place for {what}, so it is put before the answer")
        thought = ("reasoning", message.get("reasoning_content", ""))
        for kind in contents.missing(
            [thought, *contents.of_message(message)], turn.context[-32:] + turn.answer
        ):
            report(f"whose {kind} the chat template does not show in full")
        return turn

    def _is_formatted(self, chat: Chat) -> bool:
        """Whether it is a bare prompt that its writer has already put in this template."""
        if not chat.continues or chat.tools or chat.messages[0]["role"] != "user" or len(chat.messages) > 2:
            return False
        cue = self.template.cue.strip()
        return bool(self.special.search(cue)) and chat.messages[0]["content"].rstrip().endswith(cue)

    def _formatted(self, chat: Chat) -> Turn:
        (prompt, answer), end = (turn["content"] for turn in chat.messages), self.template.end
        tail = self.template.turn(Chat([QUESTION, say("assistant", ".")]), 1).tail
        return Turn(prompt, answer.rpartition(end)[0] + end if end in answer else answer + end, tail)

    def _bare(self, chat: Chat, limit: int | None) -> list[int]:
        *context, last = rewrites.rewritten(chat, (rewrites.calls_as_text, rewrites.schemas_as_text)).messages
        prompt = "\n\n".join(turn["content"] for turn in context)
        answer = "\n\n".join(filter(None, [last.get("reasoning_content"), last["content"]]))
        if limit:
            prompt, answer = (self._start_of(text, limit) for text in (prompt, answer))
        texts = (
            [prompt, answer] if self.reads_pairs else [prompt + ("" if chat.continues else "\n\n") + answer]
        )
        # As a batch, where an empty answer is still a second segment.
        batch = self.tokenizer(*([text] for text in texts), split_special_tokens=True, verbose=False)
        return batch["input_ids"][0] or [self.tokenizer.eos_token_id]

    def _escaped(self, chat: Chat, report: Report) -> Chat:
        """Break up special tokens that a text spells out, so that they stay text and forge no turn."""

        def escape(value: Any, kept: Sequence[str] = ()) -> Any:
            if isinstance(value, str):
                if (broken := self._broken(value, kept)) != value:
                    report("with the spelling of a special token, which stays text")
                return broken
            if isinstance(value, dict):
                return {escape(key): escape(item, kept) for key, item in value.items()}
            return [escape(item) for item in value] if isinstance(value, list) else value

        turns = [escape(turn, THINK_TAGS if turn["role"] == "assistant" else ()) for turn in chat.messages]
        return replace(chat, messages=turns, tools=escape(chat.tools))

    def _broken(self, text: str, kept: Sequence[str] = ()) -> str:
        return self.special.sub(lambda m: m[0] if m[0] in kept else m[0][0] + BREAK + m[0][1:], text)

    def _start_of(self, text: str, limit: int) -> str:
        """Enough of the text for more than `limit` tokens, or all of it."""
        size = CHARACTERS_PER_TOKEN * (limit + UNSURE_TOKENS)
        while size < len(text):
            if len(self._tokenize([text[:size].replace(BREAK, "")])[0]) > limit + UNSURE_TOKENS:
                break
            size *= 2
        return text[:size]

    def _encode(self, pieces: list[Piece], limit: int | None) -> Flagged:
        """Tokenize piece by piece, so that no token straddles a prompt and its answer."""
        if limit:
            pieces = [(self._start_of(text, limit), flag) for text, flag in pieces]
        texts, flags = zip(
            *((part, flag) for text, flag in pieces for part in text.split(BREAK)), strict=True
        )
        # SentencePiece puts a space before each text. Later pieces are read after a line break, to get none.
        first, *rest = self._tokenize([texts[0], *("\n" + text for text in texts[1:])])
        skip = len(self.line_break)
        parts = [first or [self.end_token]]  # An empty prompt still needs a token to predict from.
        for text, ids in zip(texts[1:], rest, strict=True):
            parts.append(ids[skip:] if ids[:skip] == self.line_break else self._tokenize([text])[0])
        trained = [flag for part, flag in zip(parts, flags, strict=True) for _ in part]
        return [id for part in parts for id in part], trained

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        return self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]


def _verify(messages: Iterable[Message], tools: list[Any] | None, text: str, report: Report) -> None:
    """Markers proved that the template has a place for each piece. It may still change what is in one."""
    if report is not _ignore:
        pieces = [
            *contents.of_tools(tools),
            *(each for turn in messages for each in contents.in_history(turn)),
        ]
        for kind in contents.missing(pieces, text):
            report(f"whose {kind} the chat template does not show in full")
