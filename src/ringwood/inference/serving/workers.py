"""The one thread that runs the model, and batches whatever requests are waiting for it."""

import asyncio
import queue
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from fastapi import HTTPException

from ringwood.data.files import Record
from ringwood.errors import InputError
from ringwood.inference.generator import Generator
from ringwood.inference.predictors import Predictor
from ringwood.rollout.answering import Speech

MOST_REQUESTS = 256
# Clients that send together are worth waiting for: one pass then reads all their prompts.
GATHERING_SECONDS = 0.005


@dataclass(eq=False)
class Job[T]:
    """A request's work, and the way back to the coroutine that waits for it."""

    work: T
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    results: asyncio.Queue[Any] = field(default_factory=asyncio.Queue)
    abandoned: bool = False

    def send(self, result: Any) -> None:
        with suppress(RuntimeError):  # The server has shut down.
            self.loop.call_soon_threadsafe(self.results.put_nowait, result)

    async def receive(self) -> Any:
        if isinstance(result := await self.results.get(), Exception):
            raise result
        return result


class Worker[T](ABC):
    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[Job[T]] = queue.SimpleQueue()
        self.jobs: list[Job[T]] = []
        self.places_taken = 0
        threading.Thread(target=self._run, daemon=True).start()

    @contextmanager
    def place(self) -> Iterator[None]:
        """Held by a request from its arrival until its response ends, or its client leaves."""
        if self.places_taken >= MOST_REQUESTS:
            raise HTTPException(429, f"{MOST_REQUESTS} requests are already under way.", {"Retry-After": "1"})
        self.places_taken += 1
        try:
            yield
        finally:
            self.places_taken -= 1

    @contextmanager
    def submitted(self, work: T) -> Iterator[Job[T]]:
        job = Job(work)
        self.inbox.put(job)
        try:
            yield job
        finally:
            job.abandoned = True

    @abstractmethod
    def advance(self, arrivals: list[Job[T]]) -> None:
        """Work on `jobs`, which include the arrivals, and leave there the ones that are not done."""

    def reset(self) -> None:
        self.jobs = []

    def _arrivals(self) -> list[Job[T]]:
        arrivals = [] if self.jobs else [self.inbox.get()]
        with suppress(queue.Empty):
            while True:
                more_are_coming = bool(arrivals) and self.places_taken > len(self.jobs) + len(arrivals)
                arrivals.append(self.inbox.get(more_are_coming, GATHERING_SECONDS))
        return arrivals

    def _run(self) -> None:
        while True:
            arrivals = self._arrivals()
            self.jobs += arrivals
            try:
                self.advance(arrivals)
            except Exception as error:  # Such as running out of memory. Later requests may still succeed.
                traceback.print_exc()
                for job in self.jobs:
                    job.send(HTTPException(500, f"The model failed: {type(error).__name__}."))
                self.reset()


class Generating(Worker[Speech]):
    """Sends each job its text in pieces, and then None."""

    def __init__(self, model: Generator) -> None:
        self.batch = model.batch()
        super().__init__()

    def advance(self, arrivals: list[Job[Speech]]) -> None:
        self.batch.waiting.extend(job.work.request for job in arrivals)
        for job in self.jobs:
            job.work.request.abandoned = job.abandoned
        grown = set(self.batch.step())
        for job in self.jobs:
            if job.work.request in grown and (text := job.work.more()):
                job.send(text)
            if job.work.request.is_done:
                job.send(None)
        self.jobs = [job for job in self.jobs if not job.work.request.is_done]
        if not self.jobs:
            self.reset()

    def reset(self) -> None:
        super().reset()
        self.batch.clear()


class Predicting(Worker[list[Record]]):
    def __init__(self, model: Predictor) -> None:
        self.model = model
        super().__init__()

    def advance(self, arrivals: list[Job[list[Record]]]) -> None:
        jobs = [job for job in self.jobs if not job.abandoned]
        try:
            self._answer(jobs)
        except InputError:  # One client's mistake must not fail the others.
            for job in jobs:
                try:
                    self._answer([job])
                except InputError as error:
                    job.send(HTTPException(400, str(error)))
        self.reset()

    def _answer(self, jobs: list[Job[list[Record]]]) -> None:
        results = iter(list(self.model.stream(record for job in jobs for record in job.work)))
        for job in jobs:
            job.send([next(results) for _ in job.work])
