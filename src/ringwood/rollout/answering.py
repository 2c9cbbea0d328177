"""Prompts -> requests for the sampler, and its answers -> text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ringwood.config.tasks import RolloutConfig
from ringwood.data.readers import Prompt
from ringwood.data.rendering import Renderer
from ringwood.models.distribution import Distribution
from ringwood.rollout.markup import Markup, Unmarking, certain_length, markup_of
from ringwood.rollout.sampler import Request

CUE_TOKENS = 8


@dataclass(frozen=True)
class Exchange:
    prompt: Prompt
    answer: str
    """As a message: without its end token, its stop text or the chat template's markup."""
    answer_tokens: list[int]
    completion: str
    """As generated, for a reward function. One that checks a format looks for the stop text too."""
    cue: str
    """The end of the rendered prompt, where a template may have opened a block of reasoning."""


@dataclass(frozen=True)
class Answering:
    renderer: Renderer
    end_tokens: set[int]
    settings: RolloutConfig
    defaults: int
    """At 1, an answer's text leaves out special tokens, and no reward sees a stop text."""

    @property
    def distribution(self) -> Distribution:
        own = self.settings
        return (
            Distribution(own.temperature, own.top_k, own.top_p) if own.temperature else Distribution(top_k=1)
        )

    @property
    def markup(self) -> Markup:
        return markup_of(self.renderer.template) if self.defaults > 1 else Markup()

    def request(self, prompt: Sequence[int], stream: np.random.Generator) -> Request:
        tokens = np.asarray(prompt, np.int64)
        return Request(tokens, stream, self.distribution, self.settings.longest_answer, self._is_finished)

    def exchange(self, prompt: Prompt, request: Request, answer: list[int]) -> Exchange:
        text, stop = self.split_at_stop(self.text(answer))
        cue = self._decode(request.prompt[-CUE_TOKENS:].tolist(), skip_special=False)
        completion = text + stop if self.defaults > 1 else text
        return Exchange(prompt, self.markup.removed(text), answer, completion, cue)

    def text(self, tokens: list[int], after: Sequence[int] = ()) -> str:
        """Every token but an end token. `after` are the answer's tokens just before these."""
        words = tokens[:-1] if tokens and tokens[-1] in self.end_tokens else tokens
        return self._continuation(words, after, skip_special=self.defaults == 1)

    def split_at_stop(self, text: str) -> tuple[str, str]:
        """The text before the first stop text, and that stop text."""
        found = ((text.find(stop), stop) for stop in self.settings.stop if stop in text)
        start, stop = min(found, default=(len(text), ""))
        return text[:start], stop

    def _is_finished(self, tokens: list[int]) -> bool:
        if tokens[-1] in self.end_tokens:
            return True
        if not (stops := self.settings.stop):
            return False
        # A token holds at least a byte, so a stop text that has just appeared lies within this many.
        reach = max(len(stop.encode()) for stop in stops) + 1
        tail = self._continuation(tokens[-reach:], (), skip_special=False)
        return any(stop in tail for stop in stops)

    def _continuation(self, tokens: list[int], after: Sequence[int], *, skip_special: bool) -> str:
        lead = after or self._lead
        before, both = (self._decode(each, skip_special=skip_special) for each in (lead, [*lead, *tokens]))
        if both.startswith(before):
            return both[len(before) :]
        return self._decode(tokens, skip_special=skip_special)

    @cached_property
    def _lead(self) -> list[int]:
        """Some tokenizers drop the space that starts a text, so an answer is decoded after another text.

        The prompt's last tokens would not do: they may begin within a character, which spoils the next.
        """
        return self.renderer.plain_text(".")

    def _decode(self, tokens: Sequence[int], *, skip_special: bool) -> str:
        return self.renderer.tokenizer.decode(
            tokens, skip_special_tokens=skip_special, clean_up_tokenization_spaces=False
        )


class Speech:
    """A request's text, given out once as it becomes certain. A piece costs the same however late it is."""

    def __init__(self, answering: Answering, request: Request, *, is_message: bool = True) -> None:
        self.answering = answering
        self.request = request
        self.unmarking = Unmarking(answering.markup if is_message else Markup())
        self.previous = slice(0, 0)
        """The tokens that were decoded last."""
        self.held = ""
        """Text that may yet turn out to begin a stop text."""

    def more(self) -> str:
        tokens, is_done = self.request.answer.tokens, self.request.is_done
        new = self.answering.text(tokens[self.previous.stop :], after=tokens[self.previous])
        if new.endswith("\ufffd") and not is_done:  # Part of a character.
            return ""
        self.previous = slice(self.previous.stop, len(tokens))
        text, _ = self.answering.split_at_stop(self.held + new)
        certain = len(text) if is_done else certain_length(text, self.answering.settings.stop)
        self.held = text[certain:]
        return self.unmarking.more(text[:certain], is_last=is_done)
