"""What a release stored opens whole. `write.py` made each archive, with the commit that it is named after."""

import shutil
from pathlib import Path

import pytest
import tiny

import ringwood

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
RUNS = ["sft", "dpo", "ppo", "grpo", "tag", "cnn"]


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.partition(".")[0], autouse=True)
def _in_a_release(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_to_the_result_that_the_release_reached(name):
    run = Path("runs", name)
    expected = tiny.read_lines(run / "metrics.jsonl")
    assert ringwood.train(f"{name}.yaml").metrics == expected[-1]  # It is finished.

    shutil.rmtree(run / "model")
    shutil.rmtree(run / "checkpoints/step-000004")
    ringwood.train(f"{name}.yaml")
    found = tiny.read_lines(run / "metrics.jsonl")
    assert found[:3] == expected[:3]
    for ours, theirs in zip(found[3:], expected[3:], strict=True):
        assert ours.pop("seconds") != theirs.pop("seconds")
        assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-4)
    assert ringwood.train(f"{name}.yaml", ["train.steps=5"]).metrics["step"] == 5


@pytest.mark.parametrize("name", RUNS)
def test_a_model_predicts_what_it_did(name):
    short = [] if name in ("tag", "cnn") else ["rollout.max_new_tokens=5"]
    found = ringwood.load(f"runs/{name}", short).predict(tiny.read_lines(f"{name}.jsonl")[:3])
    for ours, theirs in zip(found, tiny.read_lines(f"{name}.predictions.jsonl"), strict=True):
        assert ours.get("scores", {}) == pytest.approx(theirs.pop("scores", {}), abs=1e-5)
        assert {key: ours[key] for key in theirs} == theirs
