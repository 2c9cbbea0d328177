"""A trained language model that answers prompts, through the same sampler as training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from ringwood.config.tasks import RolloutConfig
from ringwood.data.files import Record, placed
from ringwood.data.messages import BadRecord
from ringwood.data.readers import Prompt, Prompts
from ringwood.data.rendering import Renderer
from ringwood.data.shapes import Chat
from ringwood.data.templates import set_template
from ringwood.errors import InputError
from ringwood.inference.predictors import Predictor
from ringwood.models import building
from ringwood.randomness import stream
from ringwood.rollout.answering import Answering, Exchange, Speech
from ringwood.rollout.sampler import Answer, Batch, Request, sample


class Generator(Predictor):
    def load(self) -> None:
        if self.config.rollout.samples > 1:
            raise InputError("`rollout.samples` is for training. For several answers, repeat the prompt.")
        tokenizer, choice = self.source.tokenizer, self.config.model.chat_template
        if choice or not tokenizer.chat_template:
            set_template(tokenizer, choice or "verbatim")
        self.renderer = Renderer(tokenizer, self.config.data.template_kwargs)
        model = building.language_model(self.source, self.runner.frozen_dtype, dropout=False)
        for token in self.renderer.end_tokens:
            model.end_answers_with(token)
        self.network = self.runner.place("model", model, trained=False)
        self.limit = self.config.data.max_length or self.source.max_length or 2048
        self.answered = count(1)

    def answer(self, records: Sequence[Record]) -> list[dict[str, Any]]:
        self.refuse_rewards()
        return [
            {"prediction": exchange.answer} | ({} if answer.finished else {"truncated": True})
            for exchange, answer in self.exchanges(records)
        ]

    def exchanges(self, records: Sequence[Record]) -> list[tuple[Exchange, Answer]]:
        settings = self.config.rollout
        if not settings.temperature and (settings.top_p < 1 or (settings.top_k or 0) > 1):
            raise InputError(
                "`rollout.top_p` and `rollout.top_k` do nothing at a temperature of 0. Raise it."
            )
        prompts, requests = [], []
        for record in records:
            with placed(record):
                prompts.append(Prompts.parse(record, self.config.data))
                requests.append(self.request(self.tokens(prompts[-1].chat), settings)[1])
        answering = self.answering(settings)
        answers = sample(self.runner, self.network, requests)
        return [
            (answering.exchange(self._as_read(prompt), request, answer.tokens), answer)
            for prompt, request, answer in zip(prompts, requests, answers, strict=True)
        ]

    def reply(self, chat: Chat) -> Iterator[str]:
        """The answer, piece by piece as it is made."""
        answering, request = self.request(self.tokens(chat), self.config.rollout)
        batch, speech = self.batch(), Speech(answering, request)
        batch.waiting.append(request)
        while batch.step():
            yield speech.more()

    def refuse_rewards(self) -> None:
        if self.config.rewards:
            raise InputError("`rewards` are for `train` and `eval`. Here nothing is scored, so remove them.")

    def batch(self) -> Batch:
        self.refuse_rewards()
        return Batch(self.runner, self.network)

    def tokens(self, chat: Chat) -> list[int]:
        return self.renderer.prompt(chat, self.limit)

    def answering(self, settings: RolloutConfig) -> Answering:
        return Answering(self.renderer, self.network.end_tokens, settings, self.config.defaults)

    def request(
        self, prompt: list[int], settings: RolloutConfig, seed: int | None = None
    ) -> tuple[Answering, Request]:
        """The answer is kept within the model's length.

        Without a seed, each request has a stream of its own.
        """
        if (room := self.limit - len(prompt)) < 1:
            raise BadRecord(f"the prompt has {self.limit:,} tokens or more, which leaves no room to answer")
        answering = self.answering(
            settings.model_copy(update={"max_new_tokens": min(settings.longest_answer, room)})
        )
        number = next(self.answered)
        key = (self.config.seed, number) if seed is None else (seed,)
        return answering, answering.request(prompt, stream("answering", *key))

    def _as_read(self, prompt: Prompt) -> Prompt:
        return replace(prompt, chat=replace(prompt.chat, continues=self.renderer.verbatim))
