"""1 for a right answer and 0 for a wrong one, against golds that were all read before training."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from ringwood.config.schema import Config
from ringwood.console import say
from ringwood.data.messages import BadRecord
from ringwood.data.readers import Prompt
from ringwood.data.survey import PLACES_SHOWN
from ringwood.errors import InputError, require_extra
from ringwood.parallel.mesh import Mesh
from ringwood.rollout.answering import Exchange
from ringwood.rollout.maths import marks
from ringwood.rollout.maths.gold import gold_answers
from ringwood.rollout.maths.grading import grade
from ringwood.rollout.scores import Marks


class MathReward:
    def __init__(self, key: str, column: str | None, config: Config, mesh: Mesh) -> None:
        require_extra("math", "math_verify")
        self.key = key
        self.column = column
        self.mesh = mesh
        self.may_skip = config.data.bad_records == "skip" or config.defaults == 1

    def require_golds(self, prompts: Iterable[Prompt]) -> None:
        problems, good = {}, 0
        for prompt in prompts:
            try:
                gold_answers(prompt.columns, self.column)
                good += 1
            except BadRecord as error:
                problems[prompt.place] = f"{prompt.place}: {error}."
        if not problems:
            return
        many = "s" if len(problems) > 1 else ""
        lines = [
            f"{self.key} finds no right answer in {len(problems):,} record{many}:",
            *list(problems.values())[:PLACES_SHOWN],
        ]
        if not good:
            raise InputError("\n".join([*lines, "Name the field that holds them in the reward's `column`."]))
        if not self.may_skip:
            advice = "Mend them or, to give them no score from this reward, set data.bad_records=skip."
            raise InputError("\n".join([*lines, advice]))
        say("\n".join([*lines, "It gives them no score."]))

    def __call__(self, exchanges: Sequence[Exchange]) -> Marks:
        # Once, since the ranks must agree on which comparisons ran out of time.
        return self.mesh.once(lambda: self._marks(exchanges))

    def _marks(self, exchanges: Sequence[Exchange]) -> Marks:
        scores, undecided = np.full(len(exchanges), np.nan), []
        graded = cache(grade)  # A group's answers are often the same.
        for index, exchange in enumerate(exchanges):
            try:
                golds = tuple(gold_answers(exchange.prompt.columns, self.column))
            except BadRecord:  # `require_golds` has reported it.
                continue
            if (verdict := graded(marks.opened_reasoning(exchange.cue) + exchange.answer, golds)) is None:
                undecided.append(index)
            else:
                scores[index] = verdict
        return Marks(scores, {"timed_out": len(undecided) / len(exchanges)} if undecided else {}, undecided)
