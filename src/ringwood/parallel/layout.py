"""How a run's ranks divide its work: which form a sequence ring, and which share a model's weights."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor

from ringwood.config.schema import ParallelConfig
from ringwood.errors import InputError
from ringwood.parallel.mesh import Mesh
from ringwood.parallel.ring import Ring

NORM_ROW = 1024


class Layout:
    def __init__(self, settings: ParallelConfig, mesh: Mesh, device: torch.device) -> None:
        self.mesh = mesh
        self.offload = settings.offload and device.type == "cuda"
        if mesh.size % settings.sequence:
            raise InputError(
                f"`parallel.sequence` is {settings.sequence}, which must divide the number of processes, "
                f"{mesh.size}. Pass --nproc {settings.sequence}, or parallel.sequence=1."
            )
        self.ring = None
        if settings.sequence > 1:
            self.ring = Ring(_grid(device.type, mesh.size, settings.sequence).get_group("inner"))
        self.shards = None
        """The device mesh for FSDP, if weights are sharded or offloaded."""
        ways = {"none": 1, "node": mesh.local_size, "full": mesh.size}[settings.shard]
        if settings.shard == "node" and len(set(mesh.gather(ways))) > 1:
            raise InputError("`parallel.shard: node` needs the same number of processes on each machine.")
        if ways > 1 or self.offload:
            grid = _grid(device.type, mesh.size, ways)
            self.shards = grid["inner"] if ways == mesh.size else grid

    def sum_gradients(self, gradients: Sequence[Tensor]) -> None:
        """FSDP has done this already, in the backward pass."""
        if self.mesh.size > 1 and self.shards is None:
            for work in [dist.all_reduce(gradient, async_op=True) for gradient in gradients]:
                work.wait()

    def norm(self, gradients: Sequence[Tensor]) -> float:
        squares = torch.stack([_sum_of_squares(local(gradient)) for gradient in gradients]).sum()
        if self.shards is not None:
            dist.all_reduce(squares, group=self.shards.get_group("inner"))
        return float(squares.sqrt())


def local(tensor: Tensor) -> Tensor:
    """This rank's part of a tensor."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor, device: torch.device) -> Tensor:
    """All of a tensor, from every rank's part."""
    return tensor.detach().to(device).full_tensor() if isinstance(tensor, DTensor) else tensor.detach()  # type: ignore[attr-defined]


def _sum_of_squares(tensor: Tensor) -> Tensor:
    """By rows: over an embedding matrix, a CPU's own float32 norm is out by a part in a thousand."""
    flat = tensor.reshape(-1)
    if spare := -len(flat) % NORM_ROW:
        rows, rest = flat.split([len(flat) + spare - NORM_ROW, NORM_ROW - spare])
        return _sum_of_squares(rows) + rest.square().sum()
    return torch.linalg.vector_norm(flat.view(-1, NORM_ROW), dim=1).square().sum()


@cache
def _grid(device_type: str, size: int, inner: int) -> DeviceMesh:
    """Ranks in rows of `inner` neighbours. Cached, because each one opens sockets of its own."""
    if not dist.is_initialized():  # One process that offloads.
        dist.init_process_group("cpu:gloo,cuda:nccl", store=dist.HashStore(), rank=0, world_size=1)
    return init_device_mesh(device_type, (size // inner, inner), mesh_dim_names=("outer", "inner"))
