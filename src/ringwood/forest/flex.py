"""Attention on a GPU: one flex attention kernel for a whole forest, or for each hop round a ring."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention

from ringwood.forest.batch import Forest, sent
from ringwood.forest.circle import Circle, hops, owners
from ringwood.forest.interface import Call

BLOCK = 128
MOST_VARIANTS = 64


class FlexAttention:
    def __init__(self, forest: Forest, device: torch.device, circle: Circle) -> None:
        # Whole blocks, and at least two: the compiler makes a new kernel for each odd case that it meets.
        self.forest = forest.padded(circle.size * BLOCK * (1 if len(forest) > circle.size * BLOCK else 2))
        self.device = device
        self.circle = circle
        self.masks: dict[int | None, list[BlockMask]] = {}

    def __call__(self, call: Call) -> Tensor:
        if call.window not in self.masks:
            stripes = torch.arange(len(self.forest)).view(-1, self.circle.size).T
            self.masks[call.window] = [
                block_mask(self.forest, stripes[self.circle.rank], stripes[owner], call.window, self.device)
                for owner in owners(self.circle)
            ]
        masks, length = self.masks[call.window], call.query.shape[2]
        inert = len(self.forest) // self.circle.size - length
        query, key, value = (
            F.pad(tensor.to(call.value.dtype), (0, 0, 0, inert)).contiguous()
            for tensor in (call.query, call.key, call.value)
        )
        if self.circle.size == 1:
            output, _ = kernel(query, key, value, masks[0], call.factor)
        else:
            output = _RoundTheRing.apply(query, torch.stack([key, value]), masks, self.circle, call.factor)
        return output[:, :, :length].transpose(1, 2)


def block_mask(
    forest: Forest, queries: Tensor, keys: Tensor, window: int | None, device: torch.device
) -> BlockMask:
    """From each block's bounds, so that no matrix of all pairs is ever made."""
    reach = window or len(forest)
    columns = (
        queries,
        forest.positions[queries],
        forest.starts[keys],
        forest.ends[keys],
        forest.positions[keys],
    )
    bounds = [column.reshape(-1, BLOCK).aminmax(dim=1) for column in columns]
    (first, last), (lowest, highest) = ([bound[:, None] for bound in pair] for pair in bounds[:2])
    starts, ends, positions = bounds[2:]
    nearest = torch.maximum(lowest - positions.max, positions.min - highest)
    farthest = torch.maximum(highest - positions.min, positions.max - lowest)
    some = (starts.min <= last) & (first < ends.max) & (nearest < reach)
    every = (starts.max <= first) & (last < ends.min) & (farthest < reach)

    # The window goes in as a tensor too, so that one kernel serves all layers.
    row, position, start, end, key_position, limit = (
        sent(column.int(), device) for column in (*columns, torch.full_like(queries, reach))
    )

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        is_near = (position[query] - key_position[key]).abs() < limit[query]
        return (start[key] <= row[query]) & (row[query] < end[key]) & is_near

    listed = (*_listed(some & ~every), *_listed(every))
    partial_counts, partial_blocks, full_counts, full_blocks = (sent(each, device) for each in listed)
    return BlockMask.from_kv_blocks(partial_counts, partial_blocks, full_counts, full_blocks, BLOCK, sees)


def _listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """For each block of queries: how many blocks of keys it has, and their indices."""
    blocks = blocks.int()[None, None]
    return blocks.sum(-1).int(), blocks.argsort(dim=-1, descending=True, stable=True).int()


def kernel(query: Tensor, key: Tensor, value: Tensor, mask: BlockMask, scale: float) -> tuple[Tensor, Tensor]:
    """The output, and the log of each query's softmax denominator."""
    with torch.autocast(query.device.type, enabled=False):
        output, extra = _compiled()(
            query, key, value, block_mask=mask, scale=scale, enable_gqa=True, return_aux=AuxRequest(lse=True)
        )
    return output, extra.lse


@cache
def _compiled() -> Callable[..., Any]:
    # Each shape of heads needs variants: with gradients and without, for one length and then for any. With
    # `fullgraph`, too many are an error, and not a silent fall to quadratic memory.
    torch.compiler.config.recompile_limit = max(torch.compiler.config.recompile_limit, MOST_VARIANTS)
    return torch.compile(flex_attention, fullgraph=True)


class _RoundTheRing(torch.autograd.Function):
    """Each hop is run again in the backward pass, so that no rank keeps another's keys."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, both: Tensor, masks: list[BlockMask], circle: Circle, scale: float
    ) -> Tensor:
        parts = (
            kernel(query.detach(), key, value, mask, scale)
            for mask, (key, value) in zip(masks, hops(circle, both.detach()), strict=True)
        )
        output, log_total = next(parts)  # Our own keys come first, so every query sees at least one.
        for part, log_part in parts:
            share = (log_part - log_total).sigmoid()[..., None]
            output = output + share * (part - output)
            log_total = torch.logaddexp(log_total, log_part)
        ctx.work = masks, circle, scale
        ctx.save_for_backward(query, both, output := output.to(query.dtype), log_total)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        (query, both, output, log_total), (masks, circle, scale) = ctx.saved_tensors, ctx.work
        wide = log_total.dtype
        d_query, d_both = torch.zeros_like(query, dtype=wide), torch.zeros_like(both, dtype=wide)
        for mask, theirs in zip(masks, hops(circle, both), strict=True):
            query, key, value = inputs = [tensor.detach().requires_grad_() for tensor in (query, *theirs)]
            with torch.enable_grad():
                part, log_part = kernel(query, key, value, mask, scale)
            d_part = (log_part - log_total).exp()[..., None] * d_output
            d_log_part = (d_part * (part.to(wide) - output)).sum(-1)
            gradients = torch.autograd.grad((part, log_part), inputs, (d_part.to(part.dtype), d_log_part))
            for total, gradient in zip((d_query, *d_both), gradients, strict=True):
                total += gradient
            d_both = circle.pass_on(d_both)()  # After the last hop, this takes them home.
        return d_query.to(query.dtype), d_both.to(both.dtype), None, None, None
