"""What a release stored opens whole. `write.py` made each archive, with the commit that it is named after."""

import shutil
from pathlib import Path

import damages
import pytest
import tiny
import yaml

import ringwood
from ringwood.config.stages import load_stages
from ringwood.config.tasks import RolloutConfig
from ringwood.training.folder import RunFolder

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


@pytest.mark.parametrize("name", ["ppo", "dpo"])
def test_a_moved_run_goes_on_from_its_own_config(name, tmp_path):
    """Its `output` is the folder that it was first written in, and it spells out the defaults of its day."""
    values = yaml.safe_load(Path("runs", name, "config.yaml").read_text())
    first = values["output"].removesuffix(f"/runs/{name}")
    copy = Path(shutil.copytree(f"runs/{name}", tmp_path / "copy"))
    (copy / "config.yaml").write_text(yaml.safe_dump(values).replace(first, str(tmp_path)))
    Path("llama/README.md").write_text("Added since.")
    assert ringwood.train(copy / "config.yaml", ["train.steps=5"]).folder == copy
    assert [tiny.read_lines(run / "metrics.jsonl")[-1]["step"] for run in (copy, Path("runs", name))] == [
        5,
        4,
    ]
    assert yaml.safe_load((copy / "config.yaml").read_text())["defaults"] == 1


@pytest.mark.parametrize(
    ("override", "message"),
    [("defaults=2", "defaults: was 1, is now 2"), ("model.lora={}", "model.lora: was not set, is now set")],
)
def test_a_change_is_refused(override, message):
    with pytest.raises(ringwood.InputError, match=message):
        ringwood.train("sft.yaml", [override])


def test_a_default_that_has_changed_since_stays_as_it_was(monkeypatch):
    field = type(RolloutConfig.model_fields["temperature"]).from_annotated_attribute(float, 0.5)
    monkeypatch.setitem(RolloutConfig.model_fields, "temperature", field)
    config = load_stages("ppo.yaml")["ppo"]
    today = config.model_copy(update={"rollout": RolloutConfig.model_construct(set(), temperature=0.5)})
    begun = RunFolder(today).as_begun()
    RunFolder(begun).require_same_run()
    assert (begun.rollout.temperature, begun.rollout.max_new_tokens) == (1.0, 64)
    with pytest.raises(ringwood.InputError, match=r"rollout\.temperature: was 1\.0, is now 0\.5"):
        ringwood.train("ppo.yaml", ["rollout.temperature=0.5"])


@pytest.mark.parametrize("damage", damages.KINDS)
def test_a_damaged_checkpoint_is_passed_over(damage, tmp_path, capsys):
    damages.KINDS[damage](tmp_path / "runs/sft/checkpoints/step-000004")
    ringwood.train("sft.yaml", ["train.steps=5"])
    assert "resuming after step 2" in capsys.readouterr().err
    assert not list(tmp_path.rglob("marker"))


def test_a_finished_run_without_its_metrics_says_so(capsys):
    Path("runs/sft/metrics.jsonl").unlink()
    assert ringwood.train("sft.yaml").metrics == {}
    assert "has lost its metrics.jsonl" in capsys.readouterr().err
