"""The layout does not change the result: each is compared with a live run in one process."""

import jobs
import pytest
import ranks
import tiny
import torch

from ringwood import InputError
from ringwood.parallel.mesh import Mesh

LAYOUTS = {
    "2 data": (2, {}),
    "3 data": (3, {}),
    "2 sharded": (2, {"parallel": {"shard": "full"}}),
    "2 sequence": (2, {"parallel": {"sequence": 2}}),
    "3 sequence": (3, {"parallel": {"sequence": 3}}),
    "2 x 2 sharded": (4, {"parallel": {"sequence": 2, "shard": "full"}, "train": {"recompute": True}}),
}


def assert_equals_one_process(values, size, layout, machines=1):
    # Adam moves a weight by the whole rate even if its gradient is rounding noise, so the rate is low.
    values = tiny.merged(values, {"train": {"lr": 1e-4}})
    found, found_samples = ranks.run(size, jobs.two_steps, tiny.merged(values, layout), machines=machines)
    expected, samples = jobs.two_steps(Mesh(), values)
    torch.testing.assert_close(found.pop("metrics"), expected.pop("metrics"), atol=1e-5, rtol=1e-5)
    for weights in (found["weights"], expected["weights"]):
        # A key's bias has no gradient. BLOOM's float32 softmax gives it a noisy one, which Adam scales up.
        for name in [name for name in weights if name.endswith("query_key_value.bias")]:
            weights[name] = weights[name].view(tiny.ARCHITECTURES["bloom"]["n_head"], 3, -1)[:, ::2]
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    assert [sample["answer"] for sample in found_samples] == [sample["answer"] for sample in samples]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("variant", tiny.VARIANTS)
def test_metrics_gradients_and_weights_equal_one_process(zoo, tmp_path, variant, layout):
    """Faults 13, 15 and 22: seven records to evaluate, odd lengths, and unequal numbers of micro-batches."""
    assert_equals_one_process(tiny.variant(variant, zoo, tmp_path), *LAYOUTS[layout])


@pytest.mark.parametrize("family", ["gpt2", "bloom"])
def test_tied_weights_and_a_model_that_cannot_be_split(zoo, tmp_path, family):
    values = tiny.variant("ppo", zoo, tmp_path, model={"name": zoo(family)})
    assert_equals_one_process(values, *LAYOUTS["2 x 2 sharded"])


def test_sharding_within_each_of_two_machines(zoo, tmp_path):
    assert_equals_one_process(
        tiny.variant("sft", zoo, tmp_path), 4, {"parallel": {"shard": "node"}}, machines=2
    )


@pytest.mark.parametrize("shard", ["none", "full"])
def test_answers_of_2_and_50_tokens_on_two_ranks(config, shard):
    """Faults 2 and 22: one rank has one micro-batch and the other three. The last step has one record."""
    first, second, last = (tiny.chat("a", " dog" * count) for count in (49, 1, 9))
    records = [first, second, tiny.chat("the", " cat"), tiny.chat("old", " bird"), last]
    values = config("sft", data={"train": records}, train={"micro_tokens": 1, "shuffle": False})
    assert_equals_one_process(values, 2, {"parallel": {"shard": shard}})


@pytest.mark.parametrize("parallel", [{}, {"shard": "full"}, {"sequence": 4}], ids=str)
@pytest.mark.parametrize("task", ["sft", "ppo"])
def test_three_tokens_over_four_ranks(config, task, parallel):
    """Faults 14 and 22: most ranks have no record, no target or nothing to decode."""
    records = [{"prompt": " a cat", "completion": " sat"}]
    values = config(
        task,
        model={"chat_template": "verbatim"},
        data={"train": records, "eval": records},
        train={"precision": "float64"},
    )
    assert_equals_one_process(values, 4, {"parallel": parallel})


def test_each_of_four_ranks_holds_a_quarter(zoo, tmp_path):
    values = tiny.variant("ppo", zoo, tmp_path, parallel={"shard": "full"})
    assert ranks.run(4, jobs.local_share, values) == pytest.approx(0.25, abs=0.01)


def test_a_ring_that_does_not_divide_the_processes_is_refused(config):
    with pytest.raises(InputError, match=r"`parallel\.sequence` is 2.*--nproc 2"):
        tiny.trainer(config("sft", parallel={"sequence": 2}))
