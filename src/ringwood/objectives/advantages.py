"""Rewards -> how much better than expected each answer or token was."""

import torch
from torch import Tensor
from torch.nn import functional as F

# Rewards or advantages that vary by less than this differ only by the rounding in their KL.
NOISE_VARIANCE = 1e-10


def group_advantages(rewards: Tensor, variant: str) -> Tensor:
    """A row for each prompt. An answer with no score, NaN, is no part of its group, and gets zero."""
    others = ((~rewards.isnan()).sum(1, keepdim=True) - 1).clamp(min=1)
    # Equal rewards give exactly zero, which their rounded mean would not.
    centred = (rewards - rewards.nanmean(1, keepdim=True)).nan_to_num() * ~equal_groups(rewards)[:, None]
    if variant == "rloo":
        return centred * (others + 1) / others
    deviation = (centred.square().sum(1, keepdim=True) / others).sqrt()
    return centred if variant == "dr_grpo" else centred / (deviation + 1e-4)


def equal_groups(rewards: Tensor) -> Tensor:
    """For each row, whether no answer is better than another."""
    return rewards.nan_to_num(-torch.inf).amax(1) <= rewards.nan_to_num(torch.inf).amin(1)


def generalized_advantages(rewards: Tensor, values: Tensor, gamma: float, lam: float) -> Tensor:
    """GAE over one answer, after whose last token nothing more is earned."""
    advantages = rewards + gamma * F.pad(values[1:], (0, 1)) - values
    for reach in (2**power for power in range((len(values) - 1).bit_length())):
        # Each sum so far covers `reach` tokens, and takes in the one that follows it.
        advantages = advantages + (gamma * lam) ** reach * F.pad(advantages[reach:], (0, reach))
    return advantages


def whitened(values: Tensor) -> Tensor:
    """Mean 0 and variance 1. A lone value, equal ones and NaN carry no signal, and give zeros."""
    centred = (values.double() - values.double().nanmean()).nan_to_num()
    variance = centred.square().sum() / max(int((~values.isnan()).sum()) - 1, 1)
    return (centred * torch.rsqrt(variance + 1e-8) * (variance > NOISE_VARIANCE)).to(values.dtype)
