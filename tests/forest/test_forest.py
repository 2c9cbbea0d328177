import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from ringwood.forest import attention, kernels, packing, row
from ringwood.forest.batch import Branch, Forest
from ringwood.forest.interface import Call

# Few distinct tokens, so that prefixes, duplicates and deep forks are common.
sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12), min_size=1, max_size=8)


def branches(token_lists):
    return [Branch(np.array(ids), np.arange(len(ids)), np.array(ids) + 10) for ids in token_lists]


@given(sequences, st.booleans())
def test_each_token_sees_exactly_its_own_prefix(token_lists, merge):
    forest = Forest.of(branches(token_lists), merge=merge)
    everything = torch.arange(len(forest))
    prefixes = [ids[: length + 1] for ids in token_lists for length in range(len(ids))]
    for seen, prefix in zip(forest.sees(forest.rows, everything), prefixes, strict=True):
        assert forest.tokens[seen].tolist() == prefix
        assert forest.positions[seen].tolist() == list(range(len(prefix)))
    assert forest.labels.tolist() == [prefix[-1] + 10 for prefix in prefixes]
    assert len(forest) == (len(set(map(tuple, prefixes))) if merge else len(prefixes))


@given(sequences, st.sampled_from([None, 1, 4]), st.sampled_from([1, 6, 128]))
def test_attention_equals_a_dense_mask(token_lists, window, shared_block):
    forest = Forest.of(branches(token_lists))
    torch.manual_seed(0)
    inputs = [
        torch.randn(1, heads, len(forest), 3, dtype=torch.float64).requires_grad_() for heads in (4, 2, 2)
    ]
    everything = torch.arange(len(forest))
    mask = forest.sees(everything, everything, window)
    expected = F.scaled_dot_product_attention(*inputs, mask, scale=0.7, enable_gqa=True).transpose(1, 2)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "SHARED_BLOCK", shared_block)
        found = attention.ForestAttention(forest, torch.device("cpu"))(Call(None, *inputs, 0.7, 0.0, window))

    torch.testing.assert_close(found, expected)
    push = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(output, inputs, push) for output in (found, expected)))


@given(sequences, st.integers(1, 30), st.booleans())
def test_packing_keeps_every_group_and_the_limit(token_lists, limit, merge):
    every = branches(token_lists)
    groups = [every[start : start + 2] for start in range(0, len(every), 2)]
    forests = packing.pack(groups, range(len(groups)), limit, merge=merge)
    assert sorted(index for indices in forests for index in indices) == list(range(len(groups)))
    for indices in forests:
        forest = Forest.of([branch for index in indices for branch in groups[index]], merge=merge)
        assert len(forest) <= max(limit, *(packing.size(groups[index], merge=merge) for index in indices))


@given(st.lists(st.integers(1, 50), max_size=20), st.integers(1, 5))
def test_shares_differ_by_at_most_the_dearest_item(costs, parts):
    shares = packing.share(costs, parts)
    assert sorted(index for indices in shares for index in indices) == list(range(len(costs)))
    totals = [sum(costs[index] for index in indices) for indices in shares]
    assert max(totals) - min(totals) <= max(costs, default=0)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("long", [512, 4], ids=["dense", "tiled"])
def test_attention_with_a_vanishing_dropout_equals_attention_without(causal, long, monkeypatch):
    monkeypatch.setattr(kernels, "LONG", long)
    sequences = [range(start, start + length) for start, length in enumerate([3, 150, 7, 140, 1, 7])]
    forest = Forest.of(list(map(Branch.read_at_end, sequences)), causal=causal)
    inputs = [torch.randn(1, heads, len(forest), 4) for heads in (4, 2, 2)]
    everything = torch.arange(len(forest))
    for window in (None, 5):
        mask = forest.sees(everything, everything, window)
        expected = torch.nn.functional.scaled_dot_product_attention(*inputs, mask, enable_gqa=True)
        for rate in (0.0, 1e-9):
            found = row.whole(forest, torch.device("cpu")).row.attend(Call(None, *inputs, None, rate, window))
            torch.testing.assert_close(found, expected.transpose(1, 2))
