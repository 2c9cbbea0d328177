"""Products with weights: the quickest form for each shape, and gradients that are added in place."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.pytorch_utils import Conv1D

# With few rows the time goes into reading the matrix, which BLAS does on one core, or copies first.
VERY_FEW_ROWS, FEW_ROWS, MANY_ROWS = 6, 96, 200
PANEL = 16
# oneDNN, which serves convolutions, is faster than BLAS from this many weights.
LARGE_MATRIX = 2**18
# A vocabulary's. oneDNN would copy it whole when memory is at its peak, and BLAS is slow on so many outputs.
HUGE_MATRIX, SLICE = 2**24, 4096
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()  # So, x86.
# Below this many weights, a call costs more than any choice of form could save.
SMALL_MATRIX = 2**16


def linear_layers(model: nn.Module) -> list[Any]:
    """Not their subclasses, which may compute anything."""
    return [module for module in model.modules() if type(module) in (nn.Linear, Conv1D)]


def matrix(layer: nn.Module, weight: Tensor) -> Tensor:
    """A layer's weight or its gradient, as [outputs, inputs]. GPT-2 stores them the other way round."""
    return weight.T if isinstance(layer, Conv1D) else weight


def quicken_products(model: nn.Module) -> None:
    """For a CPU. Each trained weight must have a dense `grad` already, for the backward pass to add to.

    Autograd would make a whole new gradient for each micro-batch first. FSDP needs that; nothing else does.
    """
    for layer in linear_layers(model):
        if layer.weight.numel() >= SMALL_MATRIX:
            layer.forward = partial(over_rows, partial(_linear, layer))
    for module in model.modules():
        if type(module) is nn.Embedding and module.weight.requires_grad and not module.scale_grad_by_freq:
            module.sparse = True


def store_for_reading(model: nn.Module) -> None:
    """Lay a frozen model's matrices out as decoding on a CPU wants them, so that it needs no copies."""
    for layer in linear_layers(model):
        layer.weight.data = matrix(layer, matrix(layer, layer.weight.data).contiguous())


def product(rows: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ weights.T + bias`."""
    if not rows.is_cpu or rows.dtype != weights.dtype:
        return F.linear(rows, weights, bias)
    count, size = rows.shape[0], weights.numel()
    # On one thread torch gives a convolution to BLAS.
    convolves = (
        HAS_ONEDNN and rows.dtype == torch.float32 and size >= LARGE_MATRIX and torch.get_num_threads() > 1
    )
    if count > FEW_ROWS and size >= HUGE_MATRIX:
        return _by_slices(rows, weights, bias)
    if convolves and count >= MANY_ROWS:
        return _over_image_of_rows(rows, weights, bias)
    if not (0 < count <= FEW_ROWS and size >= SMALL_MATRIX and weights.is_contiguous()):
        return F.linear(rows, weights, bias)
    few = _over_image_of_weights if convolves and count > VERY_FEW_ROWS else _by_panels
    result = few(rows, weights)
    return result if bias is None else result.add_(bias)


def _by_slices(rows: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    result = rows.new_empty(len(rows), len(weights))
    for part, columns in zip(weights.split(SLICE), result.split(SLICE, 1), strict=True):
        torch.mm(rows, part.T, out=columns)
    return result if bias is None else result.add_(bias)


def _image(table: Tensor) -> Tensor:
    """A pixel for each row, and a channel for each column. A 1 x 1 convolution over it is a product."""
    rows, columns = table.shape
    return table.contiguous().as_strided((1, columns, 1, rows), (rows * columns, 1, rows * columns, columns))


def _over_image_of_rows(rows: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    if weights.is_contiguous():
        return F.conv2d(_image(rows), weights[:, :, None, None], bias)[0, :, 0].T
    return F.conv_transpose2d(_image(rows), weights.T[:, :, None, None], bias)[0, :, 0].T


def _over_image_of_weights(rows: Tensor, weights: Tensor) -> Tensor:
    """A convolution copies its filters, but reads its image where it lies."""
    image = F.conv2d(_image(weights), rows.view(*rows.shape, 1, 1))
    return image.contiguous().squeeze((0, 2))  # In this order, because torch transposes a matrix on one core.


def _by_panels(rows: Tensor, weights: Tensor) -> Tensor:
    """A batch of products, each small enough for BLAS to do without a copy."""
    if spare := len(weights) % PANEL:
        return torch.cat([_by_panels(rows, weights[:-spare]), rows @ weights[-spare:].T], 1)
    panels = weights.view(-1, PANEL, weights.shape[1])
    repeated = rows.expand(len(panels), -1, -1)
    if len(rows) == 1:
        return torch.bmm(panels, repeated.mT).flatten()[None]
    return torch.bmm(repeated, panels.mT).transpose(0, 1).reshape(len(rows), -1)


def over_rows(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    outputs = function(inputs.reshape(-1, inputs.shape[-1]))
    return outputs.view(*inputs.shape[:-1], outputs.shape[1])


def _linear(layer: Any, rows: Tensor) -> Tensor:
    weights = matrix(layer, layer.weight)
    if torch.compiler.is_exporting():
        return F.linear(rows, weights, layer.bias)
    if torch.is_grad_enabled():
        return _Linear.apply(rows, layer.weight, layer.bias, layer)
    return product(rows, weights, layer.bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, layer: nn.Module) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(rows if weight.requires_grad else None)
        return product(rows, matrix(layer, weight), bias).detach()

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, None, Tensor | None, None]:
        (rows,), layer = ctx.saved_tensors, ctx.layer
        for_rows, for_weight, for_bias, _ = ctx.needs_input_grad
        if for_weight:
            matrix(layer, layer.weight.grad).addmm_(d_outputs.T, rows)
        d_rows = product(d_outputs, matrix(layer, layer.weight).T) if for_rows else None
        return d_rows, None, d_outputs.sum(0) if for_bias else None, None
