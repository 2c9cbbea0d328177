"""Rewards for sampled answers, from models and from functions. Both read the answers' decoded text."""

import copy
import importlib
import inspect
import math
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from ringwood.config.rewards import BUILT_IN_REWARDS, RewardConfig
from ringwood.data.messages import BadRecord, say
from ringwood.data.readers import Prompt
from ringwood.data.rendering import Renderer
from ringwood.errors import InputError, did_you_mean, first_line
from ringwood.forest.batch import Branch
from ringwood.models import building
from ringwood.models.loading import ModelSource
from ringwood.models.runner import Runner
from ringwood.rollout.built_in import built_in

type Scores = NDArray[np.float64]
"""A score for each exchange; NaN where a function gave None, to say that it does not apply."""


@dataclass(frozen=True)
class Exchange:
    prompt: Prompt
    answer: str
    answer_tokens: list[int]


class Reward(Protocol):
    def __call__(self, exchanges: Sequence[Exchange], /) -> tuple[Scores, dict[str, float]]:
        """The scores, and any other figures worth logging."""


class Rewards:
    def __init__(self, runner: Runner, columns: list[str]) -> None:
        self.parts: dict[str, tuple[float, Reward]] = {}
        for index, settings in enumerate(runner.config.rewards):
            key = f"rewards.{index}"
            name = settings.name or _default_name(settings)
            reward = (
                ModelReward(key, settings, runner)
                if settings.model
                else FunctionReward(key, settings, runner, columns)
            )
            self.parts[f"{name}_{index}" if name in self.parts else name] = settings.weight, reward

    @property
    def models(self) -> list[ModelReward]:
        return [reward for _, reward in self.parts.values() if isinstance(reward, ModelReward)]

    def __call__(self, exchanges: Sequence[Exchange]) -> tuple[Scores, dict[str, float]]:
        """Each exchange's weighted sum, and each reward's mean."""
        total, metrics = np.zeros(len(exchanges)), {}
        for name, (weight, reward) in self.parts.items():
            scores, others = reward(exchanges)
            total += weight * np.nan_to_num(scores)
            if not np.isnan(scores).all():
                metrics[f"reward/{name}"] = float(np.nanmean(scores))
            metrics |= {f"reward/{name}/{key}": value for key, value in others.items()}
        return total, {"reward": float(total.mean()), **metrics}


class ModelReward:
    """A classifier's score or, if it has several classes, the probability of one."""

    def __init__(self, key: str, settings: RewardConfig, runner: Runner) -> None:
        self.source = ModelSource.named(f"{key}.model", settings.model, runner.config)
        self.renderer = Renderer(self.source.tokenizer)
        self.runner = runner
        self.network = runner.place(
            key, building.scorer(self.source, runner.frozen_dtype, trained=False), trained=False
        )
        self.label = self._label(key, settings.label)

    def __call__(self, exchanges: Sequence[Exchange]) -> tuple[Scores, dict[str, float]]:
        texts = [self._tokens(exchange) for exchange in exchanges]
        fitted = [self.network.readable(tokens, self.source.max_length) for tokens in texts]
        logits = torch.cat(
            self.runner.infer(self.network, [Branch.read_at_end(tokens) for tokens in fitted])
        ).double()
        if self.label is None:
            scores = logits[:, 0]
        elif self.network.model.config.problem_type == "multi_label_classification":
            scores = logits[:, self.label].sigmoid()
        else:
            scores = logits.softmax(-1)[:, self.label]
        if not scores.isfinite().all():
            raise InputError(f"`{self.source.key}`: {self.source.name} gives scores that are not finite.")
        cut = sum(len(text) > (self.source.max_length or math.inf) for text in texts)
        return scores.numpy(), {"cut": cut / len(texts)} if cut else {}

    def _tokens(self, exchange: Exchange) -> list[int]:
        try:
            return self.renderer.scored(exchange.prompt.chat.followed_by([say("assistant", exchange.answer)]))
        except BadRecord as error:
            raise InputError(f"{exchange.prompt.place}: for `{self.source.key}`, {error}.") from None

    def _label(self, key: str, label: int | str | None) -> int | None:
        labels = self.network.model.config.id2label
        if len(labels) == 1:
            if label is not None:
                raise InputError(f"`{key}.label`: {self.source.name} gives a single score; remove the key.")
            return None
        known = {str(index): index for index in labels} | {
            name.lower(): index for index, name in labels.items()
        }
        if label is None or str(label).lower() not in known:
            raise InputError(f"`{key}.label`: name the class to reward, one of {', '.join(labels.values())}.")
        return known[str(label).lower()]


class FunctionReward:
    """`f(prompts, completions, **columns) -> list[float | None]`, as in TRL."""

    def __init__(self, key: str, settings: RewardConfig, runner: Runner, columns: list[str]) -> None:
        self.key = f"`{key}.function` ({_default_name(settings)})"
        if settings.function in BUILT_IN_REWARDS:
            self.function: Callable[..., Any] = built_in(
                settings, columns, runner.config.rollout.max_new_tokens
            )
        else:
            self.function = (
                settings.function if callable(settings.function) else self._import(str(settings.function))
            )
        self.columns = columns
        self.mesh = runner.mesh

    def __call__(self, exchanges: Sequence[Exchange]) -> tuple[Scores, dict[str, float]]:
        # Once, on the whole step: a function that compares answers must not depend on the layout.
        return self.mesh.once(lambda: self._score(exchanges)), {}

    def _score(self, exchanges: Sequence[Exchange]) -> Scores:
        try:
            returned = self.function(**self._arguments(exchanges))
        except Exception as error:
            raise InputError(f"{self.key}{self._culprit(exchanges)} raised {_describe(error)}") from error
        if (
            not hasattr(returned, "__len__")
            or isinstance(returned, str | dict)
            or len(returned) != len(exchanges)
        ):
            raise InputError(
                f"{self.key} must return a list of {len(exchanges)} scores, not {returned!r:.80}."
            )
        return np.array([self._number(*pair) for pair in zip(returned, exchanges, strict=True)])

    def _culprit(self, exchanges: Sequence[Exchange]) -> str:
        """The first record on which the function also fails alone."""
        for exchange in exchanges:
            try:
                self.function(**self._arguments([exchange]))
            except Exception:
                return f", for {exchange.prompt.place},"
        return ""

    def _number(self, score: Any, exchange: Exchange) -> float:
        if score is None:
            return math.nan
        if not hasattr(score, "__float__") or not math.isfinite(float(score)):
            raise InputError(
                f"{self.key} gave {score!r:.60} for {exchange.prompt.place}. Return a finite number, or None."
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
            [say("assistant", exchange.answer)] if chat.text is None else exchange.answer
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
        except Exception as error:
            raise InputError(f"{self.key}: cannot import {place}: {_describe(error)}") from error
        if not callable(names.get(name)):
            raise InputError(f"{self.key}: {place} has no function `{name}`.{did_you_mean(name, names)}")
        return names[name]


def _describe(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_users = Path(frame.filename).parent != Path(__file__).parent and not frame.filename.startswith("<")
    return (
        f"{type(error).__name__}: {first_line(error)}"
        + f" ({frame.filename}, line {frame.lineno})." * is_users
    )


def _default_name(settings: RewardConfig) -> str:
    if settings.model:
        path = Path(settings.model)
        return path.parent.name if path.name == "model" and path.parent.name else path.name
    if callable(settings.function):
        return getattr(settings.function, "__name__", "function").strip("<>")
    return str(settings.function).rpartition(":")[2]
