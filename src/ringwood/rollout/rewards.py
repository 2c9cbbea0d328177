"""Rewards for sampled answers, from models and from functions. Both read the answers' decoded text."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from ringwood.config.rewards import BUILT_IN_REWARDS, RewardConfig
from ringwood.data.messages import BadRecord, say
from ringwood.data.readers import Prompt
from ringwood.data.rendering import Renderer
from ringwood.data.shapes import with_settings
from ringwood.errors import InputError
from ringwood.forest.batch import Branch
from ringwood.models import building
from ringwood.models.labellers import Scorer
from ringwood.models.loading import ModelSource
from ringwood.models.runner import Runner
from ringwood.rollout.answering import Exchange
from ringwood.rollout.built_in import built_in
from ringwood.rollout.functions import FunctionReward
from ringwood.rollout.maths.reward import MathReward
from ringwood.rollout.scores import Marks, Scores, summary

type Reward = Callable[[Sequence[Exchange]], Marks]


class Rewards:
    def __init__(self, runner: Runner, columns: list[str]) -> None:
        self.parts: dict[str, tuple[float, Reward]] = {}
        for index, settings in enumerate(runner.config.rewards):
            name = settings.name or _default_name(settings)
            reward = _reward(f"rewards.{index}", settings, runner, columns)
            self.parts[f"{name}_{index}" if name in self.parts else name] = settings.weight, reward

    @property
    def models(self) -> list[ModelReward]:
        return [reward for _, reward in self.parts.values() if isinstance(reward, ModelReward)]

    def require_golds(self, prompts: Callable[[], Iterable[Prompt]]) -> None:
        for _, reward in self.parts.values():
            if isinstance(reward, MathReward):
                reward.require_golds(prompts())

    def __call__(
        self, exchanges: Sequence[Exchange], names: Sequence[str] = ()
    ) -> tuple[Scores, dict[str, float | None]]:
        """Each exchange's weighted sum over the rewards that apply to it, and each reward's mean."""
        total, is_scored = np.zeros(len(exchanges)), np.zeros(len(exchanges), bool)
        metrics: dict[str, float | None] = {}
        for name in names or self.parts:
            weight, reward = self.parts[name]
            marks = reward(exchanges)
            metrics |= summary(f"reward/{name}", marks.scores)
            metrics |= {f"reward/{name}/{key}": value for key, value in marks.figures.items()}
            if weight:  # Otherwise it is only logged.
                total += weight * np.nan_to_num(marks.scores)
                total[list(marks.undecided)] = np.nan
                is_scored |= ~np.isnan(marks.scores)
        total[~is_scored] = np.nan
        return total, summary("reward", total) | metrics


class ModelReward:
    """A classifier's score or, if it has several classes, the probability of one."""

    def __init__(self, key: str, settings: RewardConfig, runner: Runner) -> None:
        self.source = ModelSource.named(f"{key}.model", settings.model, runner.config)
        self.renderer = Renderer(
            self.source.tokenizer, reads_pairs=runner.config.defaults > 1 and takes_pairs(self.source)
        )
        self.as_trained = runner.config.data.model_copy(
            update={"system": None, "template_kwargs": {}} | self.source.about.get("data", {})
        )
        self.runner = runner
        self.network = runner.place(
            key, building.scorer(self.source, runner.frozen_dtype, trained=False), trained=False
        )
        self.label = self._label(key, settings.label)

    def __call__(self, exchanges: Sequence[Exchange]) -> Marks:
        texts = [self._tokens(exchange) for exchange in exchanges]
        branches = [to_score(tokens, self.network, self.renderer, self.source.max_length) for tokens in texts]
        logits = torch.cat(self.runner.infer(self.network, branches)).double()
        if self.label is None:
            scores = logits[:, 0]
        elif self.network.model.config.problem_type == "multi_label_classification":
            scores = logits[:, self.label].sigmoid()
        else:
            scores = logits.softmax(-1)[:, self.label]
        if not scores.isfinite().all():
            raise InputError(f"`{self.source.key}`: {self.source.name} gives scores that are not finite.")
        cut = sum(len(text) > (self.source.max_length or math.inf) for text in texts)
        return Marks(scores.numpy(), {"cut": cut / len(texts)} if cut else {})

    def _tokens(self, exchange: Exchange) -> list[int]:
        chat = exchange.prompt.chat.followed_by([say("assistant", exchange.answer)])
        try:
            return self.renderer.scored(with_settings(chat, self.as_trained))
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


def takes_pairs(source: ModelSource) -> bool:
    """Whether an encoder reads a prompt and its answer as two segments.

    Someone else's does if it gives one score. With several classes it judges one text, as for sentiment.
    """
    return bool(source.about.get("takes_pairs")) if source.about else len(source.labels) == 1


def to_score(tokens: list[int], network: Scorer, renderer: Renderer, limit: int | None) -> Branch:
    tokens = network.readable(tokens, limit)
    return Branch.read_at_end(tokens, renderer.second_segment(tokens))


def _reward(key: str, settings: RewardConfig, runner: Runner, columns: list[str]) -> Reward:
    if (function := settings.function) is None:
        return ModelReward(key, settings, runner)
    key = f"`{key}.function` ({_default_name(settings)})"
    if function == "math":
        return MathReward(key, settings.column, runner.config, runner.mesh)
    if function in BUILT_IN_REWARDS:
        function = built_in(settings, runner.config.rollout.longest_answer)
    return FunctionReward(key, function, columns, runner.mesh)


def _default_name(settings: RewardConfig) -> str:
    if settings.model:
        path = Path(settings.model)
        return path.parent.name if path.name == "model" and path.parent.name else path.name
    if callable(settings.function):
        return getattr(settings.function, "__name__", "function").strip("<>")
    return str(settings.function).rpartition(":")[2]
