"""The device, the precision, and the memory at hand."""

import sys
from dataclasses import dataclass

import psutil
import torch

from ringwood.allocator import keep_freed_memory
from ringwood.config.schema import TrainConfig
from ringwood.errors import InputError
from ringwood.parallel.mesh import Mesh


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    memory: int
    """The bytes that are this process's to use. The total, not what is free, so that runs repeat exactly."""

    @classmethod
    def choose(cls, settings: TrainConfig, mesh: Mesh) -> Hardware:
        device = _device(settings.device, mesh)
        precision: str = settings.precision
        if precision == "auto":
            is_fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
            precision = "bfloat16" if is_fast else "float32"
        if precision == "float64" and device.type == "mps":
            raise InputError(
                "`train.precision`: MPS has no float64. Use float32, or set `train.device` to cpu."
            )
        if device.type == "cuda":
            torch.cuda.set_device(device)
            return cls(device, precision, torch.cuda.get_device_properties(device).total_memory)
        keep_freed_memory()
        return cls(device, precision, psutil.virtual_memory().total // mesh.local_size)

    @property
    def weight_dtype(self) -> torch.dtype:
        return torch.float64 if self.precision == "float64" else torch.float32

    def peak_memory(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        if sys.platform == "win32":
            return psutil.Process().memory_info().peak_wset
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _device(choice: str, mesh: Mesh) -> torch.device:
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available() and mesh.size == 1,
        "cpu": True,
    }
    kind = next(kind for kind in available if available[kind]) if choice == "auto" else choice
    if not available[kind]:
        raise InputError(f"`train.device` is {kind}, which torch cannot use here. Use `auto` or `cpu`.")
    if kind != "cuda":
        return torch.device(kind)
    if mesh.local_size > torch.cuda.device_count():
        raise InputError(
            f"{mesh.local_size} processes for {torch.cuda.device_count()} GPUs. "
            "Start one for each GPU, or set `train.device` to cpu."
        )
    return torch.device(kind, mesh.local_rank)
