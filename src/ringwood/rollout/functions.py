"""A user's reward function: importing it, calling it, and reading what it returns."""

import asyncio
import copy
import importlib
import inspect
import math
import runpy
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence, ValuesView
from functools import cache
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from ringwood.data.messages import say
from ringwood.errors import InputError, did_you_mean, first_line
from ringwood.parallel.mesh import Mesh
from ringwood.rollout.answering import Exchange
from ringwood.rollout.scores import Marks, Scores

# What an odd record causes. Anything else, such as an outage, is no reason to call a function again.
RECORD_ERRORS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
# A function that took longer than this to fail is too dear to call again.
QUICK_SECONDS = 5


class FunctionReward:
    """`f(prompts, completions, **columns) -> list[float | None]`, as in TRL."""

    def __init__(self, key: str, function: str | Callable[..., Any], columns: list[str], mesh: Mesh) -> None:
        self.key = key
        self.function = function if callable(function) else self._import(function)
        self.columns = columns
        self.mesh = mesh

    def __call__(self, exchanges: Sequence[Exchange]) -> Marks:
        # Once, on the whole step: a function that compares answers must not depend on the layout.
        return Marks(self.mesh.once(lambda: self._score(exchanges)))

    def _score(self, exchanges: Sequence[Exchange]) -> Scores:
        start = time.monotonic()
        try:
            returned = self._call(exchanges)
        except (Exception, SystemExit) as error:
            is_traceable = isinstance(error, RECORD_ERRORS) and time.monotonic() - start < QUICK_SECONDS
            culprit = self._culprit(exchanges, type(error)) if is_traceable else None
            where = f", for {culprit}," if culprit else ""
            raise InputError(f"{self.key}{where} raised {_describe(error)}") from error
        if not isinstance(returned, list) or len(returned) != len(exchanges):
            raise InputError(
                f"{self.key} must return a list of {len(exchanges)} scores, not {returned!r:.80}."
            )
        return np.array([self._number(*pair) for pair in zip(returned, exchanges, strict=True)])

    def _call(self, exchanges: Sequence[Exchange]) -> Any:
        """A list, if the function gives anything like one."""
        returned = self.function(**self._arguments(exchanges))
        returned = _as_python(_awaited(returned) if inspect.isawaitable(returned) else returned)
        if isinstance(returned, Sequence | Iterator | ValuesView) and not isinstance(returned, str | bytes):
            return list(islice(returned, len(exchanges) + 1))
        return returned

    def _culprit(self, exchanges: Sequence[Exchange], kind: type[BaseException]) -> str | None:
        """The first record on which the function fails alone. Halving finds it for one step's cost."""

        def fails(groups: list[list[Exchange]]) -> bool:
            try:
                self._call(list(chain.from_iterable(groups)))
            except (Exception, SystemExit) as error:
                return isinstance(error, kind)
            return False

        suspects = [list(own) for _, own in groupby(exchanges, key=lambda exchange: exchange.prompt.place)]
        is_proven = True
        while half := len(suspects) // 2:
            is_proven = fails(suspects[:half])
            suspects = suspects[:half] if is_proven else suspects[half:]
        return suspects[0][0].prompt.place if is_proven or fails(suspects) else None

    def _number(self, given: Any, exchange: Exchange) -> float:
        score = _as_python(given)
        if isinstance(score, list) and len(score) == 1:  # A row of a model's logits.
            (score,) = score
        if score is None:
            return math.nan
        if not hasattr(score, "__float__") or not math.isfinite(float(score)):
            raise InputError(
                f"{self.key} gave {given!r:.60} for {exchange.prompt.place}. Return a finite number, or None."
            )
        return float(score)

    def _arguments(self, exchanges: Sequence[Exchange]) -> dict[str, Any]:
        """Prompts and completions are text or messages, whichever the records have."""
        chats = [exchange.prompt.chat for exchange in exchanges]
        arguments = {
            name: [exchange.prompt.columns.get(name) for exchange in exchanges] for name in self.columns
        }
        arguments["prompts"] = [chat.as_given for chat in chats]
        arguments["completions"] = [
            [say("assistant", exchange.completion)] if chat.text is None else exchange.completion
            for chat, exchange in zip(chats, exchanges, strict=True)
        ]
        arguments["completion_ids"] = [exchange.answer_tokens for exchange in exchanges]
        parameters = inspect.signature(self.function).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        # A copy, so that a function that edits its arguments changes nothing for the next reward.
        return copy.deepcopy(
            {name: values for name, values in arguments.items() if takes_any or name in parameters}
        )

    def _import(self, reference: str) -> Callable[..., Any]:
        place, _, name = reference.rpartition(":")
        try:
            if place.endswith(".py"):
                if (folder := str(Path(place).parent)) not in sys.path:
                    sys.path.append(folder)  # For the modules beside it.
                names = runpy.run_path(place, run_name=Path(place).stem)
            else:
                names = vars(importlib.import_module(place))
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.key}: cannot import {place}: {_describe(error)}") from error
        if not callable(names.get(name)):
            raise InputError(f"{self.key}: {place} has no function `{name}`.{did_you_mean(name, names)}")
        return names[name]


def _as_python(value: Any) -> Any:
    """Tensors, arrays and their scalars -> lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def _awaited(work: Awaitable[Any]) -> Any:
    async def outcome() -> Any:
        try:
            return await work
        except SystemExit as exit:  # It would stop the loop, and leave us waiting.
            return exit

    if isinstance(result := asyncio.run_coroutine_threadsafe(outcome(), _loop()).result(), SystemExit):
        raise result
    return result


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for all calls, since a client's connections belong to a loop.

    It has a thread of its own, because in a notebook the caller's already runs a loop.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _describe(error: BaseException) -> str:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    file = frame.f_code.co_filename
    is_users = Path(file).parent != Path(__file__).parent and not file.startswith("<")
    where = f" ({file}, line {line})" if is_users else ""
    return f"{type(error).__name__}: {first_line(error)}{where}."
