import math
from itertools import combinations

import peers
import pytest
import tiny
import torch
import trl
from datasets import Dataset
from torch.nn import functional as F
from transformers import AutoTokenizer
from trl.experimental import cpo, orpo

import ringwood

PAIRS = [
    {"prompt": [{"role": "user", "content": each["instruction"]}]}
    | {side: [{"role": "assistant", "content": each[side]}] for side in ("chosen", "rejected")}
    for each in tiny.pairs(4)
]


def ours(config, task, records, **changes):
    train = {"shuffle": False, "clip": None}
    trainer = tiny.trainer(
        config(task, model={"chat_template": peers.TEMPLATE}, data={"train": records}, train=train, **changes)
    )
    peers.scaled(trainer.objective.model.model)
    return tiny.gradients(trainer)


def assert_equals_trl(found, zoo, tmp_path, records, trainer, settings, *, has_reference=True, **options):
    words = AutoTokenizer.from_pretrained(zoo(), chat_template=peers.TEMPLATE)
    peer = trainer(
        model=peers.scaled(tiny.plain(zoo())),
        args=settings(
            tmp_path / "trl",
            **peers.ON_CPU,
            per_device_train_batch_size=4,
            **options,
        ),
        train_dataset=Dataset.from_list(records),
        processing_class=words,
        **{"ref_model": tiny.plain(zoo())} if has_reference else {},
    )
    tiny.assert_step_equals(*found, peers.loss(peer), peer.model)


@pytest.mark.parametrize("loss", ["sigmoid", "ipo"])
def test_dpo_equals_trls(config, zoo, tmp_path, loss):
    found = ours(config, "dpo", PAIRS, dpo={"loss": loss, "beta": 0.3})
    assert_equals_trl(found, zoo, tmp_path, PAIRS, trl.DPOTrainer, trl.DPOConfig, loss_type=loss, beta=0.3)


def test_simpo_with_smoothing_equals_trls(config, zoo, tmp_path):
    found = ours(config, "dpo", PAIRS, dpo={"loss": "simpo", "smoothing": 0.1})
    options = {"loss_type": "simpo", "cpo_alpha": 0, "beta": 2.0, "simpo_gamma": 0.5, "label_smoothing": 0.1}
    assert_equals_trl(
        found, zoo, tmp_path, PAIRS, cpo.CPOTrainer, cpo.CPOConfig, has_reference=False, **options
    )


def test_orpo_equals_trls(config, zoo, tmp_path):
    found = ours(config, "dpo", PAIRS, dpo={"loss": "orpo"})
    assert_equals_trl(found, zoo, tmp_path, PAIRS, orpo.ORPOTrainer, orpo.ORPOConfig, has_reference=False)


def test_kto_equals_trls(config, zoo, tmp_path, monkeypatch):
    # The KL pairs each prompt with the answer before it, so both sides must keep the records' order.
    monkeypatch.setattr(Dataset, "shuffle", lambda records, seed: records)
    records = [
        {"prompt": p["prompt"], "completion": p["chosen"], "label": i != 1} for i, p in enumerate(PAIRS)
    ]
    found = ours(config, "kto", records, kto={"bad_weight": 2})
    assert found[0]["kl"] > 0
    assert_equals_trl(found, zoo, tmp_path, records, trl.KTOTrainer, trl.KTOConfig, undesirable_weight=2.0)


def test_a_ranked_list_is_the_mean_over_its_pairs_with_smoothing(config, zoo):
    answers, words = ["good dog", "a cat", "bad old bird"], AutoTokenizer.from_pretrained(zoo())
    metrics, _ = ours(config, "dpo", [{"instruction": "the mat", "output": answers}], dpo={"smoothing": 0.2})

    def log_ratio(answer):
        prompt = words.encode("<|im_start|>user\nthe mat<|im_end|><|im_start|>assistant\n")
        tokens = prompt + words.encode(f"{answer}<|im_end|>")
        own, reference = (
            tiny.log_probs(m, tokens)[len(prompt) - 1 :]
            for m in (peers.scaled(tiny.plain(zoo())), tiny.plain(zoo()))
        )
        return 0.1 * (own - reference).sum()

    margins = torch.stack([a - b for a, b in combinations(map(log_ratio, answers), 2)])
    expected = -(0.8 * F.logsigmoid(margins) + 0.2 * F.logsigmoid(-margins)).mean()
    assert metrics["loss"] == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("lora", [None, {}], ids=["whole", "lora"])
@pytest.mark.parametrize(("task", "loss"), [("dpo", math.log(2)), ("kto", 0.5)])
def test_with_dropout_the_policy_still_starts_equal_to_its_reference(config, zoo, task, loss, lora):
    """Fault 9."""
    model = {"name": zoo("gpt2", resid_pdrop=0.5), "lora": lora}
    assert tiny.trainer(config(task, model=model)).step(1)["loss"] == pytest.approx(loss, abs=1e-5)


def test_the_reference_runs_only_in_the_first_epoch(config):
    trainer, calls = tiny.trainer(config("dpo", train={"steps": 4})), []
    trainer.objective.reference.network.register_forward_hook(lambda *_: calls.append(step))
    for step in range(1, 5):
        trainer.step(step)
    assert calls == [1, 2]


def test_dpo_learns(config):
    run = ringwood.train(
        config("dpo", data={"train": tiny.pairs(40), "eval": tiny.pairs(20, 1)}, train={"steps": 30})
    )
    assert run.metrics["eval/accuracy"] >= 0.9
