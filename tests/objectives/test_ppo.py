import numpy as np
import pytest
import tiny
import torch
from objectives import padded_ppo

import ringwood
from ringwood.objectives.advantages import whitened
from ringwood.randomness import stream


def effective_weights(model):
    """Softmax ignores a key's bias, so its gradient is rounding noise, which Adam scales up."""
    key_biases = ("k_proj.bias", "query_key_value.bias")
    return {name: weight for name, weight in model.state_dict().items() if not name.endswith(key_biases)}


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize(("passes", "minibatches"), [(1, 1), (2, 2)])
def test_a_step_equals_a_direct_padded_one(config, zoo, family, passes, minibatches):
    policy, scorer = zoo(family), zoo(family, labels=1)
    rates = {"critic_lr": 3e-3, "gamma": 0.9, "lam": 0.8}
    trainer = tiny.trainer(
        config(
            "ppo",
            model={"name": policy},
            train={"precision": "float64", "micro_tokens": 40},
            rollout={"temperature": 0.8, "samples": 2, "max_new_tokens": 10, "stop": ["a", "o"]},
            rewards=[{"model": scorer}, {"function": tiny.vowels}],
            ppo=rates | {"passes": passes, "minibatches": minibatches},
        )
    )
    objective, wide = trainer.objective, {"dtype": torch.float64}
    if family != "bloom":  # Eager attention takes its softmax in float32, whose rounding Adam scales up.
        wide["attn_implementation"] = "sdpa"
    models = tiny.plain(policy, **wide), tiny.plain(policy, **wide), tiny.plain_scorer(scorer, **wide)
    # A policy that has left its reference, so that the KL penalty counts.
    for moved in (objective.model.model, models[0]):
        moved.get_input_embeddings().weight.data *= 1.1
    episodes = objective.rollouts.run(objective.data.batch(1, 4), step=1)
    orders = [stream("minibatches", 0, 1, index).permutation(8) for index in range(passes)]

    metrics = trainer.step(1)
    history = padded_ppo.step(
        models,
        [[*branch.tokens, branch.labels[-1]] for branch in episodes.branches],
        [branch.rows[0] + 1 for branch in episodes.branches],
        episodes.scores,
        [rows.tolist() for order in orders for rows in np.split(order, minibatches)],
        lr=1e-3,
        temperature=0.8,
        **rates,
    )

    assert abs(metrics["kl"]) > 1e-3
    assert [metrics["policy_loss"], metrics["value_loss"]] == pytest.approx(np.mean(history, 0), abs=1e-5)
    for ours, theirs in ((objective.model, models[0]), (objective.critic, models[2])):
        torch.testing.assert_close(
            effective_weights(ours.model), effective_weights(theirs), atol=1e-4, rtol=0
        )
    if passes > 1:
        assert metrics["value_clip_fraction"] > 0


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", ["gpt2", "opt"])
def test_the_first_ratio_is_1_and_the_first_kl_0_whatever_the_dropout(config, zoo, family, precision):
    """Fault 9."""
    model = {"name": zoo(family), "dropout": 0.5}
    metrics = tiny.trainer(config("ppo", model=model, train={"precision": precision})).step(1)
    assert [metrics["ratio"], metrics["kl"], metrics["approx_kl"]] == pytest.approx([1, 0, 0], abs=1e-4)


def test_the_reward_rises(config, zoo):
    values = config(
        "ppo",
        model={"name": zoo(initializer_range=0.02)},
        data={"eval": tiny.prompts(16, seed=1)},
        train={"steps": 15, "batch_size": 7, "lr": 1e-2},
        rollout={"samples": 4},
        ppo={"kl_coef": 0.01},
    )
    run = ringwood.train(values)
    first, *_, last = tiny.read_lines(run.folder / "metrics.jsonl")
    assert last["eval/reward"] > 2 * first["eval/reward"]
    assert [sample["step"] for sample in tiny.read_lines(run.folder / "samples.jsonl")] == [0] * 16 + [
        15
    ] * 16


def test_with_one_minibatch_the_critic_makes_one_pass(config):
    trainer, passes = tiny.trainer(config("ppo")), []
    trainer.objective.critic.register_forward_hook(lambda *_: passes.append(torch.is_grad_enabled()))
    trainer.step(1)
    assert passes == [True]


def test_equal_advantages_whiten_to_zero():
    assert not whitened(torch.full((8,), 0.1)).any()
    assert not whitened(torch.tensor([3.0])).any()
    assert not whitened(torch.tensor([2e-7, 0, -1e-7])).any()  # Rounding is not scaled up.


def test_a_critic_with_another_vocabulary_is_refused(config, zoo):
    with pytest.raises(ringwood.InputError, match=r"ppo\.critic.*vocabulary"):
        tiny.trainer(config("ppo", ppo={"critic": zoo("gpt2", "gpt2", labels=1)}))
