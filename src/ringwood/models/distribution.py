"""Logits -> the distribution over the next token. The sampler and the trainer share this one definition."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Distribution:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0

    def log_probs(self, logits: Tensor, keep: Tensor | None = None) -> Tensor:
        """`keep` names a token in each row that stays possible: one that an earlier policy sampled."""
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if self.temperature != 1:
            logits = logits / self.temperature
        if self.top_k or self.top_p < 1:
            excluded = logits < self._floor(logits.detach())
            if keep is not None:
                excluded.scatter_(1, keep[:, None], False)
            logits = logits.masked_fill(excluded, -torch.inf)
        return logits.log_softmax(-1)

    def of_labels(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.log_probs(logits, keep=labels).gather(1, labels[:, None])[:, 0]

    def _floor(self, logits: Tensor) -> Tensor:
        """The lowest logit that top-k and then top-p leave in each row."""
        best = logits.topk(min(self.top_k or logits.shape[1], logits.shape[1])).values
        if self.top_p == 1:
            return best[:, -1:]
        short_of_mass = (best.softmax(-1).cumsum(-1) < self.top_p).sum(-1, keepdim=True)
        return best.gather(1, short_of_mass.clamp(max=best.shape[1] - 1))


UNCHANGED = Distribution()
