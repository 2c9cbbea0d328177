"""A model's matrices, made ready once for the many steps of decoding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ringwood.models.products import linear_layers, matrix, over_rows, product

SIBLINGS = ("q_proj", "k_proj", "v_proj")
# Above this many weights, the calls that joining saves are not worth a copy.
MOST_JOINED = 2**22


class Matrices:
    """They must not outlive a change to the weights."""

    def __init__(self, model: nn.Module, dtype: torch.dtype | None) -> None:
        self.forwards: dict[nn.Module, Callable[[Tensor], Tensor]] = {}
        for layers in _siblings(model):
            weights = [matrix(layer, layer.weight) for layer in layers]
            if dtype not in (None, weights[0].dtype) or sum(map(torch.numel, weights)) <= MOST_JOINED:
                joined = _Joined(layers, dtype)
                self.forwards |= {layer: partial(joined.part, place) for place, layer in enumerate(layers)}
        for layer in linear_layers(model):
            if layer not in self.forwards:
                self.forwards[layer] = _multiplier([layer], dtype)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        usual = {layer: layer.forward for layer in self.forwards}
        for layer, forward in self.forwards.items():
            vars(layer)["forward"] = forward  # A module's own way of setting is slow, for every token.
        try:
            yield
        finally:
            for layer, forward in usual.items():
                vars(layer)["forward"] = forward


class _Joined:
    """Layers that are given the same inputs, as one product."""

    def __init__(self, layers: list[Any], dtype: torch.dtype | None) -> None:
        self.multiply = _multiplier(layers, dtype)
        self.sizes = [layer.out_features for layer in layers]
        self.inputs: Tensor | None = None

    def part(self, place: int, inputs: Tensor) -> Tensor:
        if inputs is not self.inputs:
            self.inputs, self.parts = inputs, self.multiply(inputs).split_with_sizes(self.sizes, -1)
        return self.parts[place]


def _siblings(model: nn.Module) -> Iterator[list[Any]]:
    for module in model.modules():
        children = dict(module.named_children())
        layers: list[Any] = [children.get(name) for name in SIBLINGS]
        layers = [getattr(layer, "base_layer", layer) for layer in layers]  # Under an adapter.
        are_plain = all(type(layer) is nn.Linear for layer in layers)
        if are_plain and len({(layer.in_features, layer.bias is None) for layer in layers}) == 1:
            yield layers


def _multiplier(layers: list[Any], dtype: torch.dtype | None) -> Callable[[Tensor], Tensor]:
    """It copies only what each step would otherwise convert, or read the slow way round."""
    weights = _stacked([matrix(layer, layer.weight) for layer in layers], dtype)
    bias = None if layers[0].bias is None else _stacked([layer.bias for layer in layers], dtype)
    weights = weights.contiguous() if weights.is_cpu else weights
    return partial(over_rows, partial(product, weights=weights, bias=bias))


def _stacked(tensors: list[Tensor], dtype: torch.dtype | None) -> Tensor:
    tensors = [tensor.detach().to(dtype) for tensor in tensors]
    return torch.cat(tensors) if len(tensors) > 1 else tensors[0]
