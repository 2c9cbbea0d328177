import json
import math

import pytest
import tiny
import torch
from safetensors.torch import load_file

import ringwood
from ringwood import InputError, RunError
from ringwood.config.stages import load_stages
from ringwood.training.optimizer import lr_factor


@pytest.fixture
def pipeline(zoo, tmp_path):
    def stage(task, model, records, **more):
        data = {"train": tiny.write_lines(tmp_path / f"{task}.jsonl", records), "eval": 0.25}
        return {"task": task, "model": {"name": model}, "data": data, **more}

    ptx = {"data": tiny.write_lines(tmp_path / "corpus.jsonl", tiny.documents(5))}
    return {
        "output": tmp_path / "run",
        "train": {"steps": 2, "batch_size": 3, "lr": 1e-3},
        "rollout": {"max_new_tokens": 4},
        "stages": {
            "sft": stage("sft", zoo("gpt2", "gpt2"), tiny.chats(8)),
            "reward": stage("reward", "stage:sft", tiny.pairs(8)),
            "ppo": stage("ppo", "stage:sft", tiny.prompts(8), rewards=[{"model": "stage:reward"}], ptx=ptx),
        },
    }


def test_three_stages_leave_what_the_contract_says(pipeline):
    run = ringwood.train(pipeline)
    assert list(run.stages) == ["sft", "reward", "ppo"]
    entries = {
        "model",
        "config.yaml",
        "metrics.jsonl",
        "samples.jsonl",
        "checkpoints",
        "run.json",
        "report.html",
    }
    assert {path.name for path in run.folder.iterdir()} == entries
    assert json.loads((run.model / "ringwood.json").read_text()) == {
        "format": 1,
        "task": "ppo",
        "rollout": {"max_new_tokens": 4},
    }
    first, _, last = tiny.read_lines(run.folder / "metrics.jsonl")
    assert (first["step"], first["eval/count"], last) == (0, 2, run.metrics)
    assert {"loss", "grad_norm", "seconds", "reward", "kl", "ptx_loss", "eval/reward"} <= set(last)

    again = ringwood.train(run.folder / "config.yaml", [f"output={run.folder}-again"])
    torch.testing.assert_close(
        *(load_file(r.model / "model.safetensors") for r in (run, again)), atol=0, rtol=0
    )


@pytest.mark.parametrize("name", ["ppo", "dpo", "classify with cnn", "grpo with lora and ptx"])
def test_a_run_that_goes_on_from_the_check_equals_one_from_new_objects(zoo, tmp_path, name):
    values = tiny.variant(name, zoo, tmp_path / "run", train={"weight_decay": 0.1})
    fresh = tiny.trainer(values)
    expected = [fresh.step(step)["grad_norm"] for step in (1, 2)]
    lines = tiny.read_lines(ringwood.train(values).folder / "metrics.jsonl")
    assert [line["grad_norm"] for line in lines[1:]] == expected


def test_the_check_reports_and_leaves_no_trace(pipeline):
    sft, _, ppo = ringwood.check(pipeline)
    assert "Assistant:\\n⟦" in str(sft)
    assert ppo.seconds > 0
    assert not pipeline["output"].exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("ptx.data={}/reward.jsonl", r"reward\.jsonl, line 1: expected \{text\}.*`instruction`, `chosen`"),
        ("rewards=[{{function: 'math:sqrt'}}]", r"`rewards\.0\.function`"),
        ("rewards.0.model=stage:sft", r"run/sft/model is not a trained reward model"),
    ],
)
def test_a_broken_last_stage_is_refused_before_any_training(pipeline, tmp_path, override, message):
    """Fault 19."""
    with pytest.raises(InputError, match=f"stage ppo: .*{message}"):
        ringwood.train(pipeline, [f"stages.ppo.{override.format(tmp_path)}"])
    assert not pipeline["output"].exists()


@pytest.mark.parametrize("task", ["sft", "reward", "ppo"])
def test_a_diverged_run_keeps_its_last_good_checkpoint_and_saves_no_model(config, zoo, tmp_path, task):
    """Fault 18."""
    train = {"lr": 1e6, "steps": 60, "save_every": 1, "weight_decay": 0.1}
    with pytest.raises(RunError, match=r"diverged at step \d+.* is kept"):
        ringwood.train(config(task, train=train))
    assert not (tmp_path / "run/model").exists()
    assert any((tmp_path / "run/checkpoints").iterdir())
    assert all(math.isfinite(line["loss"]) for line in tiny.read_lines(tmp_path / "run/metrics.jsonl"))


@pytest.mark.parametrize(
    ("train", "factors"),
    [
        ({"warmup": 2, "schedule": "linear"}, [0.5, 1, 1, 0.5]),
        ({"warmup": 0.25, "schedule": "cosine"}, [1, 1, 0.75, 0.25]),
        ({"schedule": "constant"}, [1, 1, 1, 1]),
    ],
)
def test_schedules(config, train, factors):
    run = load_stages(config("sft", train=train))["sft"]
    assert [lr_factor(run, step, 4) for step in (1, 2, 3, 4)] == pytest.approx(factors)
