"""Layers that transformers spells out in many element-wise steps, each a pass over memory, in fewer.

Each model has classes of its own, and some differ, as by adding 1 to a weight. So a layer is replaced only
once the replacement has given its results. Weights keep their names.
"""

from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.activations import NewGELUActivation, SiLUActivation

SWIGLU_PARTS = ("gate_proj", "up_proj", "down_proj")


@torch.no_grad()
def fuse_layers(model: nn.Module) -> None:
    for name, module in model.named_children():
        if fused := _gelu(module) or _rms_norm(module) or _swiglu(module):
            setattr(model, name, fused.train(module.training))
        else:
            fuse_layers(module)


def _gelu(module: nn.Module) -> nn.Module | None:
    return nn.GELU("tanh") if type(module) is NewGELUActivation else None


def _rms_norm(module: Any) -> nn.Module | None:
    weights = dict(module.named_parameters(recurse=False))
    if not (type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon")):
        return None
    if weights.keys() != {"weight"} or module.weight.ndim != 1 or module.weight.dtype != torch.float32:
        return None
    values = torch.linspace(-1, 2, len(module.weight)) * torch.tensor([[1.0], [1e-3]])  # Small, for epsilon.
    return _if_equal(module, RMSNorm(module.weight, module.variance_epsilon), values.to(module.weight))


def _swiglu(module: Any) -> nn.Module | None:
    parts = dict(module.named_children())
    if parts.keys() != {*SWIGLU_PARTS, "act_fn"} or not isinstance(module.act_fn, nn.SiLU | SiLUActivation):
        return None
    if any(isinstance(value, float) for value in vars(module).values()):
        return None  # A dropout rate would not show in the trial.
    values = torch.linspace(-50, 50, module.gate_proj.in_features).to(module.gate_proj.weight)
    with torch.autocast(values.device.type, torch.bfloat16, enabled=values.dtype == torch.bfloat16):
        return _if_equal(module, SwiGLU(*(parts[name] for name in SWIGLU_PARTS)), values[None, None])


def _if_equal(module: nn.Module, fused: nn.Module, values: Tensor) -> nn.Module | None:
    takes_one = len(signature(module.forward).parameters) == 1
    return fused if takes_one and torch.allclose(module(values), fused(values), rtol=1e-5, atol=0) else None


class RMSNorm(nn.Module):
    def __init__(self, weight: nn.Parameter, epsilon: float) -> None:
        super().__init__()
        self.weight = weight
        self.epsilon = epsilon

    def forward(self, values: Tensor) -> Tensor:
        weight = self.weight
        values = values.to(weight.dtype)
        if not values.is_cpu or torch.compiler.is_exporting():
            return F.rms_norm(values, weight.shape, weight, self.epsilon)  # On a GPU, one kernel.
        if torch.is_grad_enabled():
            return _Normalized.apply(values, weight, self.epsilon)
        return (values * _scale(values, self.epsilon)).mul_(weight)


def _scale(values: Tensor, epsilon: float) -> Tensor:
    norms = torch.linalg.vector_norm(values, dim=-1, keepdim=True)
    return torch.full_like(norms, epsilon).addcmul_(norms, norms, value=1 / values.shape[-1]).rsqrt_()


class _Normalized(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        scale = _scale(values, epsilon)
        ctx.save_for_backward(values, weight, scale)
        return (values * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, Tensor, None]:
        values, weight, scale = ctx.saved_tensors
        d_scaled = d_output * scale
        both = d_scaled * values
        shrinking = (both @ weight)[..., None] * scale.square() / len(weight)
        d_values = d_scaled.mul_(weight).addcmul_(values, shrinking, value=-1)
        return d_values, both.reshape(-1, len(weight)).sum(0), None


class SwiGLU(nn.Module):
    def __init__(self, gate: nn.Module, up: nn.Module, down: nn.Module) -> None:
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = gate, up, down

    def forward(self, values: Tensor) -> Tensor:
        gated = _Gated.apply if torch.is_grad_enabled() else _gated
        return self.down_proj(gated(self.gate_proj(values), self.up_proj(values)))


def _gated(gate: Tensor, values: Tensor) -> Tensor:
    return F.silu(gate).mul_(values)


class _Gated(torch.autograd.Function):
    """It keeps two of the widest tensors in a layer, where autograd would keep three."""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, values: Tensor) -> Tensor:
        ctx.save_for_backward(gate, values)
        return _gated(gate, values)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, Tensor]:
        gate, values = ctx.saved_tensors
        share = gate.sigmoid()
        silu = gate * share
        slope = share.addcmul_(silu, share, value=-1).add_(silu)
        return slope.mul_(values).mul_(d_output), silu.mul_(d_output)
