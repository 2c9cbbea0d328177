"""Chats -> tokens. Training, sampling and scoring all go through here, so they cannot disagree."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from ringwood.data.messages import BadRecord, Message, say
from ringwood.data.shapes import Chat, answer_turns
from ringwood.data.templates import is_verbatim
from ringwood.errors import InputError, first_line

# Lone surrogates, which no valid text holds.
BREAK = "\ud800"  # The tokenizer is never shown text across one.
PLACEHOLDER = "\ud801"  # Stands in for an answer, to find where a template puts it.

type Piece = tuple[str, bool]
"""Some text, and whether it is trained."""


class Renderer:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        self.verbatim = is_verbatim(tokenizer)
        specials = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self.special = re.compile(
            "|".join(re.escape(token) for token in specials if len(token) > 1) or "(?!)"
        )
        self.line_break = self._tokenize(["\n"])[0]

    def prompt(self, chat: Chat, limit: int | None = None) -> list[int]:
        """What the model reads before it answers. Tokenizing may stop anywhere past `limit` tokens."""
        chat = self._escaped(self._with_tools_shown(chat))
        return self._encode([(self._render(chat, chat.messages, asking=True), False)])[0]

    def answers(self, chat: Chat) -> list[tuple[list[int], list[bool]]]:
        """Token sequences, with flags on the answers and their end tokens.

        Each answer follows the text that the template shows at that turn. That is one sequence for
        the whole chat, unless the template rewrites earlier turns as the chat goes on.
        """
        chat = self._escaped(self._with_tools_shown(chat))
        sequences: list[list[Piece]] = []
        so_far = ""
        for turn in answer_turns(chat):
            context, answer = self._split_at_answer(chat, turn)
            if not (sequences and context.startswith(so_far)):
                sequences.append([])
                so_far = ""
            sequences[-1] += [(context[len(so_far) :], False), (answer, True)]
            so_far = context + answer
        return [self._encode(pieces) for pieces in sequences]

    def scored(self, chat: Chat) -> list[int]:
        """What a reward model reads: the whole chat in its template or, if it has none, the bare text."""
        if self.tokenizer.chat_template:
            chat = self._escaped(self._with_tools_shown(chat))
            return self._encode([(self._render(chat, chat.messages), False)])[0]
        *context, answer = (message["content"] for message in chat.messages)
        text = "\n\n".join(context) + ("" if chat.continues else "\n\n") + answer
        ids = self.tokenizer(text, split_special_tokens=True, verbose=False)["input_ids"]
        return ids or [self.tokenizer.eos_token_id]

    def plain_text(self, text: str, limit: int | None = None) -> list[int]:
        """With no template, and no special token."""
        return self._encode([(self._broken(text), False)])[0] if text else []

    def decode(self, tokens: Sequence[int], *, skip_special: bool = True) -> str:
        return self.tokenizer.decode(
            tokens, skip_special_tokens=skip_special, clean_up_tokenization_spaces=False
        )

    def decode_answer(self, prompt: Sequence[int], answer: Sequence[int]) -> str:
        """Decoded after a little of its prompt, since some tokenizers drop the space that starts a text."""
        lead = list(prompt[-4:])
        before, both = self.decode(lead), self.decode([*lead, *answer])
        return both[len(before) :] if both.startswith(before) else self.decode(answer)

    @cached_property
    def end_token(self) -> int:
        """The token with which the template ends an answer or, if it has none, EOS."""
        added = self.tokenizer.added_tokens_decoder
        marks = [id for id in self._tokenize([self._ending])[0] if id in added and added[id].content.strip()]
        unknown = {self.tokenizer.unk_token_id} - {self.tokenizer.eos_token_id}
        token = next((id for id in marks if id not in unknown), self.tokenizer.eos_token_id)
        if token is None:
            raise InputError("`model`: the tokenizer has no EOS token, so an answer could never end.")
        return token

    @property
    def last_token(self) -> int:
        """The token at which a reward model reads a chat's score."""
        return self.scored(Chat([say("user", "?"), say("assistant", ".")]))[-1]

    @cached_property
    def _ending(self) -> str:
        """What the template writes after the last answer."""
        chat = Chat([say("user", "?"), say("assistant", PLACEHOLDER)])
        try:
            _, shown, ending = self._render(chat, chat.messages).rpartition(PLACEHOLDER)
        except BadRecord as error:
            raise InputError(f"`model.chat_template`: {error}.") from None
        if not shown:
            raise InputError("`model.chat_template` does not show the assistant's answer. Try `plain`.")
        return ending

    def _split_at_answer(self, chat: Chat, turn: int) -> tuple[str, str]:
        before, answer, ending = chat.messages[:turn], chat.messages[turn], self._ending
        asked, whole = self._render(chat, before, asking=True), self._render(chat, [*before, answer])
        start = len(asked)
        if whole != asked + answer["content"] + ending:
            lead = self._render(chat, [*before, say("assistant", PLACEHOLDER)]).rpartition(PLACEHOLDER)[0]
            start = _answer_start(asked, lead, whole)
        end = self.tokenizer.convert_ids_to_tokens(self.end_token)
        text, has_end, _ = whole[start:].rpartition(end)
        return whole[:start], (text if has_end else whole[start:].removesuffix(ending)) + end

    def _render(self, chat: Chat, messages: list[Message], *, asking: bool = False) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                messages, chat.tools, add_generation_prompt=asking, tokenize=False
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise BadRecord(f"the chat template refuses it: {first_line(error)}") from None

    def _with_tools_shown(self, chat: Chat) -> Chat:
        """Where the template would leave out schemas or calls, they are written into the messages as JSON."""
        turns = chat.messages
        if any(turn.get("tool_calls") for turn in turns) and "tool_calls" not in str(
            self.tokenizer.chat_template
        ):
            turns = [_with_calls_as_text(turn) for turn in turns]
        chat = replace(chat, messages=turns)
        if not chat.tools or self._render(chat, turns) != self._render(replace(chat, tools=None), turns):
            return chat
        has_system = turns[0]["role"] == "system"
        text = (
            f"{turns[0]['content']}\n\n" * has_system
            + f"Tools:\n{json.dumps(chat.tools, ensure_ascii=False)}"
        )
        turns = [say("system", text), *turns[has_system:]]
        return replace(chat, messages=turns, tools=None, given=chat.given + (not has_system))

    def _escaped(self, chat: Chat) -> Chat:
        """Break up special tokens that a text spells out, so that they stay text and forge no turn."""

        def escape(value: Any) -> Any:
            if isinstance(value, str):
                return self._broken(value)
            if isinstance(value, dict):
                return {escape(key): escape(item) for key, item in value.items()}
            return [escape(item) for item in value] if isinstance(value, list) else value

        if self.verbatim and chat.continues:  # A bare prompt: its writer writes the format too.
            return chat
        return replace(chat, messages=escape(chat.messages), tools=escape(chat.tools))

    def _broken(self, text: str) -> str:
        return self.special.sub(lambda match: match[0][0] + BREAK + match[0][1:], text)

    def _encode(self, pieces: list[Piece]) -> tuple[list[int], list[bool]]:
        """Tokenize piece by piece, so that no token straddles a prompt and its answer."""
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


def _with_calls_as_text(turn: Message) -> Message:
    if not (calls := turn.get("tool_calls")):
        return turn
    calls = calls if isinstance(calls, list) else [calls]
    texts = [
        json.dumps(c.get("function", c) if isinstance(c, dict) else c, ensure_ascii=False) for c in calls
    ]
    return say(turn["role"], "\n".join(filter(None, [turn["content"], *texts])))


def _answer_start(asked: str, lead: str, whole: str) -> int:
    """Where the answer starts in `whole`, given the generation prompt and the text before a plain answer."""
    only_space_between = lead.startswith(asked) and not lead[len(asked) :].strip()
    if whole.startswith(lead) and not only_space_between:
        return len(lead)  # Past the template's own filler, such as an empty block of reasoning.
    return len(asked) if whole.startswith(asked) else len(commonprefix([lead, whole]))  # noqa: RUF071
