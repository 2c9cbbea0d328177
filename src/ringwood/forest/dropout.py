"""Dropout masks that can be drawn again from their seed, so that none has to be kept."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 2**16


def new_seed() -> int:
    """From torch's generator, which the trainer seeds and recomputation restores."""
    return int(torch.randint(2**62, ()))


class Masks:
    def __init__(self, seed: int, rate: float, device: torch.device) -> None:
        self.threshold = min(round(rate * LEVELS), LEVELS - 1)
        self.scale = LEVELS / (LEVELS - self.threshold)
        # On a CPU, four numbers from each of NumPy's 64-bit words cost an eighth of what torch's draws do.
        self.source = (
            np.random.SFC64(seed) if device.type == "cpu" else torch.Generator(device).manual_seed(seed)
        )

    def kept(self, like: Tensor) -> Tensor:
        """A byte for each value: 0 where it is dropped, else 1."""
        if isinstance(self.source, torch.Generator):
            return like.new_empty(like.shape, dtype=torch.uint8).bernoulli_(
                1 / self.scale, generator=self.source
            )
        levels = self.source.random_raw(math.ceil(like.numel() / 4)).view(np.uint16)[: like.numel()]
        return torch.from_numpy((levels >= self.threshold).view(np.uint8)).view(like.shape)

    def next(self, like: Tensor) -> Tensor:
        """0 where a value is dropped, and elsewhere the factor that keeps the mean."""
        return self.kept(like).to(like.dtype).mul_(self.scale)


def dropout(values: Tensor, rate: float) -> Tensor:
    masks = Masks(new_seed(), rate, values.device)
    return (values * masks.kept(values)).mul_(masks.scale)


def quicken_dropout(model: nn.Module) -> None:
    """Have a model's Dropout modules draw their masks here, which on a CPU is several times faster."""

    def forward(module: nn.Dropout, values: Tensor) -> Tensor:
        return dropout(values, module.p) if module.training else values

    for module in model.modules():
        if type(module) is nn.Dropout and module.p:
            module.forward = partial(forward, module)  # type: ignore[method-assign]
