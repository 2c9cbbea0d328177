"""A chat -> the form in which a template shows all of it. The rendered text is the proof."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from ringwood.data import rewrites
from ringwood.data.chat_template import ChatTemplate
from ringwood.data.contents import Marked
from ringwood.data.messages import BadRecord, Message
from ringwood.data.rewrites import Style
from ringwood.data.shapes import Chat, answer_turns

type Use = Literal["prompt", "answers", "scored"]
type Report = Callable[[str], None]
"""Takes what there is to say of a record, worded to follow "3 records"."""

THOUGHT = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)
READ_BY_US = {"role", "content", "reasoning_content", "tool_calls", "tool_call_id", "id", "weight", "status"}
MOST_FORMS = 4096


class Fitter:
    def __init__(self, template: ChatTemplate) -> None:
        self.template = template
        self.styles: dict[str, Style] = {}
        """By the form of a chat, which most records share."""

    def __call__(self, chat: Chat, use: Use, report: Report) -> Chat:
        """In the result, the assistant's turns that are not to be trained have a `weight` of 0."""
        for name in _unread(chat, self.template.words):
            report(f"whose `{name}` the chat template does not read")
        chat = rewrites.with_results_in_order(self._prepared(chat, use))
        marked = Marked(chat)
        form = json.dumps([use, vars(marked.chat)], default=str)
        if form not in self.styles:
            if len(self.styles) >= MOST_FORMS:
                self.styles.clear()
            self.styles[form] = self._style(marked, use)
        for rewrite in self.styles[form]:
            if rewrite in rewrites.REPORTS:
                report(f"rewritten: the chat template has no place for {rewrites.REPORTS[rewrite]}")
        return rewrites.rewritten(chat, self.styles[form])

    def _prepared(self, chat: Chat, use: Use) -> Chat:
        trained = set(answer_turns(chat))

        def prepared(index: int, turn: Message) -> Message:
            if turn["role"] != "assistant":
                return turn
            # A template that has a place of its own for reasoning is given it there.
            thought = "reasoning_content" not in turn and THOUGHT.match(turn["content"])
            if thought and self.template.shows_reasoning:
                turn = turn | {"content": turn["content"][thought.end() :]}
                turn |= {"reasoning_content": thought[1].strip()} if thought[1].strip() else {}
            return turn | {"weight": 0} if use != "answers" or index not in trained else turn

        return replace(chat, messages=[prepared(*each) for each in enumerate(chat.messages)], given=0)

    def _style(self, marked: Marked, use: Use) -> Style:
        def works(style: Style) -> bool:
            with suppress(BadRecord):
                return not any(self._lost(marked, style, use))
            return False

        style = rewrites.least_rewriting(works)
        # The template's own style is returned only if it works. Any other may be just the last one left.
        for kind in self._lost(marked, style, use) if style else ():
            raise BadRecord(f"the chat template leaves out its {kind}; set another `model.chat_template`")
        return style

    def _lost(self, marked: Marked, style: Style, use: Use) -> Iterator[str]:
        template, chat = self.template, rewrites.rewritten(marked.chat, style)
        turns = chat.messages
        if use != "answers":
            yield from marked.lost(turns, template.prompt(chat) if use == "prompt" else template.whole(chat))
            return
        # The last answer, and one of each kind: rendering them all would cost the square of their number.
        trained = trained_turns(chat)
        kinds = {(turns[i - 1]["role"], len(turns[i].get("tool_calls", ())), *turns[i]): i for i in trained}
        for index in {*kinds.values(), *trained[:1]}:
            turn = template.turn(chat, index)
            yield from marked.lost(turns[: index + 1], turn.context + turn.answer)


def trained_turns(chat: Chat) -> list[int]:
    return [
        i for i, turn in enumerate(chat.messages) if turn["role"] == "assistant" and turn.get("weight") != 0
    ]


def _unread(chat: Chat, words: set[str]) -> list[str]:
    """Variables, and messages' other fields, whose names the template never mentions."""
    fields = {
        key
        for turn in chat.messages
        for key in turn.keys() - READ_BY_US
        if turn[key] and (key, turn["role"]) != ("name", "tool")
    }
    return sorted((fields | chat.template_kwargs.keys()) - words)
