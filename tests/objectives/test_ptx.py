import pytest
import tiny
import torch
from transformers import AutoTokenizer

import ringwood

TEXTS = ["a cat", "the old dog ran under a small red tree", "a bird flew near"]


def direct_loss(folder, model, texts):
    words = AutoTokenizer.from_pretrained(folder)
    return -torch.cat([tiny.log_probs(model, [*words.encode(t), words.eos_token_id]) for t in texts]).mean()


@pytest.mark.parametrize("task", ["sft", "ppo"])
def test_each_step_sees_the_next_rows_and_the_set_wraps(config, zoo, task):
    """Fault 1."""
    ptx = {"data": [{"prompt": "a", "completion": f" {text}"} for text in TEXTS], "batch_size": 2}
    train = {"steps": 3, "lr": 0, "shuffle": False}
    trainer = tiny.trainer(config(task, model={"chat_template": "verbatim"}, ptx=ptx, train=train))
    for step, rows in enumerate([(0, 1), (2, 0), (1, 2)], 1):
        expected = direct_loss(zoo(), tiny.plain(zoo()), [f"a {TEXTS[row]}" for row in rows])
        assert trainer.step(step)["ptx_loss"] == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("task", ["sft", "ppo"])
def test_the_mix_is_convex(config, zoo, task):
    ptx = {"data": [{"text": text} for text in TEXTS], "batch_size": 3, "coef": 0.3}
    _, alone = tiny.gradients(tiny.trainer(config(task, train={"clip": None})))
    _, mixed = tiny.gradients(tiny.trainer(config(task, train={"clip": None}, ptx=ptx)))
    reference = tiny.plain(zoo())
    direct_loss(zoo(), reference, TEXTS).backward()

    expected = {
        f"model.{n}": 0.7 * alone[f"model.{n}"] + 0.3 * w.grad for n, w in reference.named_parameters()
    }
    torch.testing.assert_close(mixed, alone | expected)


def test_held_out_text_gives_a_ptx_loss(config, zoo):
    ptx = {"data": {"train": tiny.chats(3), "eval": [{"text": text} for text in TEXTS]}}
    run = ringwood.train(config("ppo", ptx=ptx))
    expected = direct_loss(zoo(), tiny.plain(run.model), TEXTS)
    assert run.metrics["eval/ptx_loss"] == pytest.approx(expected.item(), abs=1e-5)
