"""OpenAI's chat and text completions."""

import json
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ringwood.config.tasks import RolloutConfig
from ringwood.data import messages
from ringwood.data.shapes import Chat, with_settings
from ringwood.data.templates import start_tokens
from ringwood.inference.generator import Generator
from ringwood.inference.serving.workers import Generating
from ringwood.rollout.answering import Speech

Stop = Annotated[str, Field(min_length=1, max_length=256)]
MOST_MESSAGES = 2048  # As in OpenAI's API. Some templates take time by the square of their number.

# Fields that say who is asking, or how to bill or cache. They cannot change an answer.
LABELS = {
    "model", "user", "metadata", "safety_identifier", "service_tier", "parallel_tool_calls",
    "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options",
}  # fmt: skip
# What is not implemented is allowed only as null, or at the value that asks for nothing.
NEUTRAL: dict[str, Any] = {
    "n": 1, "best_of": 1, "echo": False, "suffix": "", "store": False,
    "presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1, "length_penalty": 1,
    "min_p": 0, "typical_p": 1, "min_tokens": 0, "ignore_eos": False, "stop_token_ids": [],
    "logprobs": False, "top_logprobs": 0, "logit_bias": {},
    "tools": [], "functions": [], "tool_choice": "none", "function_call": "none",
    "response_format": {"type": "text"}, "modalities": ["text"], "chat_template_kwargs": {},
}  # fmt: skip


class StreamOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    include_usage: bool | None = None
    include_obfuscation: Literal[False] | None = None


class Settings(BaseModel):
    """The fields that are honoured."""

    model_config = ConfigDict(allow_inf_nan=False)

    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, le=2**31)] | None = None
    """vLLM's clients send -1 for no limit."""
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] | None = None
    seed: int | None = None
    stream: bool | None = False
    stream_options: StreamOptions | None = None

    @model_validator(mode="before")
    @classmethod
    def _asks_for_nothing_else(cls, body: Any) -> Any:
        if isinstance(body, dict):
            known = cls.model_fields.keys() | LABELS
            refused = [name for name in body if name not in known and not _is_neutral(name, body[name])]
            if refused:
                names = ", ".join(f"`{name:.60}`" for name in refused[:20])
                raise messages.BadRecord(f"this server does not implement {names}")
        return body

    @property
    def most_tokens(self) -> int | None:
        return min(filter(None, (self.max_completion_tokens, self.max_tokens)), default=None)

    def prompt_tokens(self, model: Generator) -> list[int]:
        raise NotImplementedError

    def speech(self, model: Generator) -> Speech:
        own = model.config.rollout
        asked = self.most_tokens or own.longest_answer
        given = self.model_dump(include={"temperature", "top_p", "top_k", "stop"}, exclude_none=True)
        if 0 < given.get("temperature", 0) < 1e-3:
            given["temperature"] = 0  # Dividing by it would overflow.
        if self.top_k == -1:
            given["top_k"] = None
        settings = RolloutConfig.model_validate(
            own.model_dump() | given | {"max_new_tokens": min(asked, own.longest_answer)}
        )
        answering, request = model.request(self.prompt_tokens(model), settings, self.seed)
        return Speech(answering, request, is_message=isinstance(self, ChatBody))


class ChatBody(Settings):
    messages: Annotated[list[Any], Field(max_length=MOST_MESSAGES)]

    def prompt_tokens(self, model: Generator) -> list[int]:
        chat = Chat(messages.messages(self.messages, "messages"))
        if sum(len(turn.get("tool_calls", ())) for turn in chat.messages) > MOST_MESSAGES:
            raise messages.BadRecord(f"a chat may have at most {MOST_MESSAGES:,} tool calls")
        return model.tokens(with_settings(chat, model.config.data))


class TextBody(Settings):
    prompt: str | Annotated[list[str], Field(min_length=1, max_length=1)]

    def prompt_tokens(self, model: Generator) -> list[int]:
        text = messages.text(self.prompt if isinstance(self.prompt, str) else self.prompt[0], "prompt")
        tokens = start_tokens(model.source.tokenizer) + model.renderer.plain_text(text, model.limit)
        return tokens or [model.renderer.end_token]


@dataclass
class Completion:
    worker: Generating
    name: str
    body: Settings
    speech: Speech
    id: str = field(default_factory=lambda: f"cmpl-{uuid.uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    async def whole(self) -> dict[str, Any]:
        text = "".join([piece async for piece in self._pieces()])
        return self._object(text, is_first=True, is_last=True) | self._usage()

    async def events(self) -> AsyncIterator[str]:
        if isinstance(self.body, ChatBody):
            yield _event(self._object("", is_first=True))
        try:
            async for piece in self._pieces():
                yield _event(self._object(piece))
        except HTTPException as failure:  # The status has been sent, so clients look for the error here.
            yield _event(error_body(failure.status_code, failure.detail))
            return
        yield _event(last := self._object("", is_last=True))
        if self.body.stream_options and self.body.stream_options.include_usage:
            yield _event(last | {"choices": []} | self._usage())
        yield "data: [DONE]\n\n"

    async def _pieces(self) -> AsyncIterator[str]:
        with self.worker.submitted(self.speech) as job:
            while (piece := await job.receive()) is not None:
                yield piece

    def _object(self, text: str, *, is_first: bool = False, is_last: bool = False) -> dict[str, Any]:
        content: dict[str, Any] = {"text": text}
        kind = "text_completion"
        if isinstance(self.body, ChatBody):
            # Clients join the texts of a stream's deltas, so only the first may name the role.
            message = messages.say("assistant", text) if is_first else {"content": text}
            content = {"delta" if self.body.stream else "message": message}
            kind = "chat.completion.chunk" if self.body.stream else "chat.completion"
        reason = ("stop" if self.speech.request.answer.finished else "length") if is_last else None
        choice = {"index": 0, **content, "logprobs": None, "finish_reason": reason}
        return {
            "id": self.id,
            "object": kind,
            "created": self.created,
            "model": self.name,
            "choices": [choice],
        } | (self._lowered() if reason == "length" else {})

    def _lowered(self) -> dict[str, str]:
        """Said where the limit that cut the answer off is not the client's own."""
        asked, allowed = self.body.most_tokens or 0, self.speech.request.max_new_tokens
        cause = "the server's `rollout.max_new_tokens`, or the model's length"
        return {"warning": f"`max_tokens` was lowered to {allowed:,} by {cause}."} if asked > allowed else {}

    def _usage(self) -> dict[str, Any]:
        asked, made = len(self.speech.request.prompt), len(self.speech.request.answer.tokens)
        return {"usage": {"prompt_tokens": asked, "completion_tokens": made, "total_tokens": asked + made}}


def error_body(status: int, message: str) -> dict[str, Any]:
    return {
        "error": {"message": message, "type": "invalid_request_error" if status < 500 else "server_error"}
    }


def _is_neutral(name: str, value: Any) -> bool:
    neutral = NEUTRAL.get(name)
    # In Python 0 equals False, but `logprobs: 0` asks for the sampled tokens' own.
    return value is None or (value == neutral and isinstance(value, bool) == isinstance(neutral, bool))


def _event(value: dict[str, Any]) -> str:
    return f"data: {json.dumps(value)}\n\n"
