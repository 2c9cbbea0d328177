from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
import transformers

from ringwood.forest import cache
from ringwood.models import decoding
from ringwood.models.distribution import Distribution
from ringwood.rollout.sampler import Batch, draw


def test_draws_follow_the_distribution():
    probs = torch.tensor([0.5, 0, 0.25, 0.05, 0, 0.125, 0.075])
    tokens = draw(probs.expand(20_000, -1), [np.random.default_rng(0)] * 20_000)
    shares = tokens.bincount(minlength=7) / len(tokens)
    torch.testing.assert_close(shares, probs, atol=0.01, rtol=0)
    assert shares[probs == 0].sum() == 0


def test_greedy_takes_the_first_of_equal_tokens():
    logits = torch.tensor([[1.0, 20.0, 20.01]]).bfloat16()
    assert Distribution(top_k=1).log_probs(logits).exp().tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("recompute", [False, True])
def test_the_cache_fits_in_memory(config, recompute):
    trainer = tiny.trainer(config("ppo", train={"recompute": recompute}))
    runner = trainer.runner
    runner.hardware = replace(runner.hardware, memory=2 * 10**6)
    layers, heads, size = 2, 2, 8
    assert 0 < Batch(runner, trainer.objective.model).room * 2 * layers * heads * size * 4 < 10**6


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_greedy_answers_equal_generate(config, zoo, family, monkeypatch):
    monkeypatch.setattr(cache, "CALL_COST", 6)  # Several buckets.
    monkeypatch.setattr(cache, "ROOM", 2)
    folder = zoo(family)
    _, episodes = tiny.rollout(config, model={"name": folder}, rollout={"top_p": 1e-9, "max_new_tokens": 9})
    for branch in episodes.branches:
        prompt = torch.tensor(branch.tokens[: branch.rows[0] + 1])[None]
        expected = tiny.plain(folder).generate(prompt, max_new_tokens=9, do_sample=False)
        assert branch.labels.tolist() == expected[0, prompt.shape[1] :].tolist()


@pytest.mark.parametrize("family", ["llama", "mistral", "bloom"])
@pytest.mark.parametrize(
    "settings", [{"temperature": 0.5}, {"temperature": 2.0}, {"top_k": 5}, {"top_p": 0.6, "temperature": 0.7}]
)
def test_sampler_and_trainer_share_one_distribution(config, zoo, family, settings):
    """Fault 10. The stop texts finish rows at different times, so that some are dropped from the cache."""
    folder, sampling = zoo(family), settings | {"samples": 3, "max_new_tokens": 12, "stop": ["a", "o"]}
    objective, episodes = tiny.rollout(config, model={"name": folder}, rollout=sampling)
    trained = objective.runner.infer(
        objective.model, episodes.branches, distribution=objective.rollouts.distribution
    )
    torch.testing.assert_close(episodes.log_probs, trained, atol=1e-4, rtol=0)
    assert len({len(branch.rows) for branch in episodes.branches}) > 1

    branch = episodes.branches[0]
    logits = tiny.plain(folder)(torch.tensor(branch.tokens)[None]).logits[0, branch.rows]
    for warp in (
        transformers.TemperatureLogitsWarper(settings.get("temperature", 1.0)),
        transformers.TopKLogitsWarper(settings.get("top_k", 10**6)),
        transformers.TopPLogitsWarper(settings.get("top_p", 1.0)),
    ):
        logits = warp(None, logits)
    expected = logits.log_softmax(-1)[range(len(branch.rows)), branch.labels]
    torch.testing.assert_close(episodes.log_probs[0], expected, atol=1e-4, rtol=0)


def test_a_model_that_ships_top_k_1_still_varies(config, zoo, tmp_path):
    """Fault 10."""
    model = tiny.plain(zoo())
    model.generation_config.update(do_sample=True, top_k=1)
    model.save_pretrained(tmp_path / "greedy")
    policy = {"name": tmp_path / "greedy", "tokenizer": zoo()}
    _, episodes = tiny.rollout(config, model=policy, data={"train": tiny.prompts(1)}, rollout={"samples": 4})
    assert len({sample["answer"] for sample in episodes.samples}) == 4


def test_answers_do_not_depend_on_the_micro_batches(config):
    _, together = tiny.rollout(config, train={"precision": "float64"})
    _, apart = tiny.rollout(config, train={"precision": "float64", "micro_tokens": 1})
    assert together.samples == apart.samples


@pytest.mark.parametrize("family", ["mistral", "bloom"])
def test_nor_on_when_they_join_the_batch(config, zoo, family, monkeypatch):
    changes = {
        "model": {"name": zoo(family)},
        "rollout": {"stop": ["a", "o"], "samples": 3, "max_new_tokens": 12},
    }
    _, together = tiny.rollout(config, train={"precision": "float64"}, **changes)
    monkeypatch.setattr(cache, "CALL_COST", 6)
    _, in_turn = tiny.rollout(config, train={"precision": "float64", "micro_tokens": 10}, **changes)
    assert together.samples == in_turn.samples


@pytest.mark.parametrize("family", ["gpt2", "mistral"])
def test_nor_on_whether_steps_are_replayed(config, zoo, family, monkeypatch):
    """As on a GPU: a step keeps its shapes, and of all that changes it is told only its inputs."""
    changes = {"model": {"name": zoo(family)}, "rollout": {"stop": ["a"], "samples": 3, "max_new_tokens": 20}}
    _, usual = tiny.rollout(config, train={"precision": "float64"}, **changes)
    recordings = []

    def replaying(step, inputs):
        buckets = [bucket for bucket, *_ in step.args[-1]]
        recordings.append(addresses := lambda: [s.data_ptr() for b in buckets for s in b.layers.values()])
        recorded = addresses(), inputs.shape
        return lambda latest: step(latest) if (addresses(), latest.shape) == recorded else None

    monkeypatch.setattr(decoding, "Recorder", lambda device: SimpleNamespace(works=True, replaying=replaying))
    monkeypatch.setattr(cache, "CALL_COST", 20)
    monkeypatch.setattr(cache, "ROOM", 8)
    _, replayed = tiny.rollout(config, train={"precision": "float64"}, **changes)
    assert replayed.samples == usual.samples
    torch.testing.assert_close(replayed.log_probs, usual.log_probs)
    assert 1 < len(recordings) < 10


def test_under_the_first_defaults_rewards_see_the_answer_up_to_a_stop_text(config):
    _, episodes = tiny.rollout(config, defaults=1, rollout={"stop": "a", "max_new_tokens": 30})
    assert any(episodes.finished)
    assert not any("a" in sample["answer"] for sample in episodes.samples)
