"""The routes, and the limits and the key that guard them."""

import asyncio
import json
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, nullcontext
from typing import Any

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException as Refusal
from starlette.requests import ClientDisconnect

from ringwood.console import say
from ringwood.data.files import Record
from ringwood.data.limits import require_shallow
from ringwood.data.messages import BadRecord
from ringwood.errors import InputError
from ringwood.inference.generator import Generator
from ringwood.inference.predictors import Predictor
from ringwood.inference.serving.openai import ChatBody, Completion, Settings, TextBody, error_body
from ringwood.inference.serving.workers import Generating, Predicting, Worker

MOST_BYTES = 2**20
LARGE_BYTES = 2**15
MOST_RECORDS = 1024
BODY_SECONDS = 30
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def listen(host: str, port: int) -> socket.socket:
    """Done first, so that a taken port is reported before the model loads."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from None


def serve(model: Predictor, name: str, listener: socket.socket, key: str | None) -> None:
    host, port, *_ = listener.getsockname()
    app = make_app(model, name, key, is_local=host in LOOPBACK)
    say(f"Serving {name} at http://{f'[{host}]' if ':' in host else host}:{port}")
    if not key and host not in LOOPBACK:
        say("Anyone who can reach that address can use the model. Set RINGWOOD_API_KEY to require a key.")
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)).run([listener])


def make_app(model: Predictor, name: str, key: str | None, *, is_local: bool) -> FastAPI:
    async def guard(request: Request) -> None:
        if key:
            given = request.headers.get("authorization", "").encode()
            if not secrets.compare_digest(given, f"Bearer {key}".encode()):
                raise HTTPException(401, "Send the API key, as `Authorization: Bearer KEY`.")
        # With no key, a web page must not reach a local model, directly or by pointing its own name here.
        elif is_local and (request.headers.get("origin") or _host(request) not in LOOPBACK):
            raise HTTPException(403, "Without an API key, only programs on this machine are served.")

    routes = APIRouter(dependencies=[Depends(guard)])
    worker = _generating(routes, model, name) if isinstance(model, Generator) else _predicting(routes, model)

    @routes.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {
            "object": "list",
            "data": [{"id": name, "object": "model", "created": 0, "owned_by": "ringwood"}],
        }

    app = FastAPI(openapi_url=None)
    app.include_router(routes)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "requests": worker.places_taken, "in_progress": len(worker.jobs)}

    @app.exception_handler(Refusal)
    async def explain(request: Request, refusal: Refusal) -> Response:
        return _json(error_body(refusal.status_code, refusal.detail), refusal.status_code, refusal.headers)

    return app


def _generating(routes: APIRouter, model: Generator, name: str) -> Worker[Any]:
    worker, reader = Generating(model), _Reader()

    async def complete(request: Request, kind: type[Settings]) -> Response:
        def completion_of(value: Any) -> Completion:
            body = kind.model_validate(value)
            return Completion(worker, name, body, body.speech(model))

        with ExitStack() as held:
            held.enter_context(worker.place())
            try:
                completion = await reader.read(request, completion_of)
            except ValidationError as error:
                problem = error.errors()[0]
                raise HTTPException(
                    400, f"`{next(iter(problem['loc']), 'body')}`: {problem['msg']}."
                ) from None
            except BadRecord as error:
                raise HTTPException(400, f"Cannot answer: {error}.") from None
            if completion.body.stream:
                return _Events(completion.events(), held.pop_all())
            return await _unless_the_client_leaves(request, completion.whole())

    @routes.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        return await complete(request, ChatBody)

    @routes.post("/v1/completions")
    async def text(request: Request) -> Response:
        return await complete(request, TextBody)

    return worker


def _predicting(routes: APIRouter, model: Predictor) -> Worker[Any]:
    worker, reader = Predicting(model), _Reader()

    @routes.post("/predict")
    async def predict(request: Request) -> Response:
        """A record gives a result, and a list gives a list."""
        with worker.place():
            body = await reader.read(request, lambda value: value)
            values = body if isinstance(body, list) else [body]
            if len(values) > MOST_RECORDS:
                raise HTTPException(413, f"Send at most {MOST_RECORDS:,} records at a time.")

            async def results() -> Any:
                with worker.submitted(
                    [Record(f"record {n}", value) for n, value in enumerate(values, 1)]
                ) as job:
                    found = await job.receive()
                return found if isinstance(body, list) else found[0]

            return await _unless_the_client_leaves(request, results())

    return worker


class _Events(StreamingResponse):
    """Frees the request's place however the stream ends."""

    def __init__(self, events: Any, held: ExitStack) -> None:
        super().__init__(events, media_type="text/event-stream")
        self.events = events
        self.held = held

    async def __call__(self, *connection: Any) -> None:
        with self.held:
            try:
                await super().__call__(*connection)
            except ClientDisconnect:
                pass
            finally:
                await self.events.aclose()


class _Reader:
    """Reads bodies in threads, so that the event loop goes on serving.

    Large ones take turns. Together they would fill the pool of threads, and a small one would wait for all.
    """

    def __init__(self) -> None:
        self.turn = asyncio.Lock()

    async def read[T](self, request: Request, convert: Callable[[Any], T]) -> T:
        data = await _received(request)
        async with self.turn if len(data) > LARGE_BYTES else nullcontext():
            return await asyncio.to_thread(lambda: convert(_parsed(data)))


async def _received(request: Request) -> bytearray:
    data = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                data += chunk
                if len(data) > MOST_BYTES:
                    raise HTTPException(413, f"A request may have at most {MOST_BYTES:,} bytes.")
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, f"The request did not arrive whole within {BODY_SECONDS} seconds.") from None
    return data


def _parsed(data: bytearray) -> Any:
    try:
        value = json.loads(data)
        require_shallow(value)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # Refuses half of a surrogate pair.
    except (ValueError, RecursionError, BadRecord) as error:
        raise HTTPException(400, f"The body is not JSON that can be read: {error!s:.200}.") from None
    return value


async def _unless_the_client_leaves(request: Request, work: Awaitable[Any]) -> Response:
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        return _json(working.result()) if working.done() else Response(status_code=499)
    finally:
        working.cancel()
        leaving.cancel()


def _host(request: Request) -> str:
    host = request.headers.get("host", "")
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _json(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(value), status, headers, media_type="application/json")
