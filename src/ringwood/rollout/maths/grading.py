"""Whether an answer's final answer is a right one."""

import re
from collections.abc import Sequence
from decimal import Decimal

from ringwood.rollout.maths import marks, symbolic
from ringwood.rollout.maths.notation import NUMERAL, Final, in_digits, numeral


def grade(text: str, golds: Sequence[Final]) -> bool | None:
    """None if a comparison ran out of time."""
    ending = marks.conclusion(text)
    verdicts = [_matches(ending, gold) for gold in golds]
    return any(verdicts) or (None if None in verdicts else False)


def _matches(ending: str, gold: Final) -> bool | None:
    if (box := marks.boxed(ending)) is not None:
        return _equal(Final.of(box), gold)
    statement = marks.stated(ending)
    final = Final.of(statement or ending)
    if gold.choice and not statement and (last := re.search(r"\b(?:is|get) (\(?[A-J]\)?)$", final.plain)):
        final = Final.of(last[1])
    if final.spelling == gold.spelling or gold.is_words or gold.choice:
        return _equal(final, gold)
    if statement and statement.startswith("not "):
        return False
    if NUMERAL.fullmatch(gold.plain) and final.is_prose:
        named = [found[0] for found in NUMERAL.finditer(final.plain)]
        return bool(named) and _same_numeral(Final.of(named[-1]), gold)
    if not final.is_prose and (statement or gold.number is None or final.number is not None):
        return _equal(final, gold)
    leads_with_it = statement and re.match(r"[-$]?\d", statement)  # As in `#### 18 (9 times 2)`.
    if statement and not re.search(r"\d", statement):  # math-verify would take the next number after it.
        ending = re.sub("(?i)answer:", "", ending)
    prose = f"Answer: {statement}" if leads_with_it else ending
    return symbolic.equal(_as_latex(gold), in_digits(prose), is_prose=True)


def _equal(answer: Final, gold: Final) -> bool | None:
    if answer.spelling == gold.spelling:
        return True
    if gold.choice:
        letter, option = gold.choice
        if answer.choice or re.fullmatch("[a-j]", answer.plain):
            return (answer.choice[0] if answer.choice else answer.plain.upper()) == letter
        return bool(option) and _equal(answer, Final.of(option))
    if gold.is_words or not answer.plain:
        return False
    if answer.choice and answer.choice[1]:
        return _equal(Final.of(answer.choice[1]), gold)
    if NUMERAL.fullmatch(gold.plain):
        return _same_numeral(answer, gold)
    if answer.number is not None and gold.number is not None:
        # 12.5% is an answer to "what percentage?" and to "what share?".
        scale = Decimal(100) ** (answer.is_percentage - gold.is_percentage)
        return _same_number(answer.number, gold.number) or _same_number(answer.number / scale, gold.number)
    return symbolic.equal(_as_latex(gold), _as_latex(answer), is_prose=False)


def _same_numeral(answer: Final, gold: Final) -> bool:
    """The same digits. Either may leave out the base, or a.m. and p.m. `9:16` may also be a ratio."""
    value = answer.plain.rpartition("=")[2].strip()
    text = re.sub(r"\\frac\{(\d+)\}\{(\d+)\}|(\d+)/(\d+)", r"\1\3:\2\4", value)
    (digits, kind), (right_digits, right_kind) = numeral(text), numeral(gold.plain)
    return digits == right_digits and (kind == right_kind or not kind or not right_kind)


def _same_number(first: Decimal, second: Decimal) -> bool:
    """To six decimals, or to five figures for a small number."""
    return abs(first - second) <= min(Decimal("5e-7"), abs(second) * Decimal("1e-5"))


def _as_latex(final: Final) -> str:
    if final.number is None:
        return final.latex
    return f"{final.number:f}" + (r"\%" if final.is_percentage else "")
