"""The built-in reward functions."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ringwood.config.rewards import RewardConfig
from ringwood.errors import InputError, require_extra

ANSWER_COLUMNS = ("answer", "gt_answer", "ground_truth", "solution")


def built_in(settings: RewardConfig, columns: list[str], max_new_tokens: int) -> Callable[..., list[float]]:
    if settings.function == "regex":
        return partial(regex, re.compile(str(settings.pattern), re.DOTALL))
    if settings.function == "length":
        return partial(length, settings.target or 0, max_new_tokens)
    require_extra("math", "math_verify")
    column = next(
        (name for name in ([settings.column] if settings.column else ANSWER_COLUMNS) if name in columns), None
    )
    if column is None:
        raise InputError(
            f"The `math` reward needs the right answers: set its `column` to one of {', '.join(columns)}."
        )
    return partial(math, column)


def math(column: str, /, completions: list[Any], **columns: list[Any]) -> list[float]:
    """1 where the answer equals the column's, as mathematics."""
    from math_verify import verify

    scores = []
    for text, given in zip(map(_text, completions), columns[column], strict=True):
        if given is None or not (right := _final_answer(str(given), is_bare=True)):
            raise ValueError(f"no answer can be read from `{column}`")
        scores.append(float(verify(right, _final_answer(text, is_bare=False))))
    return scores


def regex(pattern: re.Pattern[str], /, completions: list[Any]) -> list[float]:
    return [float(bool(pattern.search(_text(completion)))) for completion in completions]


def length(target: int, most: int, /, completion_ids: list[list[int]]) -> list[float]:
    """0 at the target, and less by each token from it."""
    return [-abs(len(tokens) - target) / most for tokens in completion_ids]


def _final_answer(text: str, *, is_bare: bool) -> list[Any]:
    """What follows `####`; else what is boxed; else the last expression."""
    from math_verify import parse

    # In a model's answer `####` may also be a Markdown heading, so there only a number counts.
    if marked := re.findall(r"####[ \t]*(.+)" if is_bare else r"####[ \t]*([-$\d(\\].*)", text):
        text = marked[-1]
    is_latex = is_bare and re.search(r"[\\^]", text) and not re.search(r"\$|\\boxed", text)
    return parse(f"${text}$" if is_latex else text) or (parse(f"${text}$") if is_bare else [])


def _text(completion: Any) -> str:
    return completion if isinstance(completion, str) else completion[-1]["content"]
