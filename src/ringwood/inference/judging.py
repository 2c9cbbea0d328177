"""How good a generator's answers are: beside reference answers, by rewards, and against another model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from statistics import fmean
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from scipy.stats import binomtest

from ringwood.config.data import DataConfig
from ringwood.data import shapes
from ringwood.data.files import Record, placed
from ringwood.data.messages import BadRecord, split_reasoning
from ringwood.data.readers import Prompt, Prompts
from ringwood.data.shapes import Chat, Fields
from ringwood.errors import InputError
from ringwood.inference.generator import Generator
from ringwood.rollout.maths.marks import opened_reasoning
from ringwood.rollout.rewards import Rewards
from ringwood.rollout.sampler import lengths

UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, which are measured by character.
WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")


def judge(model: Generator, records: Sequence[Record], rival: Generator | None) -> dict[str, Any]:
    if rival and not model.config.rewards:
        raise InputError("`--against` needs a judge: add rewards.0.model=FOLDER or rewards.0.function=NAME.")
    columns = list(
        dict.fromkeys(name for record in records if isinstance(record.content, dict) for name in record.value)
    )
    rewards = Rewards(model.runner, columns) if model.config.rewards else None
    if rewards:
        rewards.require_golds(lambda: _prompts(records, model.config.data))

    def measure(each: Generator) -> tuple[dict[str, Any], Any]:
        exchanges, answers = zip(*each.exchanges(records), strict=True)
        texts = [exchange.answer for exchange in exchanges]
        scores, figures = rewards(exchanges) if rewards else (None, {})
        if rewards and figures["reward"] is None:
            raise InputError(
                f"`rewards`: none of the {len(records):,} answers has a score. A reward needs a weight "
                "other than 0, and must return a number where it applies."
            )
        figures |= lengths(answers)
        known = [
            (_final(opened_reasoning(exchange.cue) + exchange.answer), _final(right))
            for exchange, right in zip(exchanges, _references(each, records), strict=True)
            if right is not None
        ]
        if known:
            figures |= overlap(*zip(*known, strict=True))
            figures |= {"references": len(known)} if len(known) < len(records) else {}
        return figures | distinct(texts), scores

    figures, scores = measure(model)
    if rival:
        theirs, their_scores = measure(rival)
        figures |= win_rate(scores, their_scores) | {"against": theirs}
    return {"count": len(records)} | figures


def _prompts(records: Sequence[Record], settings: DataConfig) -> Iterator[Prompt]:
    for record in records:
        with placed(record):
            prompt = Prompts.parse(record, settings)
        yield prompt


def answered_chat(record: Record, settings: DataConfig) -> Chat | None:
    """The record's chat, if it ends with an answer. `given` is where the prompt ends."""
    try:
        chat = shapes.sft(Fields(record.value, settings))
    except BadRecord:
        return None
    asked = max((i for i, turn in enumerate(chat.messages, 1) if turn["role"] != "assistant"), default=0)
    return replace(chat, messages=chat.messages[: asked + 1], given=asked) if chat.messages[asked:] else None


def reference_chat(record: Record, settings: DataConfig) -> Chat | None:
    """The same, unless the answer is marked as not to be imitated."""
    chat = answered_chat(record, settings)
    is_good = chat and shapes.answer_turns(chat) and not shapes.is_marked_bad(Fields(record.value, settings))
    return chat if is_good else None


def _references(model: Generator, records: Sequence[Record]) -> Iterator[str | None]:
    for record in records:
        with placed(record):
            chat = reference_chat(record, model.config.data)
            text = _as_written(model, chat) if chat else None
        yield text


def _as_written(model: Generator, chat: Chat) -> str:
    """A tool call has no text but that which the model's template gives it."""
    if "tool_calls" not in chat.messages[-1]:
        return chat.messages[-1]["content"]
    runs = groupby(zip(*model.renderer.answers(chat)[0], strict=True), key=lambda pair: pair[1])
    tokens = next([token for token, _ in run] for is_trained, run in runs if is_trained)
    answering = model.answering(model.config.rollout)
    return answering.markup.removed(answering.text(tokens))


def _final(answer: str) -> str:
    """Without its reasoning. One that was cut off while reasoning has nothing left."""
    final = split_reasoning(answer)[1].strip()
    return "" if final.startswith("<think>") else final


def overlap(answers: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """BLEU and chrF run from 0 to 100, and ROUGE's F-measures from 0 to 1."""
    from rouge_score.rouge_scorer import RougeScorer

    is_chinese = any(re.search(f"[{UNSPACED}]", text) for text in references)
    # ROUGE's own tokenizer keeps only a to z and digits.
    rouge = RougeScorer(["rouge1", "rouge2"], tokenizer=_Words())
    each = list(map(rouge.score, references, answers, strict=True))
    return {
        "bleu": BLEU(tokenize="zh" if is_chinese else "13a", force=True)
        .corpus_score(answers, [references])
        .score,
        "chrf": CHRF().corpus_score(answers, [references]).score,
        **{name: fmean(scores[name].fmeasure for scores in each) for name in each[0]},
        "rougeL": fmean(map(_rouge_l, answers, references, strict=True)),
    }


def _rouge_l(answer: str, reference: str) -> float:
    """By Allison and Dix's bit-parallel longest common subsequence.

    rouge-score fills a table with a cell for each pair of words, which takes gigabytes for long texts.
    """
    short, long = sorted(map(_Words().tokenize, (answer, reference)), key=len)
    places: dict[str, int] = {}
    for place, word in enumerate(short):
        places[word] = places.get(word, 0) | 1 << place
    row = full = (1 << len(short)) - 1
    for word in long:
        matches = row & places.get(word, 0)
        row = ((row + matches) | (row - matches)) & full
    return 2 * (len(short) - row.bit_count()) / max(len(short) + len(long), 1)


def distinct(answers: Sequence[str]) -> dict[str, float]:
    """The share of all the answers' words, and pairs of words, that are different."""
    words = list(map(_Words().tokenize, answers))
    grams = {n: [tuple(own[i : i + n]) for own in words for i in range(len(own) - n + 1)] for n in (1, 2)}
    return {f"distinct_{n}": len(set(own)) / max(len(own), 1) for n, own in grams.items()}


def win_rate(ours: np.ndarray, theirs: np.ndarray) -> dict[str, Any]:
    """A tie counts as half a win. The interval is Wilson's at 95%, taken over the pairs that do not tie.

    A pair counts only if both answers have a score.
    """
    if not (is_judged := ~np.isnan(ours - theirs)).any():
        raise InputError("`--against`: the rewards score both models' answers for no prompt.")
    ours, theirs = ours[is_judged], theirs[is_judged]
    is_tie = np.isclose(ours, theirs, rtol=1e-5, atol=1e-5)  # Equal answers may differ by rounding.
    wins, ties, count = int(((ours > theirs) & ~is_tie).sum()), int(is_tie.sum()), len(ours)
    decided = count - ties
    shares = binomtest(wins, decided).proportion_ci(method="wilson") if decided else (0.5, 0.5)
    low, high = ((float(share) * decided + ties / 2) / count for share in shares)
    return {
        "win_rate": (wins + ties / 2) / count,
        "win_rate_interval": [low, high],
        "wins": wins,
        "ties": ties,
        "losses": decided - wins,
        "winner": "model" if low > 0.5 else "against" if high < 0.5 else None,
    } | ({} if is_judged.all() else {"unscored_pairs": int((~is_judged).sum())})


class _Words:
    def tokenize(self, text: str) -> list[str]:
        return WORD.findall(text.lower())
