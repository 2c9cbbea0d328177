"""A model's chat template, as text: a prompt, a whole chat, or one answer with what comes before it."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from ringwood.data.messages import BadRecord, Message, say, split_reasoning, tool_calls
from ringwood.data.shapes import Chat
from ringwood.errors import InputError, did_you_mean, first_line

# Stands in for an answer, to find where a template puts it. No valid text holds a lone surrogate.
PLACEHOLDER = "\ud801"
QUESTION = say("user", "?")
# A variable of one of these names would be taken as an option by transformers.
OPTIONS = {*inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters, "messages"} - {
    "documents"
}
BEGUN_MARK = re.compile(r"[<\[][^\s<>\[\]]*\Z")  # Such as the `<t` of `<think>` and of `<tool_call>`.
EMPTY_THOUGHT = r"(<think>\s*)?</think>\s*"


@dataclass(frozen=True)
class Turn:
    context: str
    """What the model would be given, to write this answer."""
    answer: str
    """Up to and with its end token."""
    tail: str
    """What the template writes after that, if the chat ends here."""
    restored: tuple[str, ...] = ()
    """What the template left out of the answer, and was put back."""


class ChatTemplate:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, variables: dict[str, Any]) -> None:
        self.tokenizer = tokenizer
        self.variables = variables
        """`data.template_kwargs`, which a chat's own may override."""
        self.words = set(re.findall(r"\w+", str(tokenizer.chat_template)))
        """Any variable or field that it reads is among these."""
        for name in variables.keys() - self.words:
            hint = did_you_mean(name, self.words)
            raise InputError(f"`data.template_kwargs`: the chat template has no variable `{name}`.{hint}")
        added = tokenizer.added_tokens_decoder.values()
        self.specials = tuple(token.content for token in added if token.special and len(token.content) > 1)

    def prompt(self, chat: Chat) -> str:
        return self._render(chat, chat.messages, asking=True)

    def whole(self, chat: Chat) -> str:
        return self._render(chat, chat.messages)

    def turn(self, chat: Chat, index: int) -> Turn:
        """Training starts where sampling does, so the context is the prompt for this turn."""
        before, message = chat.messages[:index], chat.messages[index]
        asked, whole = self._render(chat, before, asking=True), self._render(chat, [*before, message])
        context, text = self._split(chat, before, asked, whole)
        turn = Turn(context, *self._ended(text))
        for what, without, piece in _optional_parts(message):
            if self._render(chat, [*before, without]) == whole:
                turn = _restored(turn, what, piece)
        return _with_one_thought(turn)

    @cached_property
    def end(self) -> str:
        """The token with which the template ends an answer or, if it has none, EOS."""
        tokenizer, added = self.tokenizer, self.tokenizer.added_tokens_decoder
        ids = tokenizer(self._ending, add_special_tokens=False)["input_ids"]
        unknown = {tokenizer.unk_token_id} - {tokenizer.eos_token_id}
        marks = (added[id].content for id in ids if id in added and id not in unknown)
        if not (token := next(filter(str.strip, marks), tokenizer.eos_token)):
            raise InputError("`model`: the tokenizer has no EOS token, so an answer could never end.")
        return token

    @cached_property
    def ends(self) -> list[str]:
        """That token, and any other with which the template ends a tool call."""
        found = [self.end]
        for name in [*self.variables.get("builtin_tools", ()), "f"]:  # Llama's own tools end differently.
            call = tool_calls({"id": "0" * 9, "name": name, "arguments": {"a": "b"}}, "")
            with suppress(BadRecord):
                found.append(
                    self._end_of(self.whole(Chat([QUESTION, say("assistant", "") | {"tool_calls": call}])))
                )
        return list(dict.fromkeys(found))

    @cached_property
    def cue(self) -> str:
        """What it adds to a chat to ask for an answer."""
        chat = Chat([QUESTION])
        return self.prompt(chat).removeprefix(_shared_start(self.prompt(chat), self.whole(chat)))

    @cached_property
    def shows_reasoning(self) -> bool:
        answer = say("assistant", ".") | {"reasoning_content": PLACEHOLDER}
        return PLACEHOLDER in self.whole(Chat([QUESTION, answer]))

    @cached_property
    def _ending(self) -> str:
        """What the template writes after the last answer."""
        try:
            text = self.whole(Chat([QUESTION, say("assistant", PLACEHOLDER)]))
        except BadRecord as error:
            raise InputError(f"`model.chat_template`: {error}.") from None
        _, shown, ending = text.rpartition(PLACEHOLDER)
        if not shown:
            raise InputError("`model.chat_template` does not show the assistant's answer. Try `plain`.")
        return ending

    @cached_property
    def _takes_parts(self) -> bool:
        """Some templates of vision-language models read `content` only as a list of parts."""
        try:
            return PLACEHOLDER not in self._apply(Chat([]), [say("user", PLACEHOLDER)], asking=False)
        except BadRecord:
            return "text" in self.words

    def _split(self, chat: Chat, before: list[Message], asked: str, whole: str) -> tuple[str, str]:
        if whole.startswith(asked):
            return asked, whole[len(asked) :]
        # The template writes the chat differently once it is answered, so look at where an answer goes.
        lead = self._lead(chat, before).removesuffix(self._filler)
        if whole.startswith(lead):
            return asked, whole[len(lead) :]
        shared = _shared_start(lead, whole)
        cut = BEGUN_MARK.search(shared[-64:])
        start = len(shared) - (len(cut[0]) if cut else 0)
        return whole[:start], whole[start:]

    def _lead(self, chat: Chat, before: list[Message]) -> str:
        """The text up to where the words of a plain answer go."""
        lead, shown, _ = self._render(chat, [*before, say("assistant", PLACEHOLDER)]).rpartition(PLACEHOLDER)
        if not shown:
            raise BadRecord("the chat template leaves out its answer; set another `model.chat_template`")
        return lead

    @cached_property
    def _filler(self) -> str:
        """What a model must itself write before a plain answer, such as the name of a channel."""
        chat = Chat([QUESTION])
        asked, lead = self.prompt(chat), self._lead(chat, chat.messages)
        return lead.removeprefix(asked) if lead.startswith(asked) else ""

    def _ended(self, text: str) -> tuple[str, str]:
        end = self._end_of(text)
        answer, has_end, tail = text.rpartition(end)
        return (answer + end, tail) if has_end else (text.removesuffix(self._ending) + end, "")

    def _end_of(self, text: str) -> str:
        if text.endswith(self._ending):
            return self.end
        return max(filter(text.rstrip().endswith, self.specials), key=len, default=self.end)

    def _render(self, chat: Chat, messages: list[Message], *, asking: bool = False) -> str:
        if self._takes_parts:
            messages = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in messages]
        return self._apply(chat, messages, asking=asking)

    def _apply(self, chat: Chat, messages: list[Message], *, asking: bool) -> str:
        variables = self.variables | chat.template_kwargs
        for name in OPTIONS & variables.keys():
            raise BadRecord(f"`{name}` cannot be set as a variable of the chat template; remove it")
        try:
            return self.tokenizer.apply_chat_template(
                messages, chat.tools, add_generation_prompt=asking, tokenize=False, **variables
            )
        except (TemplateError, TypeError, ValueError, LookupError, AttributeError) as error:
            raise BadRecord(f"the chat template refuses it: {first_line(error).rstrip('.')}") from None


def _shared_start(first: str, second: str) -> str:
    return "".join(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))


def _optional_parts(message: Message) -> Iterator[tuple[str, Message, str]]:
    """What some templates leave out of an answer: its name, the message without it, and its text."""
    thought, text = split_reasoning(message["content"])
    if text.strip() and "tool_calls" in message:
        yield "text beside a call", message | {"content": thought}, f"{text.strip()}\n\n"
    if thought:
        opening = "" if thought.lstrip().startswith("<think>") else "<think>\n"
        yield "reasoning", message | {"content": text}, opening + thought
    if reasoning := message.get("reasoning_content"):
        without = {key: value for key, value in message.items() if key != "reasoning_content"}
        yield "reasoning", without, f"<think>\n{reasoning.strip()}\n</think>\n\n"


def _restored(turn: Turn, what: str, piece: str) -> Turn:
    answer = turn.answer
    if what == "reasoning":  # It takes the place of any empty block that the template wrote for it.
        answer = piece + re.sub(rf"\A\s*{EMPTY_THOUGHT}", "", answer)
    else:
        thought, rest = split_reasoning(answer)
        answer = thought + piece + rest
    return replace(turn, answer=answer, restored=(*turn.restored, what))


def _with_one_thought(turn: Turn) -> Turn:
    """A prompt may open a `<think>` block, or hold an empty one. Together with the answer, there is one."""
    context, answer = turn.context, turn.answer
    if answer.lstrip().startswith("<think>"):
        context = context[:-32] + re.sub(rf"{EMPTY_THOUGHT}\Z", "", context[-32:])
    if _is_thinking(context):
        answer = (
            opened(context, answer) if "</think>" in answer else f"\n</think>\n\n{opened(context, answer)}"
        )
    return replace(turn, context=context, answer=answer)


def opened(prompt: str, answer: str) -> str:
    """The answer, less a `<think>` that the prompt has already written."""
    return re.sub(r"\A\s*<think>\n?", "", answer) if _is_thinking(prompt) else answer


def _is_thinking(prompt: str) -> bool:
    return prompt.rstrip().endswith("<think>")
