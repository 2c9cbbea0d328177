"""OpenAI's chat and text completions."""

import json
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ringwood.config.tasks import RolloutConfig
from ringwood.data import messages
from ringwood.data.shapes import Chat
from ringwood.data.templates import start_tokens
from ringwood.inference.generator import Generator, Speech
from ringwood.inference.serving.workers import Generating

Stop = Annotated[str, Field(min_length=1, max_length=256)]


class Settings(BaseModel):
    """What would change the answer, and is not implemented, is allowed only at its neutral value."""

    model_config = ConfigDict(allow_inf_nan=False)

    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=0, le=2**31)] | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] | None = None
    seed: int | None = None
    stream: bool | None = False
    stream_options: dict[str, bool] | None = None
    n: Literal[1] | None = None
    best_of: Literal[1] | None = None
    presence_penalty: Literal[0] | None = None
    frequency_penalty: Literal[0] | None = None
    logprobs: Literal[False] | None = None
    echo: Literal[False] | None = None
    logit_bias: Annotated[dict[str, Any], Field(max_length=0)] | None = None
    response_format: dict[Literal["type"], Literal["text"]] | None = None
    tools: Annotated[list[Any], Field(max_length=0)] | None = None
    suffix: None = None

    def prompt_tokens(self, model: Generator) -> list[int]:
        raise NotImplementedError

    def speech(self, model: Generator) -> Speech:
        own = model.config.rollout
        asked = self.max_completion_tokens or self.max_tokens or own.max_new_tokens
        given = self.model_dump(include={"temperature", "top_p", "top_k", "stop"}, exclude_none=True)
        if 0 < given.get("temperature", 0) < 1e-3:
            given["temperature"] = 0  # Dividing by it would overflow.
        settings = RolloutConfig.model_validate(
            own.model_dump() | given | {"max_new_tokens": min(asked, own.max_new_tokens)}
        )
        return Speech(*model.request(self.prompt_tokens(model), settings, self.seed))


class ChatBody(Settings):
    messages: list[Any]

    def prompt_tokens(self, model: Generator) -> list[int]:
        turns = messages.messages(self.messages, "messages")
        if (system := model.config.data.system) and turns[0]["role"] != "system":
            turns.insert(0, messages.say("system", system))
        return model.tokens(Chat(turns))


class TextBody(Settings):
    prompt: str | Annotated[list[str], Field(min_length=1, max_length=1)]

    def prompt_tokens(self, model: Generator) -> list[int]:
        text = messages.text(self.prompt if isinstance(self.prompt, str) else self.prompt[0], "prompt")
        return start_tokens(model.source.tokenizer) + model.renderer.plain_text(text) or [
            model.renderer.end_token
        ]


@dataclass
class Completion:
    worker: Generating
    name: str
    body: Settings
    speech: Speech
    id: str = field(default_factory=lambda: f"cmpl-{uuid.uuid4().hex}")

    async def whole(self) -> dict[str, Any]:
        text = "".join([piece async for piece in self._pieces()])
        return self._object(text, is_last=True) | self._usage()

    async def events(self) -> AsyncIterator[str]:
        async for piece in self._pieces():
            yield _event(self._object(piece, is_last=False))
        yield _event(last := self._object("", is_last=True))
        if (self.body.stream_options or {}).get("include_usage"):
            yield _event(last | {"choices": []} | self._usage())
        yield "data: [DONE]\n\n"

    async def _pieces(self) -> AsyncIterator[str]:
        with self.worker.submitted(self.speech) as job:
            while (piece := await job.receive()) is not None:
                yield piece

    def _object(self, text: str, *, is_last: bool) -> dict[str, Any]:
        content: dict[str, Any] = {"text": text}
        kind = "text_completion"
        if isinstance(self.body, ChatBody):
            content = {"delta" if self.body.stream else "message": messages.say("assistant", text)}
            kind = "chat.completion.chunk" if self.body.stream else "chat.completion"
        reason = ("stop" if self.speech.request.answer.finished else "length") if is_last else None
        choice = {"index": 0, **content, "logprobs": None, "finish_reason": reason}
        return {
            "id": self.id,
            "object": kind,
            "created": int(time.time()),
            "model": self.name,
            "choices": [choice],
        }

    def _usage(self) -> dict[str, Any]:
        asked, made = len(self.speech.request.prompt), len(self.speech.request.answer.tokens)
        return {"usage": {"prompt_tokens": asked, "completion_tokens": made, "total_tokens": asked + made}}


def _event(value: dict[str, Any]) -> str:
    return f"data: {json.dumps(value)}\n\n"
