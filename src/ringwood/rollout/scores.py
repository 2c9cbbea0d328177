"""What a reward says of a step's answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

type Scores = NDArray[np.float64]
"""One for each answer, with NaN for no score."""


@dataclass(frozen=True)
class Marks:
    scores: Scores
    """Where there is none, the reward does not apply, and the answer has the sum of the others."""
    figures: dict[str, float] = field(default_factory=dict)
    undecided: Sequence[int] = ()
    """Answers to which it applies, but which it could not judge. They have no sum at all."""


def summary(name: str, scores: Scores) -> dict[str, float | None]:
    """The mean of the scores that there are, and the share that are missing."""
    missing = np.isnan(scores)
    mean = None if missing.all() else float(scores[~missing].mean())
    key = "unscored" if name == "reward" else f"{name}/unscored"
    return {name: mean} | ({key: float(missing.mean())} if missing.any() else {})


def or_none(score: float) -> float | None:
    """JSON has no NaN."""
    return None if math.isnan(score) else score
