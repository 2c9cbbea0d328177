import math

import pytest
import tiny
import torch
from transformers import AutoTokenizer

import ringwood


@pytest.mark.parametrize(("family", "vocabulary"), [("gpt2", "gpt2"), ("llama", "llama")])
def test_packed_documents_equal_each_alone_in_transformers(config, zoo, family, vocabulary):
    """Fault 12."""
    folder = zoo(family, vocabulary)
    values = config(
        "lm", model={"name": folder, "dropout": 0.0}, data={"eval": tiny.documents(7)}, train={"clip": None}
    )
    trainer, words, reference = (
        tiny.trainer(values),
        AutoTokenizer.from_pretrained(folder),
        tiny.plain(folder),
    )
    assert len(trainer.objective.data.train) == 1
    documents = [[*words.encode(record["text"]), words.eos_token_id] for record in tiny.documents(7)]
    loss = -torch.cat([tiny.log_probs(reference, tokens) for tokens in documents]).mean()
    loss.backward()

    assert trainer.evaluate().metrics["eval/perplexity"] == pytest.approx(math.exp(loss.item()), rel=1e-4)
    metrics, gradients = tiny.gradients(trainer)
    assert metrics["loss"] == pytest.approx(loss.item(), abs=1e-5)
    torch.testing.assert_close(gradients, tiny.gradients_of(reference), atol=1e-4, rtol=0)


def test_synthetic_data_need_no_tokenizer_and_are_learnt(tmp_path):
    run = ringwood.train(
        {
            "task": "lm",
            "output": tmp_path,
            "model": {"architecture": "llama", "settings": tiny.GROUPED},
            "data": {"train": "synthetic", "eval": "synthetic", "max_length": 32},
            "train": {"steps": 60, "lr": 1e-2},
        }
    )
    assert run.metrics["eval/loss"] < 2
