from unittest.mock import patch

import peers
import pytest
import tiny
import torch
import trl
from datasets import Dataset
from transformers import AutoTokenizer

import ringwood
from ringwood.objectives.advantages import group_advantages

ROLLOUT = {"samples": 3, "max_new_tokens": 10, "stop": ["a", "o"], "temperature": 0.8}


def update(config, rewards=tiny.vowels, **grpo):
    """An update on a rollout of an earlier policy, which had itself left the reference."""
    train = {"clip": None, "batch_size": 2}
    trainer = tiny.trainer(
        config("grpo", rollout=ROLLOUT, grpo=grpo, train=train, rewards=[{"function": rewards}])
    )
    peers.scaled(trainer.objective.model.model, 1.1)
    episodes = trainer.objective.rollouts.run(trainer.objective.data.batch(1, 2), 1)
    peers.scaled(trainer.objective.model.model, 2.5)
    with patch.object(trainer.objective.rollouts, "run", lambda *_: episodes):
        return episodes, *tiny.gradients(trainer)


def log_probs(model, branch):
    logits = model(torch.tensor(branch.tokens)[None]).logits[0, branch.rows] / 0.8
    return logits.log_softmax(-1)[range(len(branch.rows)), branch.labels]


def assert_equal(metrics, gradients, loss, model):
    tiny.assert_step_equals(metrics, gradients, loss, model)
    assert metrics["clip_fraction"] > 0


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ("grpo", {"loss_type": "grpo"}),
        ("dr_grpo", {"loss_type": "dr_grpo", "scale_rewards": "none"}),
        ("dapo", {"loss_type": "dapo", "epsilon_high": 0.28}),
        ("rloo", {}),
    ],
)
@pytest.mark.parametrize(
    "scores", [[0.0, 1.0, 3.0, 2.0, -1.0, 0.5], [None, 1.0, 3.0, 2.0, -1.0, None]], ids=str
)
def test_advantages_loss_and_gradients_equal_trls(config, zoo, tmp_path, variant, options, scores):
    """TRL is given our answers in place of its own, and does all the rest."""
    episodes, metrics, gradients = update(config, lambda completions: scores, variant=variant, kl_coef=0.2)
    trainer, settings = (
        (trl.RLOOTrainer, trl.RLOOConfig) if variant == "rloo" else (trl.GRPOTrainer, trl.GRPOConfig)
    )
    options |= peers.ON_CPU | {"per_device_train_batch_size": 6}
    options |= {
        "num_generations": 3,
        "num_iterations": 2,
        "max_completion_length": 10,
        "temperature": 0.8,
        "beta": 0.2,
    }
    options |= {} if variant == "rloo" else {"use_bias_correction_kl": False}
    prompts = [{"prompt": "a"}] * 6
    peer = trainer(
        zoo(),
        lambda **_: scores,
        settings(tmp_path / "trl", **options),
        Dataset.from_list(prompts),
        processing_class=AutoTokenizer.from_pretrained(zoo()),
    )
    peer.current_gradient_accumulation_steps = 1
    peers.scaled(peer.model.train(), 1.1)
    asked = [branch.tokens[: branch.rows[0] + 1].tolist() for branch in episodes.branches]
    answers = [branch.labels.tolist() for branch in episodes.branches]
    with (
        patch.object(peer, "_tokenize_prompts", lambda prompts: (asked, None)),
        patch.object(
            peer,
            "_generate_single_turn",
            lambda *_, **__: answers if variant == "rloo" else (answers, None, None),
        ),
    ):
        inputs = peer._generate_and_score_completions(prompts)
    peers.scaled(peer.model, 2.5)
    assert_equal(metrics, gradients, peer.compute_loss(peer.model, inputs), peer.model)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grpo": {"overlong_buffer": 7}}, "overlong_buffer"),
        ({"grpo": {"minibatches": 9}, "data": {"train": tiny.prompts(1)}}, "minibatches"),
        ({"rewards": [{"function": "length", "weight": 0}]}, "every `weight` is 0"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(config, changes, message):
    with pytest.raises(ringwood.InputError, match=message):
        tiny.trainer(config("grpo", **changes))


def test_reinforce_plus_plus_equals_its_formula(config, zoo):
    episodes, metrics, gradients = update(config, variant="reinforce++", kl_coef=0.2)
    reference, old, new = (
        tiny.plain(zoo()),
        peers.scaled(tiny.plain(zoo()), 1.1),
        peers.scaled(tiny.plain(zoo()), 1.1 * 2.5),
    )
    advantages, ratios = [], []
    for branch, score in zip(episodes.branches, episodes.scores, strict=True):
        kl = (log_probs(old, branch) - log_probs(reference, branch)).detach()
        advantages += [score - 0.2 * kl[t:].sum() for t in range(len(kl))]
        ratios.append((log_probs(new, branch) - log_probs(old, branch).detach()).exp())
    advantages, ratios = torch.stack(advantages), torch.cat(ratios)
    advantages = (advantages - advantages.mean()) / advantages.std()
    assert_equal(
        metrics, gradients, -torch.min(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages).mean(), new
    )


def test_dapo_leaves_out_equal_groups_and_penalises_length(config, zoo):
    episodes, metrics, gradients = update(config, lambda completions: [1, 1, 1, 0, 1, 0], variant="dapo")
    assert metrics["equal_groups"] == 0.5
    new, branches = peers.scaled(tiny.plain(zoo()), 1.1 * 2.5), episodes.branches[3:]
    rewards = torch.tensor([0.0, 1, 0])
    lengths = torch.tensor([len(branch.rows) for branch in branches])
    advantages = ((rewards - rewards.mean()) / (rewards.std() + 1e-4)).repeat_interleave(lengths)
    ratios = (
        torch.cat([log_probs(new, branch) for branch in branches]) - torch.cat(episodes.log_probs[3:])
    ).exp()
    assert_equal(
        metrics, gradients, -torch.min(ratios * advantages, ratios.clamp(0.8, 1.28) * advantages).mean(), new
    )

    _, penalised, _ = update(config, lambda completions: [0] * 6, variant="dapo", overlong_buffer=8)
    by_hand = [min(0, (10 - 8 - len(branch.rows)) / 8) for branch in episodes.branches]
    assert penalised["loss"] == pytest.approx(
        update(config, lambda completions: by_hand, variant="dapo")[1]["loss"]
    )
    assert penalised["grad_norm"] > 0


@pytest.mark.parametrize("variant", ["grpo", "dapo", "rloo"])
def test_equal_rewards_move_nothing(config, variant):
    assert not group_advantages(torch.full((1, 8), 0.35), variant).any()
    run = ringwood.train(
        config(
            "grpo",
            rewards=[{"function": lambda completions: [0.1] * len(completions)}],
            grpo={"variant": variant},
        )
    )
    assert (run.metrics["grad_norm"], run.metrics["equal_groups"]) == (0, 1)


@pytest.mark.parametrize("lora", [None, {}], ids=["whole", "lora"])
@pytest.mark.parametrize("sampling", [{"temperature": 0.5}, {"temperature": 2.0, "top_k": 9}], ids=str)
def test_the_first_ratio_is_1_and_the_first_kl_0(config, zoo, lora, sampling):
    """Faults 9 and 10."""
    model = {"name": zoo("gpt2", resid_pdrop=0.5), "lora": lora}
    metrics = tiny.trainer(config("grpo", model=model, rollout=sampling, grpo={"kl_coef": 0.1})).step(1)
    assert [metrics["ratio"], metrics["kl"]] == pytest.approx([1, 0], abs=1e-4)
    assert metrics["equal_groups"] < 1
