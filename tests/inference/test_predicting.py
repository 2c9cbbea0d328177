import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch

import ringwood
from ringwood import InputError
from ringwood.portable import Exported, Text

TEXTS = ["", "cat", "the old dog ran under a small red tree, catfish!", "a [SEP] bird", "good " * 300]
MODELS = {
    "bert classify": lambda zoo: ("classify", {}),
    "gpt2 classify": lambda zoo: ("classify", {"model": {"name": zoo("gpt2")}}),
    "cnn classify": lambda zoo: ("classify", {"model": tiny.small("cnn")}),
    "bilstm classify": lambda zoo: ("classify", {"model": tiny.small("bilstm")}),
    "roberta tag": lambda zoo: ("tag", {"model": {"name": zoo("roberta")}, "tag": {"crf": True}}),
    "bilstm tag": lambda zoo: ("tag", {"model": tiny.small("bilstm"), "tag": {"crf": True}}),
}


@pytest.fixture(scope="module")
def trained(zoo, tmp_path_factory):
    """`trained(name)` gives a run, and records for it."""
    folder = tmp_path_factory.mktemp("runs")

    def train(name):
        task, changes = MODELS[name](zoo)
        records = [
            {"text": text} | ({"dense": [n, 5]} if task == "classify" else {}) for n, text in enumerate(TEXTS)
        ]
        return ringwood.train(tiny.settings(task, zoo, folder / name, **changes)), records

    return train


def assert_same(found, expected):
    assert [each["prediction"] for each in found] == [each["prediction"] for each in expected]
    torch.testing.assert_close(
        *([each["scores"] for each in side] for side in (found, expected)), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_text_scores_the_same_alone_and_in_a_batch(trained, name):
    """Fault 8."""
    run, records = trained(name)
    model = ringwood.load(run.model)
    assert_same(model.predict(records), [model.predict([record])[0] for record in records])


@pytest.mark.parametrize("runtime", [pytest.param("onnx", marks=tiny.needs_onnx), "pt2"])
@pytest.mark.parametrize("name", MODELS)
def test_an_export_matches_at_any_batch_size_and_length(trained, name, runtime):
    run, records = trained(name)
    about = ringwood.export(run.model, runtime)
    assert (about["folder"], about["largest_difference"] < 1e-4) == (str(run.folder / runtime), True)
    exported, expected = Exported(about["folder"]), ringwood.load(run.model).predict(records)
    assert_same(exported.predict(records), expected)
    assert_same([exported.predict([record])[0] for record in records], expected)


@tiny.needs_onnx
def test_the_documented_example_runs_an_int8_export_without_torch(trained, tmp_path):
    run, _ = trained("roberta tag")
    ringwood.export(run.model, "onnx", tmp_path / "runs/tickets/onnx", int8=True)
    page = (Path(__file__).parents[2] / "docs/deploying.md").read_text()
    (example,) = re.findall(r"```python\n(import sys.*?)```", page, re.DOTALL)
    script = f"{example}\nassert not {{'torch', 'ringwood'}} & sys.modules.keys()"
    out = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True, text=True
    )
    assert "'O'" in out.stdout or "'B-" in out.stdout


def test_an_export_replaces_only_its_own_files(trained, tmp_path):
    run, _ = trained("cnn classify")
    (tmp_path / "predict.py").write_text("mine")
    for other in (tmp_path, tmp_path / "predict.py", run.model):
        with pytest.raises(InputError, match="has other files"):
            ringwood.export(run.model, "pt2", other)

    folder = Path(ringwood.export(run.model, "pt2", tmp_path / "deploy")["folder"])
    (folder / "model.pt2").rename(folder / "model.onnx")
    (folder / "Dockerfile").write_text("mine")
    ringwood.export(run.model, "pt2", folder)
    assert (folder / "Dockerfile").read_text() == "mine"
    assert [path.name for path in folder.glob("model*")] == ["model.pt2"]


@pytest.mark.parametrize("name", ["bert classify", "roberta tag"])
def test_dense_and_crf_heads_work_in_bfloat16(trained, name):
    run, records = trained(name)
    found, expected = (
        [each["scores"] for each in ringwood.load(run.model, overrides).predict(records)]
        for overrides in (["model.dtype=bfloat16"], [])
    )
    torch.testing.assert_close(found, expected, atol=0.1, rtol=0)


def test_a_model_from_the_hub_has_its_heads_and_labelling(trained, tmp_path, monkeypatch):
    run, records = trained("roberta tag")
    cached, commit = tmp_path / "models--someone--tagger", "0" * 40
    shutil.copytree(run.model, cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert ringwood.load("someone/tagger").predict(records) == ringwood.load(run.model).predict(records)


def test_a_worker_reads_a_spelt_out_special_token_as_text(trained):
    encode, texts = ringwood.load(trained("bert classify")[0].model).encode, [Text("a [SEP] bird")]
    (encoded,) = pickle.loads(pickle.dumps(encode))(texts)
    assert encoded.tokens.count(encode.tokenizer.token_to_id("[SEP]")) == 1


def test_predict_passes_fields_through_in_order(trained, command, tmp_path):
    run, _ = trained("bilstm tag")
    (tmp_path / "a.csv").write_text("id;text;prediction\n007;good café;x\n2;bad;y\n")
    status, out, _ = command("predict", run.folder, tmp_path / "a.csv")
    lines = list(map(json.loads, out.splitlines()))
    assert [(e["id"], e["input_prediction"], len(e["prediction"])) for e in lines] == [
        ("007", "x", 2),
        ("2", "y", 1),
    ]
    for stdin in ("good café\n\nbad\n", '{"text": "good café"}\n{"text": ""}\n{"text": "bad"}'):
        status, out, _ = command("predict", run.model, stdin=stdin)
        assert (status, [json.loads(line)["tokens"] for line in out.splitlines()]) == (
            0,
            [["good", "café"], [], ["bad"]],
        )


def test_missing_features_are_named(trained):
    with pytest.raises(InputError, match="record 1: 0 dense features, where the model takes 2"):
        ringwood.load(trained("cnn classify")[0].model).predict(["a cat"])


def test_a_reward_model_scores_chats_and_pairs(config, command, tmp_path):
    run = ringwood.train(config("reward", data={"eval": tiny.pairs(5)}))
    model, pair = ringwood.load(run.model), tiny.pairs(1)[0]
    (both,) = model.predict([pair])
    (alone,) = model.predict([tiny.chat(pair["instruction"], pair["rejected"])])
    assert both["prediction"][1] == pytest.approx(alone["prediction"], abs=1e-5)
    _, out, _ = command("eval", run.model, tiny.write_lines(tmp_path / "a.jsonl", tiny.pairs(5)))
    assert json.loads(out)["loss"] == pytest.approx(run.metrics["eval/loss"])
