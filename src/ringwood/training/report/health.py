"""Signs, in a run's metrics, that it is going wrong."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

type Lines = list[dict[str, Any]]


def concerns(lines: Lines) -> Iterator[str]:
    kl, length = _trend(lines, "kl"), _trend(lines, "answer_length")
    if kl and length and kl[1] > max(2 * kl[0], length[1]):
        yield (
            f"The KL is running away: it is {kl[1]:.0f} for an answer of {length[1]:.0f} tokens. The model "
            "may be exploiting its reward. Read the samples, and raise kl_coef or lower train.lr."
        )
    if (entropy := _trend(lines, "entropy")) and entropy[1] < min(entropy[0] / 5, 0.1):
        yield (
            f"Entropy has collapsed, from {entropy[0]:.2f} to {entropy[1]:.2f}: the model has nearly stopped "
            "exploring. Unless the task is solved, lower train.lr or raise kl_coef."
        )
    if (cut_off := _trend(lines, "cut_off")) and cut_off[1] > 0.5:
        yield f"{cut_off[1]:.0%} of answers are cut off. Unless that is meant, raise rollout.max_new_tokens."
    if (equal := _trend(lines, "equal_groups")) and equal[1] > 0.9:
        yield f"For {equal[1]:.0%} of prompts all answers score the same: the task is solved, or too hard."
    held_out, training = [line for line in lines if "eval/loss" in line], _trend(lines, "loss")
    if held_out and training and training[1] < training[0]:
        best, last = min(held_out, key=lambda line: line["eval/loss"]), held_out[-1]
        if last["eval/loss"] > 1.1 * best["eval/loss"] > 0:
            yield (
                f"The model is overfitting: held-out loss was {best['eval/loss']:.3g} at step "
                f"{best['step']}, and is {last['eval/loss']:.3g} at step {last['step']}, while training "
                "loss fell. Train for less, or add data."
            )


def _trend(lines: Lines, name: str) -> tuple[float, float] | None:
    """The mean over the first fifth of the steps, and over the last."""
    values = [line[name] for line in lines if name in line]
    size = max(len(values) // 5, 1)
    return (fmean(values[:size]), fmean(values[-size:])) if values else None
