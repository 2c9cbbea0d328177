"""Attention for the tests: flex attention's stand-in, and what each rank of a ring runs."""

import torch

from ringwood.forest import flex, tiles
from ringwood.forest.interface import Call
from ringwood.parallel.ring import Ring


def visible_under(mask):
    """The pairs that a kernel would attend to: all in the full blocks, and those allowed in the partial."""
    side = mask.BLOCK_SIZE[0]

    def spread(counts, indices):
        listed = torch.arange(indices.shape[-1]) < counts[..., None]
        blocks = torch.zeros_like(listed).scatter(-1, indices.long(), listed)[0, 0]
        return blocks.repeat_interleave(side, 0).repeat_interleave(side, 1)

    partial = spread(mask.kv_num_blocks, mask.kv_indices)
    allowed = mask.mask_mod(0, 0, torch.arange(partial.shape[0])[:, None], torch.arange(partial.shape[1]))
    return spread(mask.full_kv_num_blocks, mask.full_kv_indices) | (partial & allowed)


def flex_stand_in(query, key, value, mask, scale):
    """Flex attention has no backward pass on a CPU. A query that sees nothing gives 0 and minus infinity."""
    key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], 1) for tensor in (key, value))
    visible = visible_under(mask)
    scores, is_blind = (query @ key.mT * scale).masked_fill(~visible, -1e30), ~visible.any(1)
    return scores.softmax(-1) * visible @ value, scores.logsumexp(-1).masked_fill(is_blind, -torch.inf)


def ring_attention(mesh, cases, kind):
    """The output and gradients for each `(forest, inputs, push, window)`, with the stripes joined."""
    ring, results = Ring(torch.distributed.group.WORLD), []
    tiles.TILE["cpu"], flex.BLOCK, flex.kernel = 3, 2, flex_stand_in
    for forest, inputs, push, window in cases:
        spare = -len(forest) % mesh.size
        *own, own_push = (
            torch.nn.functional.pad(tensor, (0, 0, 0, spare))[:, :, mesh.rank :: mesh.size].requires_grad_()
            for tensor in (*inputs, push)
        )
        attend = getattr(ring.lay_out(forest, torch.device("cpu")).row.attend, kind)
        output = attend(Call(None, *own, 0.7, 0.0, window)).transpose(1, 2)
        stripes = mesh.gather([output.detach(), *torch.autograd.grad(output, own, own_push)])
        results.append(
            [torch.stack(parts, 3).flatten(2, 3)[:, :, : len(forest)] for parts in zip(*stripes, strict=True)]
        )
    return results


def ring_dropout(mesh, forest):
    """The change in a sum of outputs along a random direction: by the gradient, and by finite differences."""
    attend = Ring(torch.distributed.group.WORLD).lay_out(forest, torch.device("cpu")).row.attend
    tiles.TILE["cpu"] = 3
    torch.manual_seed(mesh.rank)
    inputs, direction = torch.randn(2, 3, 1, 2, len(forest) // mesh.size, 4, dtype=torch.float64)

    def total(inputs):
        torch.manual_seed(mesh.rank)
        return attend(Call(None, *inputs, None, 0.4, None)).sin().sum()

    (gradient,) = torch.autograd.grad(total(inputs.requires_grad_()), inputs)
    difference = (total(inputs + 1e-6 * direction) - total(inputs - 1e-6 * direction)) / 2e-6
    return sum(mesh.gather((gradient * direction).sum().item())), sum(mesh.gather(difference.item()))
