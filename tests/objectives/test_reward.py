import math

import peers
import pytest
import tiny
import torch
import trl
from datasets import Dataset
from transformers import AutoTokenizer

import ringwood
from ringwood.objectives import losses


@pytest.mark.parametrize("has_margins", [False, True])
def test_the_loss_equals_trls(config, zoo, tmp_path, has_margins):
    folder = zoo(labels=1)
    records = [
        {side: tiny.chat(pair["instruction"], pair[side])["messages"] for side in ("chosen", "rejected")}
        for pair in tiny.pairs(4)
    ]
    if has_margins:
        records = [record | {"margin": index / 2} for index, record in enumerate(records)]
    peer = trl.RewardTrainer(
        tiny.plain_scorer(folder),
        trl.RewardConfig(tmp_path / "trl", **peers.ON_CPU),
        train_dataset=Dataset.from_list(records),
        processing_class=AutoTokenizer.from_pretrained(folder),
    )
    expected = peers.loss(peer)

    trainer = tiny.trainer(config("reward", model={"name": folder}, data={"train": records}))
    assert trainer.step(1)["loss"] == pytest.approx(expected.item(), abs=1e-5)


def test_each_ranked_list_weighs_as_much_as_a_pair():
    sums = losses.ranking(
        torch.tensor([[3.0], [1.0], [2.0], [0.0], [5.0]]), torch.tensor([3, 2]), torch.zeros(2)
    )
    of_list, of_pair = (sum(math.log1p(math.exp(-m)) for m in margins) for margins in ([2, 1, -1], [-5]))
    assert sums["loss"].item() == pytest.approx(of_list / 3 + of_pair)
    assert sums["accuracy"].item() == pytest.approx(2 / 3)


@pytest.mark.parametrize(("family", "vocabulary"), [("gpt2", "gpt2"), ("llama", "chatml"), ("bert", "bert")])
def test_it_learns_and_plain_transformers_gives_the_same_scores(config, zoo, family, vocabulary):
    """Faults 8 and 17: a chat of several turns is read at its last token, by us and by transformers."""
    model = {"name": zoo(family, vocabulary, initializer_range=0.02)}
    data = {"train": tiny.pairs(64), "eval": tiny.pairs(20, seed=1)}
    run = ringwood.train(config("reward", model=model, data=data, train={"steps": 40, "lr": 3e-3}))
    assert run.metrics["eval/accuracy"] >= 0.9

    turns = ["a cat", "sat", "a dog"]
    pair = {"chosen": tiny.chat(*turns, "good")["messages"], "rejected": tiny.chat(*turns, "bad")["messages"]}
    again = config(
        "reward", output=run.folder.parent / "again", model={"name": run.model}, data={"train": [pair]}
    )
    words, judge = AutoTokenizer.from_pretrained(run.model), tiny.plain_scorer(run.model)

    def score(messages):
        *prompt, answer = (message["content"] for message in messages)
        if words.chat_template:
            return judge(words.apply_chat_template(messages, return_tensors="pt")["input_ids"]).logits.item()
        return judge(**words("\n\n".join(prompt), answer, return_tensors="pt")).logits.item()

    expected = score(pair["chosen"]) - score(pair["rejected"])
    assert tiny.trainer(again).step(1)["margin"] == pytest.approx(expected, abs=1e-4)


def test_an_encoder_scores_pairs_alike_in_training_predicting_and_rollouts(config, zoo):
    folder = ringwood.train(config("reward", model={"name": zoo("bert")})).model
    words, judge = AutoTokenizer.from_pretrained(folder), tiny.plain_scorer(folder)

    def score(prompt, answer):
        return judge(
            **words([prompt], [answer], split_special_tokens=True, return_tensors="pt")
        ).logits.item()

    (found,) = ringwood.load(folder).predict([{"prompt": "the cat", "completion": "sat"}])
    assert found["prediction"] == pytest.approx(score("the cat", "sat"), abs=1e-5)
    _, episodes = tiny.rollout(config, output=folder.parents[1] / "ppo", rewards=[{"model": str(folder)}])
    expected = [score(sample["prompt"], sample["answer"]) for sample in episodes.samples]
    assert episodes.scores == pytest.approx(expected, abs=1e-5)
