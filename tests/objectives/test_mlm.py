from unittest.mock import create_autospec

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file
from torch.nn.utils.rnn import pad_sequence

import ringwood
from ringwood import InputError
from ringwood.forest import kernels
from ringwood.forest.tiles import TiledAttention


def padded(trainer):
    """Step 1's masked batch, as transformers takes it."""
    passages = trainer.objective.masked(1, trainer.objective.data.batch(1, 4))
    tokens = [torch.tensor(passage.tokens) for passage in passages]
    labels = [torch.full_like(ids, -100) for ids in tokens]
    for own, passage in zip(labels, passages, strict=True):
        own[passage.rows] = torch.tensor(passage.labels)
    return passages, {
        "input_ids": pad_sequence(tokens, True, trainer.objective.model.model.config.pad_token_id),
        "attention_mask": pad_sequence(list(map(torch.ones_like, tokens)), True),
        "labels": pad_sequence(labels, True, -100),
    }


@pytest.mark.parametrize(
    ("family", "tiled"), [*((each, False) for each in tiny.ENCODERS), ("modernbert", True)]
)
def test_loss_and_gradients_equal_transformers(config, zoo, family, tiled, monkeypatch):
    """With dropout off, only a model with a window takes tiles."""
    monkeypatch.setattr(kernels, "LONG", 8 if tiled else 512)
    tiles = create_autospec(TiledAttention.__call__, side_effect=TiledAttention.__call__)
    monkeypatch.setattr(TiledAttention, "__call__", tiles)
    values = config("mlm", model={"name": zoo(family)}, train={"clip": None, "micro_tokens": 60})
    trainer = tiny.trainer(values)
    assert trainer.objective.model.flat == (family != "mpnet")
    reference = transformers.AutoModelForMaskedLM.from_pretrained(zoo(family), **tiny.EAGER)
    _, batch = padded(trainer)
    output = reference(**batch)
    output.loss.backward()

    metrics, gradients = tiny.gradients(trainer)
    assert metrics["loss"] == pytest.approx(output.loss.item(), abs=1e-5)
    right = (output.logits.argmax(-1) == batch["labels"]).sum() / (batch["labels"] >= 0).sum()
    assert metrics["accuracy"] == pytest.approx(right.item())
    assert tiles.called == tiled
    torch.testing.assert_close(gradients, tiny.gradients_of(reference), atol=1e-4, rtol=0)


def test_with_the_order_head_they_equal_bert_for_pre_training(config, zoo):
    trainer = tiny.trainer(config("mlm", mlm={"sentence_order": True}, train={"clip": None}))
    reference = transformers.BertForPreTraining.from_pretrained(zoo("bert"), **tiny.EAGER)
    heads = {"0": reference.bert.pooler.dense, "2": reference.cls.seq_relationship}
    for index, head in heads.items():
        head.load_state_dict(trainer.objective.model.heads["order"][int(index)].state_dict())
    passages, batch = padded(trainer)
    seconds = torch.tensor([passage.second for passage in passages])
    loss = reference(
        **batch,
        token_type_ids=(torch.arange(batch["input_ids"].shape[1]) >= seconds[:, None]).long(),
        next_sentence_label=torch.tensor([int(passage.swapped) for passage in passages]),
    ).loss
    loss.backward()

    metrics, gradients = tiny.gradients(trainer)
    assert metrics["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert metrics["loss"] == pytest.approx(metrics["mlm_loss"] + metrics["order_loss"], abs=1e-5)
    expected = tiny.gradients_of(reference)
    for index, head in heads.items():
        expected |= {f"model.heads.order.{index}.{name}": w.grad for name, w in head.named_parameters()}
    torch.testing.assert_close(gradients, {name: expected[name] for name in gradients}, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_the_saved_model_fills_masks_and_its_order_head_is_reloaded(config, zoo, tmp_path, family):
    """Fault 17."""
    values = config("mlm", model={"name": zoo(family)}, mlm={"sentence_order": True}, data={"eval": 0.3})
    run = ringwood.train(values)
    assert {"eval/perplexity", "eval/accuracy", "eval/order_accuracy"} <= run.metrics.keys()
    assert len(transformers.pipeline("fill-mask", str(run.model))("the [MASK] sat")) == 5

    again = tiny.trainer(tiny.merged(values, {"model": {"name": run.model}, "output": tmp_path / "again"}))
    torch.testing.assert_close(
        again.objective.model.heads.state_dict(), load_file(run.model / "heads.safetensors")
    )
    assert again.evaluate().metrics["eval/loss"] == pytest.approx(run.metrics["eval/loss"])


@pytest.mark.parametrize(
    ("task", "family", "positions"),
    [("mlm", "bert", 600), ("mlm", "roberta", 601), ("lm", "gpt2", 600), ("lm", "opt", 600)],
)
def test_a_longer_context_is_refused_with_advice_that_works(config, zoo, task, family, positions):
    data = {"train": [{"text": "a cat sat " * 199}], "max_length": 600}
    values = config(task, model={"name": zoo(family)}, data=data, train={"lr": 0, "steps": 1})
    advice = f"model.settings.max_position_embeddings={positions}"
    with pytest.raises(InputError, match=advice):
        ringwood.train(values)

    run = ringwood.train(values, [advice])
    old, new = (transformers.AutoModel.from_pretrained(folder) for folder in (zoo(family), run.model))
    tokens = torch.randint(5, 40, (1, 600))
    torch.testing.assert_close(new(tokens[:, :250])[0], old(tokens[:, :250])[0])
    assert new(tokens)[0].isfinite().all()
    table = next(w for name, w in new.named_parameters() if len(w) in (600, 601, 602))
    period = 255 if family == "roberta" else 256
    assert torch.equal(table[10], table[10 + period])


def test_the_check_shows_a_masked_example_and_the_share_of_each_rank(config):
    (report,) = ringwood.check(config("mlm", mlm={"sentence_order": True}))
    assert all(
        text in str(report) for text in ("[CLS]", "⟦[MASK]→", "its halves are", "rank 0 has 4 examples")
    )


def test_the_wrong_kind_of_model_is_refused(config, zoo):
    with pytest.raises(InputError, match="the task is `lm`"):
        tiny.trainer(config("mlm", model={"name": zoo("gpt2")}))
    with pytest.raises(InputError, match="not a masked language model"):
        tiny.trainer(config("mlm", model={"name": zoo("bert", labels=2)}))
