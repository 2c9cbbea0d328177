import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import tiny

from ringwood.config.stages import load_stages
from ringwood.inference import export


@pytest.fixture
def settings(zoo, tmp_path):
    data = tiny.write_lines(tmp_path / "my chats.jsonl", tiny.chats(4))
    return ["task=sft", f"output={tmp_path}/run", f"model.name={zoo()}", f"data.train={data}"]


def test_results_go_to_stdout_and_progress_to_stderr(command, settings):
    status, out, err = command("train", *settings, "train.steps=2")
    assert (status, json.loads(out)["metrics"]["step"]) == (0, 2)
    assert "step 2/2" in err
    assert "left" in err


def test_a_mistake_exits_2_and_divergence_1(command, settings, tmp_path):
    status, out, err = command("check", *settings, f"data.eval={tmp_path}/absent.jsonl")
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert "`data.eval`: no file" in err
    status, _, err = command("train", *settings, "train.lr=1e6", "train.steps=60", "train.weight_decay=0.1")
    assert status == 1
    assert "diverged" in err


@pytest.mark.parametrize("task", tiny.TASKS)
def test_init_prints_a_config_for_the_task(command, tmp_path, task):
    (tmp_path / "config.yaml").write_text(command("init", task)[1])
    assert list(load_stages(tmp_path / "config.yaml")) == [task]


@pytest.mark.parametrize("arguments", [["--help"], ["train", "tsak=sft"]])
def test_help_and_config_errors_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "ringwood", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True).stderr
    assert "ringwood.cli" in imports
    assert " torch\n" not in imports


def test_onnx_on_a_python_without_its_runtime_is_refused_in_one_line(command, zoo, monkeypatch, capsys):
    monkeypatch.setattr(export, "sys", SimpleNamespace(version_info=(3, 15)))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    model = zoo("bert", labels=2)
    capsys.readouterr()
    status, _, err = command("export", model, "--to", "onnx")
    assert (status, len(err.splitlines())) == (2, 1)
    assert "Use Python 3.14" in err


def test_a_whole_command_prints_no_warning_and_nothing_as_it_exits(tmp_path):
    data = tiny.write_lines(tmp_path / "a.jsonl", tiny.labelled(20))
    settings = ["task=classify", "model.architecture=cnn", f"data.train={data}", "data.eval=0.3"]
    command = [
        sys.executable,
        "-m",
        "ringwood",
        "train",
        *settings,
        "train.steps=2",
        f"output={tmp_path}/run",
    ]
    err = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "Warning" not in err
    assert err.splitlines()[-1].startswith("classify")
