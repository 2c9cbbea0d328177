"""The GPU's attention, as far as a CPU can run it: its masks, and its way round the ring."""

import attending
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention.flex_attention import flex_attention

from ringwood.forest import flex, kernels
from ringwood.forest.batch import Branch, Forest
from ringwood.forest.circle import Alone
from ringwood.forest.interface import Call

CPU = torch.device("cpu")
sequences = st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=20), min_size=1, max_size=6)


@given(sequences, st.booleans(), st.sampled_from([None, 1, 6]), st.integers(1, 3))
def test_the_blocks_and_their_masks_show_what_the_forest_does(token_lists, causal, window, ranks):
    forest = Forest.of(list(map(Branch.read_at_end, token_lists)), causal=causal).padded(4 * ranks)
    stripes = torch.arange(len(forest)).view(-1, ranks).T
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flex, "BLOCK", 4)
        for queries in stripes:
            for keys in stripes:
                mask = flex.block_mask(forest, queries, keys, window, CPU)
                assert torch.equal(attending.visible_under(mask), forest.sees(queries, keys, window))


def test_packed_documents_skip_one_anothers_blocks_and_mask_only_the_diagonal():
    forest = Forest.of([Branch.read_at_end([token] * 384) for token in (1, 2)])
    rows = torch.arange(len(forest))
    mask = flex.block_mask(forest, rows, rows, None, CPU)
    assert mask.kv_num_blocks.flatten().tolist() == [1] * 6
    assert mask.full_kv_num_blocks.flatten().tolist() == [0, 1, 2] * 2


@pytest.mark.parametrize("window", [None, 50])
@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
def test_torchs_own_flex_attention_takes_the_call(window, monkeypatch):
    monkeypatch.setattr(flex, "_compiled", lambda: flex_attention)
    forest = Forest.of([Branch.read_at_end([0] * 100 + [token] * 90) for token in (1, 2)])
    call = Call(None, *(torch.randn(1, heads, len(forest), 16) for heads in (4, 2, 2)), None, 0.0, window)
    attention = kernels.Attention(forest, CPU, Alone())
    torch.testing.assert_close(attention.flex(call), attention.dense(call))


def test_it_is_used_only_where_it_runs_and_is_right(monkeypatch, capsys):
    def works(kernel):
        monkeypatch.setattr(flex, "kernel", kernel)
        return kernels.flex_works.__wrapped__(CPU, torch.float32, (4, 2), 16)

    assert works(attending.flex_stand_in)
    assert not works(
        lambda query, key, value, mask, scale: attending.flex_stand_in(query, key, value, mask, 1)
    )
    assert not works(None)
    assert capsys.readouterr().err.count("flex attention does not work here") == 2
