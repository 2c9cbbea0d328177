"""Equality as mathematics, by math-verify, within a time limit."""

import math
import signal
import threading
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

SECONDS = 5


def equal(gold: str, answer: str, *, is_prose: bool) -> bool | None:
    """Both are LaTeX, unless the answer is prose, whose last expression counts. None if time ran out."""
    if threading.current_thread() is threading.main_thread():
        return _compare(gold, answer, is_prose, SECONDS)
    return _worker().submit(_compare, gold, answer, is_prose, SECONDS).result()


@cache
def _worker() -> Executor:
    """math-verify's time limit is a signal, which only a main thread can take: here, another process's."""
    from joblib.externals.loky import ProcessPoolExecutor

    # Ctrl-C reaches the worker too, which must live to finish the step.
    return ProcessPoolExecutor(
        1, timeout=60, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )


def _compare(gold: str, answer: str, is_prose: bool, seconds: int) -> bool | None:
    from math_verify import parse, verify
    from math_verify.errors import TimeoutException
    from math_verify.utils import timeout

    try:
        right = _expression(gold, seconds)
        given = (
            parse(answer, parsing_timeout=seconds, raise_on_error=True)
            if is_prose
            else _expression(answer, seconds)
        )
        agree = partial(verify, right, given, timeout_seconds=seconds, raise_on_error=True)
        if not agree():
            return False
        # It rounds to six decimals, at which all small numbers are equal.
        decimals = timeout(seconds)(_decimals)([*right, *given])
        return decimals <= 6 or agree(float_rounding=decimals, numeric_precision=max(15, decimals + 1))
    except TimeoutException:
        return None
    except Exception:  # SymPy raises errors of every kind on nonsense, which is no right answer.
        return False


def _decimals(parsed: list[Any]) -> int:
    """How many it takes to show five figures of the smallest number in these expressions."""
    from sympy import Expr, Float, log, preorder_traversal  # type: ignore[import-untyped]

    parts = preorder_traversal([each for each in parsed if not isinstance(each, str)])
    sizes = [abs(part.evalf()) for part in parts if isinstance(part, Expr) and part.is_number]
    smallest = min((size for size in sizes if isinstance(size, Float) and size > 0), default=1)
    return 4 - math.floor(log(smallest, 10).evalf())


@lru_cache(maxsize=1024)
def _expression(latex: str, seconds: int) -> list[Any]:
    """Read whole or not at all. math-verify's own units are off: they would read `4ab` and `4t` as 4."""
    from math_verify import LatexExtractionConfig, parse

    usual = LatexExtractionConfig().normalization_config
    whole = LatexExtractionConfig(boxed_match_priority=0, normalization_config=replace(usual, units=False))
    return parse(
        rf"\boxed{{{latex}}}",
        [whole],
        extraction_mode="first_match",
        parsing_timeout=seconds,
        raise_on_error=True,
    )
