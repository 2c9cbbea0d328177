"""Logits -> the distribution over the next token. The sampler and the trainer share this one definition."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Distribution:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0

    def log_probs(self, logits: Tensor) -> Tensor:
        return self._shaped(logits).log_softmax(-1)

    def of_labels(self, logits: Tensor, labels: Tensor) -> Tensor:
        """This overwrites the logits.

        A label stays possible whatever top-k and top-p say: an earlier policy sampled it.
        """
        return _OfLabels.apply(self._shaped(logits, keep=labels), labels[:, None])

    def _shaped(self, logits: Tensor, keep: Tensor | None = None) -> Tensor:
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if self.temperature != 1:
            logits = logits / self.temperature
        if self.top_k or self.top_p < 1:
            excluded = self._excluded(logits.detach())
            if keep is not None:
                excluded.scatter_(1, keep[:, None], False)
            logits = logits.masked_fill(excluded, -torch.inf)
        return logits

    def _excluded(self, logits: Tensor) -> Tensor:
        if self.top_k == 1:  # Greedy, so a tie, which bfloat16 often gives, is not left to chance.
            return torch.arange(logits.shape[1], device=logits.device) != logits.argmax(1, keepdim=True)
        return logits < self._floor(logits)

    def _floor(self, logits: Tensor) -> Tensor:
        """The lowest logit that top-k and then top-p leave in each row."""
        best = logits.topk(min(self.top_k or logits.shape[1], logits.shape[1])).values
        if self.top_p == 1:
            return best[:, -1:]
        short_of_mass = (best.softmax(-1).cumsum(-1) < self.top_p).sum(-1, keepdim=True)
        return best.gather(1, short_of_mass.clamp(max=best.shape[1] - 1))


class _OfLabels(torch.autograd.Function):
    """Log-softmax and gather.

    Both passes work in the logits' memory, where autograd would take three more.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor) -> Tensor:
        odds = logits.detach().sub_(logits.amax(1, keepdim=True))
        own, totals = odds.gather(1, labels), odds.exp_().sum(1, keepdim=True)
        ctx.save_for_backward(odds, totals, labels)
        return own[:, 0] - totals[:, 0].log()

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, None]:
        odds, totals, labels = ctx.saved_tensors
        return odds.mul_(-d_output[:, None] / totals).scatter_add_(1, labels, d_output[:, None]), None


UNCHANGED = Distribution()
