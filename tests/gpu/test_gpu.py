"""What needs a GPU: each kind of run against the CPU's, flex attention, CUDA graphs and the ring on NCCL."""

import jobs
import pytest
import ranks
import tiny
import torch

import ringwood
from ringwood.forest import kernels
from ringwood.forest.batch import Branch, Forest
from ringwood.forest.circle import Alone
from ringwood.forest.interface import Call
from ringwood.models import decoding

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
CUDA = torch.device("cuda", 0)
WIDE_HEADS = {"hidden_size": 128}  # Flex attention needs heads of 16 or more.


def on(device, precision="float32"):
    return {"train": {"device": device, "precision": precision}}


@pytest.mark.parametrize("name", tiny.VARIANTS)
def test_a_step_equals_the_cpus(zoo, tmp_path, name):
    (metrics, gradients), (expected_metrics, expected) = (
        tiny.gradients(tiny.trainer(tiny.variant(name, zoo, tmp_path, **on(device))))
        for device in ("cuda", "cpu")
    )
    assert metrics == pytest.approx(expected_metrics, abs=2e-3)
    torch.testing.assert_close(gradients, expected, atol=2e-3, rtol=1e-2, check_device=False)


@pytest.mark.parametrize("task", ["sft", "reward", "dpo", "ppo", "grpo"])
def test_bfloat16_is_the_default_and_trains(config, zoo, task):
    trainer = tiny.trainer(config(task, model={"name": zoo(**WIDE_HEADS)}, **on("auto", "auto")))
    metrics = trainer.step(1)
    assert trainer.objective.model.autocast
    assert metrics["grad_norm"] > 0
    assert metrics.get("ratio", 1) == pytest.approx(1, abs=1e-2)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_adapted_critic_starts_from_a_reward_model_on_the_gpu(config, zoo, dtype):
    model, rewards = {"lora": {}, "dtype": dtype}, [{"model": zoo(labels=1)}]
    metrics = tiny.trainer(config("ppo", model=model, rewards=rewards, **on("cuda", "auto"))).step(1)
    assert metrics["critic_grad_norm"] > 0


@pytest.mark.parametrize("task", ["sft", "classify"])
def test_a_run_is_checked_resumed_saved_and_used(config, task):
    values = config(task, **on("auto", "auto"))
    ringwood.train(values)
    run = ringwood.train(values, ["train.steps=3"])
    record = tiny.labelled(1)[0] if task == "classify" else tiny.prompts(1)[0]
    model = ringwood.load(run.model)
    assert (run.metrics["step"], model.network.device) == (3, CUDA)
    assert model.predict([record]) == model.predict([record])


@pytest.mark.parametrize("window", [None, 100])
@pytest.mark.parametrize("causal", [True, False])
def test_flex_attention_equals_dense_blocks(causal, window):
    assert kernels.flex_works(CUDA, torch.float32, (4, 2), 64)
    for length in (3, 200, 700):
        branches = [Branch.read_at_end([0] * length + [token] * 150) for token in (1, 2, 3)]
        attention = kernels.Attention(Forest.of(branches, causal=causal), CUDA, Alone())
        shapes = [(1, heads, len(attention.forest), 64) for heads in (4, 2, 2)]
        inputs = [torch.randn(shape, device=CUDA, requires_grad=True) for shape in shapes]
        outputs = [
            attend(Call(None, *inputs, None, 0.0, window)) for attend in (attention.flex, attention.dense)
        ]
        results = ([output, *torch.autograd.grad(output.square().sum(), inputs)] for output in outputs)
        torch.testing.assert_close(*results, atol=2e-3, rtol=1e-2)


def test_decoding_is_replayed_and_gives_the_trainers_probabilities(config, zoo, monkeypatch):
    recorder = decoding.Recorder(CUDA)
    monkeypatch.setattr(decoding, "Recorder", lambda device: recorder)
    rollout = {"samples": 3, "max_new_tokens": 80, "stop": ["aa"]}
    objective = tiny.trainer(config("ppo", rollout=rollout, **on("cuda"))).objective
    episodes = objective.rollouts.run(objective.data.train.first(None), step=1)
    assert recorder.works
    trained = objective.runner.infer(objective.model, episodes.branches)
    torch.testing.assert_close(episodes.log_probs, trained, atol=1e-3, rtol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_sharded_ring_equals_one_gpu(config, zoo):
    values = config("sft", model={"name": zoo(**WIDE_HEADS)}, **on("cuda"))
    found = ranks.run(2, jobs.first_metrics, values | {"parallel": {"sequence": 2, "shard": "full"}})
    assert found == pytest.approx(tiny.trainer(values).step(1), abs=1e-3)
