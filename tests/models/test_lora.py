import shutil
import subprocess
import sys
import warnings

import peft
import pytest
import tiny
import torch
import transformers

import ringwood
from ringwood import InputError

AUTO = {
    "mlm": transformers.AutoModelForMaskedLM,
    "reward": transformers.AutoModelForSequenceClassification,
    "classify": transformers.AutoModelForSequenceClassification,
    "tag": transformers.AutoModelForTokenClassification,
}
TOKENS = torch.tensor([[2, 7, 8, 9, 3]])


@pytest.mark.parametrize("task", tiny.TASKS)
def test_the_merged_model_and_the_adapter_both_equal_the_trained_one(config, zoo, tmp_path, task):
    """Fault 17."""
    values = config(
        task,
        model={"lora": {"rank": 2}} | ({"name": zoo("gpt2")} if task == "sft" else {}),
        train={"lr": 0.02},
    )
    trainer = tiny.trainer(values)
    trainer.step(1)
    trainer.save_model(tmp_path / "model")
    expected = trainer.objective.model.model.eval()
    expected.set_attn_implementation("eager")
    assert not any("embed" in name or "wte" in name for name in trainer.optimizers["model"].weights)

    auto = AUTO.get(task, transformers.AutoModelForCausalLM)
    merged = auto.from_pretrained(tmp_path / "model")
    base = auto.from_pretrained(values["model"]["name"], config=merged.config)
    assert not torch.allclose(base(TOKENS).logits, merged(TOKENS).logits, atol=1e-3)
    for model in (merged, peft.PeftModel.from_pretrained(base, tmp_path / "adapter")):
        torch.testing.assert_close(model(TOKENS).logits, expected(TOKENS).logits, atol=1e-4, rtol=0)


def test_a_new_process_loads_both(config, zoo):
    """Fault 17."""
    run = ringwood.train(config("dpo", model={"lora": {}}))
    script = (
        "import peft, torch, transformers as t; x = torch.tensor([[2, 7, 8]]);"
        "a, b = t.AutoModelForCausalLM.from_pretrained('model'), "
        f"peft.PeftModel.from_pretrained(t.AutoModelForCausalLM.from_pretrained({zoo()!r}), 'adapter');"
        "torch.testing.assert_close(a(x).logits, b(x).logits, atol=1e-4, rtol=0)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=run.folder).returncode == 0


def test_the_reference_is_the_policy_with_its_adapter_off(config, zoo):
    trainer = tiny.trainer(config("dpo", model={"lora": {}}, train={"lr": 0.02}))
    trainer.step(1)
    assert list(trainer.runner.networks) == ["model"]
    branch = trainer.plan(2, trainer.objective.data.batch(2, 4), []).updates[0][0].items[0].branches[0]
    (found,) = trainer.objective.reference.log_probs([[branch]])
    expected = tiny.log_probs(tiny.plain(zoo()), [*branch.tokens, branch.labels[-1]])[branch.rows]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert not torch.allclose(trainer.runner.infer(trainer.objective.model, [branch])[0], expected, atol=1e-2)


@pytest.mark.parametrize("task", ["ppo", "classify"])
def test_frozen_weights_may_be_bfloat16(config, task):
    values = config(task, model={"lora": {}, "dtype": "bfloat16"})
    weights = list(tiny.trainer(values).objective.model.parameters())
    assert {(w.requires_grad, w.dtype) for w in weights} == {(True, torch.float32), (False, torch.bfloat16)}
    assert transformers.AutoModel.from_pretrained(ringwood.train(values).model).dtype == torch.float32


def test_a_misspelt_target_is_refused(config):
    with pytest.raises(InputError, match=r"no layer is `v_prj`.*self_attn\.v_proj"):
        tiny.trainer(config("sft", model={"lora": {"targets": ["q_proj", "v_prj"]}}))


def test_the_critic_shares_the_reward_models_weights_and_leaves_them_alone(config, zoo):
    trainer = tiny.trainer(config("ppo", model={"lora": {}}, rewards=[{"model": zoo(labels=1)}]))
    trainer.step(1)
    reward, critic = (trainer.runner.networks[name].model for name in ("rewards.0", "critic"))
    assert reward.get_input_embeddings().weight.data_ptr() == critic.get_input_embeddings().weight.data_ptr()
    torch.testing.assert_close(
        reward.state_dict(), tiny.plain_scorer(zoo(labels=1)).state_dict(), atol=0, rtol=0
    )


def assert_saved_as_trained(trainer, base, folder, auto=transformers.AutoModelForCausalLM):
    """Returns the merged model."""
    trainer.save_model(folder / "model")
    expected, tokens = trainer.objective.model.model.eval(), torch.tensor([[1, 7, 8, 2, 9]])
    expected.set_attn_implementation("eager")
    merged = auto.from_pretrained(folder / "model")
    with warnings.catch_warnings(action="ignore"):  # peft warns of any adapter on a tied layer.
        adapted = peft.PeftModel.from_pretrained(auto.from_pretrained(base), folder / "adapter")
    for model in (merged, adapted):
        torch.testing.assert_close(model(tokens).logits, expected(tokens).logits, atol=1e-4, rtol=0)
    return merged


@pytest.fixture
def base(zoo, tmp_path):
    """A model that never learnt the marks of its template, tokens 1 and 2."""

    def make(architecture="llama", *, tied=False, rows="zero", **settings):
        folder = shutil.copytree(zoo(architecture, tie_word_embeddings=tied, **settings), tmp_path / "base")
        model = tiny.plain(folder)
        for table in (model.get_input_embeddings(), model.get_output_embeddings()):
            weight = table.weight.data
            weight[1:3] = {"zero": 0, "mean": weight.mean(0), "copies": weight[200].clone()}[rows]
        model.save_pretrained(folder)
        return str(folder)

    return make


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("tables", [[], ["lm_head"], ["embed_tokens"], ["embed_tokens", "lm_head"]], ids=str)
def test_embeddings_and_output_layer_may_be_targets(config, base, tmp_path, tied, tables):
    name = base(tied=tied)
    trainer = tiny.trainer(config("sft", model={"name": name, "lora": {"targets": ["q_proj", *tables]}}))
    before = tiny.weights(trainer)
    trainer.step(1), trainer.step(2)
    assert not [key for key, weight in tiny.weights(trainer).items() if torch.equal(weight, before[key])]
    merged = assert_saved_as_trained(trainer, name, tmp_path)
    assert merged.config.tie_word_embeddings == (tied and not tables)


def test_a_masked_models_tied_embeddings_may_be_targets(config, zoo, tmp_path):
    trainer = tiny.trainer(
        config("mlm", model={"lora": {"targets": ["word_embeddings"]}}, train={"lr": 0.02})
    )
    trainer.step(1)
    assert_saved_as_trained(trainer, zoo("bert"), tmp_path, transformers.AutoModelForMaskedLM)


@pytest.mark.parametrize(("rows", "tied"), [("zero", False), ("mean", True), ("copies", False)])
def test_a_base_model_learns_to_stop(config, base, rows, tied):
    records = [{"prompt": "the cat", "completion": "a dog"}, {"prompt": "a dog", "completion": "the cat"}]
    values = config(
        "sft",
        model={"name": base(rows=rows, tied=tied), "lora": {}},
        data={"train": records},
        train={"steps": 40, "lr": 5e-3},
    )
    found = ringwood.load(ringwood.train(values).model, ["rollout.max_new_tokens=12"]).predict(records)
    assert found == [record | {"prediction": record["completion"]} for record in records]


def test_trained_rows_follow_an_embedding_that_is_scaled(config, base, tmp_path):
    name = base("gemma2", tied=True)
    trainer = tiny.trainer(config("sft", model={"name": name, "lora": {}}, train={"lr": 0.02}))
    trainer.step(1)
    trainer.save_model(tmp_path / "model")
    branch = trainer.plan(1, trainer.objective.data.batch(1, 1), []).updates[0][0].items[0].branches[0]
    expected = tiny.log_probs(tiny.plain(tmp_path / "model"), [*branch.tokens, branch.labels[-1]])[
        branch.rows
    ]
    (found,) = trainer.runner.infer(trainer.objective.model, [branch])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("tied", [False, True])
def test_the_rows_gradients_are_pefts(config, base, tmp_path, tied):
    name = base(tied=tied)
    trainer = tiny.trainer(config("sft", model={"name": name, "lora": {}}, train={"clip": 0}))
    trainer.step(1)
    trainer.save_model(tmp_path / "model")
    plain = peft.PeftModel.from_pretrained(tiny.plain(name), tmp_path / "adapter", is_trainable=True)
    examples = trainer.objective.data.batch(2, 4)
    log_probs = [
        tiny.log_probs(plain, e.tokens[0].tolist())[torch.tensor(e.trained[0][1:]).bool()] for e in examples
    ]
    (-torch.cat(log_probs).mean()).backward()
    expected = {key: g for key, g in tiny.gradients_of(plain.get_base_model()).items() if g is not None}
    assert sum("trainable_tokens" in key for key in expected) == (1 if tied else 2)
    torch.testing.assert_close(tiny.gradients(trainer, 2)[1], expected, atol=1e-4, rtol=1e-4)


def test_the_reference_has_the_starting_rows(config, base):
    name = base()
    trainer = tiny.trainer(config("dpo", model={"name": name, "lora": {}}, train={"lr": 0.02}))
    trainer.step(1)
    branch = trainer.plan(2, trainer.objective.data.batch(2, 4), []).updates[0][0].items[0].branches[0]
    expected = tiny.log_probs(tiny.plain(name), [*branch.tokens, branch.labels[-1]])[branch.rows]
    assert trainer.objective.model.adapter.tokens == [1, 2]
    torch.testing.assert_close(
        trainer.objective.reference.log_probs([[branch]])[0], expected, atol=1e-4, rtol=0
    )


def test_rollouts_use_the_trained_rows(config, base):
    trainer = tiny.trainer(config("ppo", model={"name": base(), "lora": {}}))
    for name, weight in trainer.optimizers["model"].weights.items():
        if "trainable_tokens" in name:
            weight.data.normal_(generator=torch.Generator().manual_seed(0))
    episodes = trainer.objective.rollouts.run(trainer.objective.data.train.first(None), step=1)
    expected = trainer.runner.infer(trainer.objective.model, episodes.branches)
    torch.testing.assert_close(list(episodes.log_probs), expected, atol=1e-4, rtol=0)


def test_a_run_under_the_first_defaults_trains_no_rows(config, base):
    trainer = tiny.trainer(config("sft", model={"name": base(), "lora": {}}, defaults=1))
    assert all(".lora_" in name for name in trainer.optimizers["model"].weights)


@pytest.mark.parametrize("parallel", [{"shard": "full"}, {"sequence": 2}], ids=str)
def test_trained_rows_do_not_depend_on_the_layout(config, base, tmp_path, parallel):
    values = config("dpo", model={"name": base(tied=True), "lora": {"rank": 2}}, **tiny.WIDE)
    alone = ringwood.train(values)
    together = ringwood.train(values | {"output": str(tmp_path / "two"), "parallel": parallel}, nproc=2)
    torch.testing.assert_close(*(tiny.plain(run.model).state_dict() for run in (alone, together)))
