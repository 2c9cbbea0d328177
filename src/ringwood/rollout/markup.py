"""A generated text -> the message that it stands for, without what the chat template writes round it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from ringwood.data.chat_template import QUESTION, ChatTemplate
from ringwood.data.messages import BadRecord, say
from ringwood.data.shapes import Chat

# Placeholders. No valid text holds a lone surrogate.
REASONING, CONTENT = "\ud802", "\ud803"


@dataclass(frozen=True)
class Markup:
    """An answer is written as `[opening reasoning closing] lead content tail`, and then its end token."""

    opening: str = ""
    closing: str = ""
    lead: str = ""
    tail: str = ""

    def removed(self, text: str) -> str:
        return Unmarking(self).more(text, is_last=True)


@lru_cache(maxsize=4)
def markup_of(template: ChatTemplate) -> Markup:
    """`<think>` blocks and bare white space do not count: they are shown as the model wrote them."""

    def written(**fields: str) -> str:
        try:
            turn = template.turn(Chat([QUESTION, say("assistant", CONTENT) | fields]), 1)
        except BadRecord:
            return CONTENT
        return turn.answer.removesuffix(template.end)

    before, _, tail = written().rpartition(CONTENT)
    lead = before.rpartition("</think>")[2]
    lead, tail = (mark if mark.strip() else "" for mark in (lead, tail))
    opening, _, between = written(reasoning_content=REASONING).rpartition(CONTENT)[0].partition(REASONING)
    # What follows reasoning may be a tool call, so the lead is no part of the closing.
    return Markup(opening.rstrip(), between.removesuffix(lead).lstrip(), lead, tail)


class Unmarking:
    """Takes the markup off a text that comes in pieces. Reasoning is given between `<think>` tags."""

    def __init__(self, markup: Markup) -> None:
        self.markup = markup
        self.at: Literal["opening", "reasoning", "lead", "content"] = "opening" if markup.closing else "lead"
        self.held = ""
        """Text that may yet turn out to be markup."""

    def more(self, piece: str, *, is_last: bool) -> str:
        marks, text, said = self.markup, self.held + piece, ""

        def is_sure(mark: str) -> bool:
            return is_last or len(text) >= len(mark) or not mark.startswith(text)

        if self.at == "opening" and is_sure(marks.opening):
            self.at = "reasoning" if text.startswith(marks.opening) else "lead"
            if self.at == "reasoning" and marks.opening:  # Otherwise the prompt has opened it.
                said, text = _as_tag(marks.opening, "<think>"), text.removeprefix(marks.opening)
        if self.at == "reasoning" and marks.closing in text:
            reasoning, _, text = text.partition(marks.closing)
            said, self.at = said + reasoning + _as_tag(marks.closing, "</think>"), "lead"
        if self.at == "lead" and is_sure(marks.lead):
            text, self.at = text.removeprefix(marks.lead), "content"
        if is_last:
            self.held = ""
            return said + text.removesuffix(marks.tail)
        certain = 0 if self.at in ("opening", "lead") else certain_length(text, [marks.closing, marks.tail])
        self.held = text[certain:]
        return said + text[:certain]


def certain_length(text: str, marks: list[str]) -> int:
    """Up to where one of the marks may have begun, at the text's end."""
    starts = (start for start in range(len(text)) if any(mark.startswith(text[start:]) for mark in marks))
    return next(starts, len(text))


def _as_tag(mark: str, tag: str) -> str:
    return mark if mark.strip() == tag else tag
