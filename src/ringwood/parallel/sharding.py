"""A network whose weights, gradients and optimizer state are divided among ranks, by FSDP2."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import CPUOffloadPolicy, OffloadPolicy, fully_shard


class Sharded[M: nn.Module]:
    def __init__(self, root: M, layers: Sequence[nn.Module], mesh: DeviceMesh, *, offload: bool) -> None:
        """Each of `layers` is gathered only while it runs, so all ranks must run them equally often."""
        self.root: Any = root
        self.device = torch.device(mesh.device_type)
        hollow = {id(w): nn.Parameter(w.new_empty(0), requires_grad=False) for w in root.parameters()}
        self.twin = copy.deepcopy(root, hollow).to(self.device)
        policy = CPUOffloadPolicy() if offload else OffloadPolicy()
        units: list[nn.Module] = [*layers, root]
        for module in units:
            unit = fully_shard(module, mesh=mesh, offload_policy=policy)
            # Losses are already divided by the count over all ranks, so gradients are summed.
            unit.set_gradient_divide_factor(1.0)
            unit.set_force_sum_reduction_for_comms(True)

    def release(self) -> None:
        """After a forward pass with no backward, FSDP leaves the root's own weights gathered."""
        self.root.reshard()

    @contextmanager
    def gathered(self, device: torch.device | None) -> Iterator[M]:
        """An ordinary, whole copy on `device`, which a rank may run as often as it likes.

        All ranks take part in the gathering. One that gives no device keeps nothing.
        """
        shards = dict(self.root.named_parameters())
        for name, weight in self.twin.named_parameters():
            whole = shards[name].detach().to(self.device).full_tensor()
            if device:
                weight.data = whole.to(device)
        try:
            yield self.twin
        finally:
            for weight in self.twin.parameters():
                weight.data = weight.new_empty(0)
