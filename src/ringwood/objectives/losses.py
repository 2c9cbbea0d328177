"""The losses, as pure tensor functions. Each returns sums, never means."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ringwood.forest.batch import sent
from ringwood.objectives.advantages import generalized_advantages
from ringwood.objectives.base import Sums


def language_modelling(log_probs: Tensor) -> Sums:
    return {"loss": -log_probs.sum()}


def masked_and_order(values: Tensor, is_order: Tensor, order_weight: float | None) -> Sums:
    """`order_weight` is masked tokens per pair, so that the loss over their count is the sum of two means."""
    log_prob, right = (values * ~is_order[:, None]).sum(0)
    if order_weight is None:
        return {"loss": -log_prob, "accuracy": right}
    order_log_prob, right_order = (values * is_order[:, None]).sum(0)
    return {
        "loss": -log_prob - order_weight * order_log_prob,
        "mlm_loss": -log_prob,
        "accuracy": right,
        "order_loss": -order_log_prob,
        "order_accuracy": right_order,
    }


def perplexity(loss: float) -> float:
    return torch.tensor(loss, dtype=torch.float64).exp().item()  # Infinite, where math.exp would raise.


def one_class(
    logits: Tensor, targets: Tensor, weights: Tensor, class_weights: Tensor, smoothing: float
) -> Sums:
    """`targets` are one-hot. A class's weight is the weight of its records."""
    weights = weights * (targets @ sent(class_weights.to(targets.dtype), targets.device))
    losses = F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="none")
    return {
        "loss": (weights * losses).sum(),
        "accuracy": targets.gather(1, logits.argmax(1, keepdim=True)).sum(),
    }


def several_classes(logits: Tensor, targets: Tensor, weights: Tensor, class_weights: Tensor) -> Sums:
    """Summed over the classes. A class's weight is that of the records that have it."""
    class_weights = sent(class_weights.to(targets.dtype), targets.device)
    losses = F.binary_cross_entropy_with_logits(logits, targets, pos_weight=class_weights, reduction="none")
    return {"loss": weights @ losses.sum(1)}


def squared_error(values: Tensor, targets: Tensor, weights: Tensor) -> Sums:
    return {"loss": weights @ (values - targets).square()[:, 0]}


def weighted_likelihood(values: Tensor, weights: Tensor) -> Sums:
    return {"loss": -(weights @ values[:, -1])}


def ranking(scores: Tensor, sizes: Tensor, least_margins: Tensor) -> Sums:
    """Bradley-Terry. A record's least margin is asked of each of its pairs."""
    margins, weights = _margins(scores[:, 0], sizes)
    least = least_margins[sent(torch.repeat_interleave(sizes * (sizes - 1) // 2), scores.device)]
    return {"loss": -(weights @ F.logsigmoid(margins - least))} | _preferred(margins, weights)


def preference(
    log_probs: Tensor,
    is_answer: Tensor,
    lengths: Tensor,
    reference: Tensor,
    sizes: Tensor,
    *,
    kind: str,
    beta: float,
    margin: float,
    smoothing: float,
    nll_weight: float,
) -> Sums:
    """DPO's sigmoid, IPO, SimPO and ORPO. All but the first take means over an answer's tokens."""
    scores = _sums(log_probs * is_answer, lengths) - reference
    if kind != "sigmoid":
        scores = scores / _sums(is_answer.to(scores.dtype), lengths)
    if kind == "orpo":
        scores = scores - (-torch.expm1(scores.clamp(max=-1e-7))).log()  # The log-odds.
    margins, weights = _margins(scores, sizes)
    if kind == "ipo":
        each = (margins - 1 / (2 * beta)).square()
    else:
        logits = {"sigmoid": beta * margins, "simpo": beta * margins - margin, "orpo": margins}[kind]
        each = -(1 - smoothing) * F.logsigmoid(logits) - smoothing * F.logsigmoid(-logits)
    loss = weights @ each
    if kind == "orpo":
        loss = (
            beta * loss
            - nll_weight * _sums(log_probs, lengths)[sent(sizes.cumsum(0) - sizes, loss.device)].sum()
        )
    return {"loss": loss} | _preferred(beta * margins, weights)


def kahneman_tversky(
    log_probs: Tensor,
    lengths: Tensor,
    reference: Tensor,
    is_good: Tensor,
    weights: Tensor,
    *,
    beta: float,
    kl: float,
) -> Sums:
    gains = beta * (_sums(log_probs, lengths) - reference - kl) * torch.where(is_good, 1, -1)
    return {"loss": weights @ (1 - gains.sigmoid()), "accuracy": (gains > 0).sum(), "margin": gains.sum()}


def clipped_policy(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float) -> Sums:
    each, figures = _clipped(log_probs - old_log_probs, advantages, clip, clip)
    return {"loss": each.sum()} | figures


def group_policy(
    log_probs: Tensor,
    old_log_probs: Tensor,
    reference: Tensor,
    advantages: Tensor,
    weights: Tensor,
    lengths: Tensor,
    *,
    low: float,
    high: float,
    kl_coef: float,
    whole: bool,
) -> Sums:
    """With `whole`, as in RLOO, an answer is one action, and has one ratio."""
    log_ratio = log_probs - old_log_probs
    if whole:
        log_ratio = _sums(log_ratio, lengths)[sent(torch.repeat_interleave(lengths), log_ratio.device)]
    each, figures = _clipped(log_ratio, advantages, low, high)
    if kl_coef:
        each = each + kl_coef * ((reference - log_probs).exp() - (reference - log_probs) - 1)
    return {"loss": weights @ each} | figures


def clipped_value(scores: Tensor, old_values: Tensor, returns: Tensor, clip: float) -> Sums:
    values = scores[:, 0]
    plain = (values - returns).square()
    clipped = (values.clamp(old_values - clip, old_values + clip) - returns).square()
    return {"loss": torch.maximum(plain, clipped).sum() / 2, "value_clip_fraction": (clipped > plain).sum()}


def first_value(scores: Tensor, rewards: Tensor, lengths: Tensor, *, gamma: float, lam: float) -> Sums:
    """The same for a critic that has not yet moved, whose own values are therefore the old ones."""
    old = scores.detach()[:, 0]
    answers = zip(rewards.split(lengths.tolist()), old.split(lengths.tolist()), strict=True)
    returns = old + torch.cat([generalized_advantages(*answer, gamma, lam) for answer in answers])
    return clipped_value(scores, old, returns, clip=0.0)


def _clipped(log_ratio: Tensor, advantages: Tensor, low: float, high: float) -> tuple[Tensor, Sums]:
    ratio = log_ratio.exp()
    plain, clipped = -advantages * ratio, -advantages * ratio.clamp(1 - low, 1 + high)
    return torch.maximum(plain, clipped), {
        "ratio": ratio.sum(),
        "approx_kl": (ratio - 1 - log_ratio).sum(),
        "clip_fraction": (clipped > plain).sum(),
    }


def _margins(scores: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Each record's scores come best first.

    Gives the margin of each better answer over each worse one, and weights that sum to 1 in each record.
    """
    record = torch.repeat_interleave(sizes)
    better, worse = torch.nonzero((record[:, None] == record).triu(1), as_tuple=True)
    weights = 2 / (sizes * (sizes - 1)).to(scores.dtype)[record[better]]
    better, worse, weights = (sent(each, scores.device) for each in (better, worse, weights))
    return scores[better] - scores[worse], weights


def _preferred(margins: Tensor, weights: Tensor) -> Sums:
    return {"accuracy": (weights * (margins > 0)).sum(), "margin": weights @ margins}


def _sums(values: Tensor, lengths: Tensor) -> Tensor:
    return torch.stack([part.sum() for part in values.split(lengths.tolist())])
