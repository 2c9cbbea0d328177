import random

import attending
import pytest
import ranks
import torch
from torch.nn import functional as F

from ringwood.forest.batch import Branch, Forest
from ringwood.forest.circle import Alone
from ringwood.forest.interface import Call
from ringwood.forest.tiles import TiledAttention


def random_case(seed):
    """Three key heads and any length, so that nothing divides by the ring's size."""
    rng = random.Random(seed)
    sequences = [rng.choices([0, 1], k=rng.randint(1, 14)) for _ in range(rng.randint(1, 5))]
    forest = Forest.of(list(map(Branch.read_at_end, sequences)), causal=seed % 2 == 0)
    torch.manual_seed(seed)
    *inputs, push = (torch.randn(1, heads, len(forest), 2, dtype=torch.float64) for heads in (6, 3, 3, 6))
    return forest, inputs, push, rng.choice([None, None, 3])


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("kind", ["tiled", "flex"])
def test_the_ring_equals_dense_attention(size, kind):
    cases = list(map(random_case, range(30)))
    for (forest, inputs, push, window), found in zip(
        cases, ranks.run(size, attending.ring_attention, cases, kind), strict=True
    ):
        everything = torch.arange(len(forest))
        mask = forest.sees(everything, everything, window)
        inputs = [tensor.requires_grad_() for tensor in inputs]
        output = F.scaled_dot_product_attention(*inputs, mask, scale=0.7, enable_gqa=True)
        torch.testing.assert_close(found, [output, *torch.autograd.grad(output, inputs, push)])


@pytest.mark.parametrize("causal", [True, False])
def test_the_backward_pass_replays_the_dropout(causal):
    forest = Forest.of([Branch.read_at_end(range(13)), Branch.read_at_end([9] * 8)], causal=causal)
    by_gradient, by_difference = ranks.run(3, attending.ring_dropout, forest)
    assert by_gradient == pytest.approx(by_difference, rel=1e-6)


def test_dropout_drops_its_share_and_keeps_the_mean():
    forest = Forest.of([Branch.read_at_end(range(300))], causal=False)
    flat, one_hot = torch.zeros(1, 1, 300, 300), torch.eye(300)[None, None]
    torch.manual_seed(0)
    weights = TiledAttention(forest, torch.device("cpu"), Alone())(
        Call(None, flat, flat, one_hot, None, 0.3, None)
    )
    assert (weights == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)
    assert weights.sum(-1).mean().item() == pytest.approx(1, abs=0.01)
