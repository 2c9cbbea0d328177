import subprocess
import sys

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


def test_a_new_process_loads_both(config):
    """Fault 17."""
    run = ringwood.train(config("dpo", model={"lora": {}}))
    script = (
        "import peft, torch, transformers as t; x = torch.tensor([[2, 7, 8]]);"
        "a, b = t.AutoModelForCausalLM.from_pretrained('model'), "
        "peft.AutoPeftModel.from_pretrained('adapter');"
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
