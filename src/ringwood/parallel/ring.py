"""Sequence parallelism: each rank holds a stripe of the flat row, and keys and values go round a ring."""

from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor

from ringwood.forest.batch import Forest, sent
from ringwood.forest.kernels import Attention
from ringwood.forest.row import Part, Row


class Ring:
    def __init__(self, group: dist.ProcessGroup) -> None:
        self.group = group
        self.rank = dist.get_rank(group)
        self.size = dist.get_world_size(group)

    def lay_out(self, forest: Forest, device: torch.device) -> Part:
        """Rank r takes tokens r, r + size, ... so that all have the same causal work, whatever the trees."""
        forest = forest.padded(self.size)
        own = torch.nonzero(forest.rows % self.size == self.rank)[:, 0]
        row = Row.of(
            forest,
            slice(self.rank, None, self.size),
            forest.rows[own] // self.size,
            Attention(forest, device, self),
            device,
        )
        return Part(
            row, sent(forest.labels[own], device), partial(self._collect, sent(own, device), len(forest.rows))
        )

    def pass_on(self, tensor: Tensor) -> Callable[[], Tensor]:
        """Start sending a tensor to the next rank. The result waits for the previous rank's."""
        incoming = torch.empty_like(tensor)
        works = dist.batch_isend_irecv(
            [
                dist.P2POp(dist.isend, tensor, group=self.group, group_peer=(self.rank + 1) % self.size),
                dist.P2POp(dist.irecv, incoming, group=self.group, group_peer=(self.rank - 1) % self.size),
            ]
        )

        def wait() -> Tensor:
            for work in works:
                work.wait()
            return incoming

        return wait

    def _collect(self, own: Tensor, count: int, values: Tensor) -> Tensor:
        """Every rank gets all the values, and the gradient of only its own."""
        mine = values.new_zeros(count, *values.shape[1:]).index_copy(0, own, values)
        everyones = mine.detach().clone()
        dist.all_reduce(everyones, group=self.group)
        return mine + (everyones - mine.detach())
