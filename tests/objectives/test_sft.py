import peers
import pytest
import tiny
import torch
import trl
from datasets import Dataset
from transformers import AutoTokenizer

import ringwood


def test_the_loss_equals_trls(config, zoo, tmp_path):
    words = AutoTokenizer.from_pretrained(zoo(), chat_template=peers.TEMPLATE)
    records = [{"prompt": chat["messages"][:1], "completion": chat["messages"][1:]} for chat in tiny.chats(4)]
    settings = trl.SFTConfig(tmp_path / "trl", **peers.ON_CPU)
    peer = trl.SFTTrainer(
        tiny.plain(zoo()), settings, train_dataset=Dataset.from_list(records), processing_class=words
    )
    expected = peers.loss(peer)

    trainer = tiny.trainer(
        config("sft", model={"chat_template": words.chat_template}, data={"train": records})
    )
    assert trainer.step(1)["loss"] == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("micro_tokens", [1, 10_000])
@pytest.mark.parametrize("step", [1, 2], ids=["whole step", "short last step"])
def test_every_token_of_a_step_weighs_the_same(config, zoo, micro_tokens, step):
    """Fault 2."""
    records = [tiny.chat("a cat", " dog" * count) for count in (1, 49, 20, 1, 49)]
    train = {"batch_size": 3, "shuffle": False, "micro_tokens": micro_tokens, "clip": None}
    trainer = tiny.trainer(config("sft", data={"train": records}, train=train))
    metrics, found = tiny.gradients(trainer, step)

    reference = tiny.plain(zoo())
    examples = trainer.objective.data.train.first(None)[step * 3 - 3 : step * 3]
    trained = [tiny.log_probs(reference, e.tokens[0].tolist())[e.trained[0][1:].tolist()] for e in examples]
    loss = -torch.cat(trained).mean()
    loss.backward()

    assert [len(answer) for answer in trained[:2]] == [2, 50]
    assert metrics["loss"] == pytest.approx(loss.item(), abs=1e-5)
    torch.testing.assert_close(found, tiny.gradients_of(reference))


def test_a_trained_gpt2_stops_in_plain_transformers(config, zoo):
    """Faults 3 and 17: GPT-2 has no pad token and no template."""
    records = [tiny.chat("a cat", "sat on the mat"), tiny.chat("the old dog", "ran")]
    model = {"name": zoo("gpt2", "gpt2"), "dropout": 0.0}
    run = ringwood.train(config("sft", model=model, data={"train": records}, train={"steps": 60, "lr": 1e-2}))

    words = AutoTokenizer.from_pretrained(run.model)
    for record in records:
        question, answer = record["messages"]
        prompt = words.apply_chat_template([question], add_generation_prompt=True, return_tensors="pt")
        output = tiny.plain(run.model).generate(**prompt, max_new_tokens=30)
        assert words.decode(output[0, prompt["input_ids"].shape[1] :]) == answer["content"] + "<|endoftext|>"
