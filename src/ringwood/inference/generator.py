"""A trained language model that answers prompts, through the same sampler as training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ringwood.config.tasks import RolloutConfig
from ringwood.data.files import Record, placed
from ringwood.data.messages import BadRecord
from ringwood.data.readers import Prompt, Prompts
from ringwood.data.rendering import Renderer
from ringwood.data.shapes import Chat
from ringwood.data.templates import set_template
from ringwood.inference.predictors import Predictor
from ringwood.models import building
from ringwood.randomness import stream
from ringwood.rollout.answering import Answering
from ringwood.rollout.rewards import Exchange
from ringwood.rollout.sampler import Answer, Batch, Request, sample


class Generator(Predictor):
    def load(self) -> None:
        tokenizer, choice = self.source.tokenizer, self.config.model.chat_template
        if choice or not tokenizer.chat_template:
            set_template(tokenizer, choice or "verbatim")
        self.renderer = Renderer(tokenizer)
        model = building.language_model(self.source, self.runner.frozen_dtype, dropout=False)
        model.end_answers_with(self.renderer.end_token)
        self.network = self.runner.place("model", model, trained=False)
        self.limit = self.config.data.max_length or self.source.max_length or 2048
        self.answered = 0

    def answer(self, records: Sequence[Record]) -> list[dict[str, Any]]:
        return [
            {"prediction": exchange.answer} | ({} if answer.finished else {"truncated": True})
            for exchange, answer in self.exchanges(records)
        ]

    def exchanges(self, records: Sequence[Record]) -> list[tuple[Exchange, Answer]]:
        prompts, requests = [], []
        for record in records:
            with placed(record):
                prompts.append(Prompts.parse(record, self.config.data))
                requests.append(self.request(self.tokens(prompts[-1].chat), self.config.rollout)[1])
        answering = self.answering(self.config.rollout)
        answers = sample(self.runner, self.network, requests)
        return [
            (
                Exchange(
                    self._as_read(prompt),
                    answering.text(request.prompt.tolist(), answer.tokens),
                    answer.tokens,
                ),
                answer,
            )
            for prompt, request, answer in zip(prompts, requests, answers, strict=True)
        ]

    def reply(self, chat: Chat) -> Iterator[str]:
        """The answer, piece by piece as it is made."""
        answering, request = self.request(self.tokens(chat), self.config.rollout)
        batch, speech = self.batch(), Speech(answering, request)
        batch.waiting.append(request)
        while batch.step():
            yield speech.more()

    def batch(self) -> Batch:
        return Batch(self.runner, self.network)

    def tokens(self, chat: Chat) -> list[int]:
        return self.renderer.prompt(chat)

    def answering(self, settings: RolloutConfig) -> Answering:
        return Answering(self.renderer, self.network.end_tokens, settings)

    def request(
        self, prompt: list[int], settings: RolloutConfig, seed: int | None = None
    ) -> tuple[Answering, Request]:
        """The answer is kept within the model's length.

        Without a seed, each request has a stream of its own.
        """
        if (room := self.limit - len(prompt)) < 1:
            raise BadRecord(
                f"the prompt has {len(prompt):,} tokens, which leaves no room to answer within {self.limit:,}"
            )
        answering = self.answering(
            settings.model_copy(update={"max_new_tokens": min(settings.max_new_tokens, room)})
        )
        self.answered += 1
        key = (self.config.seed, self.answered) if seed is None else (seed,)
        return answering, answering.request(prompt, stream("answering", *key))

    def _as_read(self, prompt: Prompt) -> Prompt:
        return replace(prompt, chat=replace(prompt.chat, continues=self.renderer.verbatim))


class Speech:
    """A request's text, given out once as it becomes certain."""

    def __init__(self, answering: Answering, request: Request) -> None:
        self.answering = answering
        self.request = request
        self.given = 0

    def more(self) -> str:
        read = self.answering.text if self.request.is_done else self.answering.settled
        new = read(self.request.prompt[-4:].tolist(), self.request.answer.tokens)[self.given :]
        self.given += len(new)
        return new
