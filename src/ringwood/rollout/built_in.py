"""The built-in reward functions that need no right answer."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ringwood.config.rewards import RewardConfig


def built_in(settings: RewardConfig, max_new_tokens: int) -> Callable[..., list[float]]:
    if settings.function == "regex":
        return partial(regex, re.compile(str(settings.pattern), re.DOTALL))
    return partial(length, settings.target or 0, max_new_tokens)


def regex(pattern: re.Pattern[str], /, completions: list[Any]) -> list[float]:
    return [float(bool(pattern.search(_text(completion)))) for completion in completions]


def length(target: int, most: int, /, completion_ids: list[list[int]]) -> list[float]:
    """0 at the target, and less by each token from it."""
    return [-abs(len(tokens) - target) / most for tokens in completion_ids]


def _text(completion: Any) -> str:
    return completion if isinstance(completion, str) else completion[-1]["content"]
