"""A linear-chain conditional random field over tags."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence


class CRF(nn.Module):
    def __init__(self, tags: int) -> None:
        super().__init__()
        self.transitions = nn.Parameter(torch.zeros(tags + 2, tags))
        """From each tag to each, then a row for starting and one for ending."""


def log_likelihoods(emissions: Tensor, tags: Tensor, lengths: list[int], transitions: Tensor) -> Tensor:
    """For sequences laid end to end. Each one's log-likelihood is shared out among its words."""
    lengths = [length for length in lengths if length]
    if not lengths:
        return emissions.sum(1) * transitions.sum()
    scores, path = (pad_sequence(list(each.split(lengths)), batch_first=True) for each in (emissions, tags))
    sizes = torch.tensor(lengths, device=tags.device)
    real = torch.arange(scores.shape[1], device=tags.device) < sizes[:, None]
    table, start, end = transitions[:-2], transitions[-2], transitions[-1]

    steps = torch.cat([start[path[:, :1]], table[path[:, :-1], path[:, 1:]]], 1)
    own = ((steps + scores.gather(2, path[..., None])[..., 0]) * real).sum(1)
    own = own + end[path.gather(1, sizes[:, None] - 1)[:, 0]]

    totals, odds = start + scores[:, 0], table.exp()
    for score, goes_on in zip(scores.unbind(1)[1:], real.unbind(1)[1:], strict=True):
        peak = totals.detach().amax(1, keepdim=True)
        totals = torch.where(goes_on[:, None], ((totals - peak).exp() @ odds).log() + peak + score, totals)
    return ((own - (totals + end).logsumexp(1)) / sizes).repeat_interleave(sizes)
