"""A run touches only what it wrote, and its folder holds no records and no secrets."""

import json
import shutil
from itertools import count
from types import SimpleNamespace

import pytest
import tiny
import yaml
from results import files

import ringwood
from ringwood import InputError
from ringwood.config.stages import load_stages
from ringwood.portable import Exported
from ringwood.training import exports

TEMPLATE = (
    "{% if api_token %}{% endif %}"
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
)


@pytest.fixture
def sft(config, tmp_path):
    return config("sft", data={"train": tiny.write_lines(tmp_path / "chats.jsonl", tiny.chats(4))})


def test_a_copied_run_trains_its_own_folder(sft, tmp_path):
    original = files(ringwood.train(sft).folder)
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    run = ringwood.train(tmp_path / "copy/config.yaml", ["train.steps=3"])
    assert (run.folder, run.metrics["step"]) == (tmp_path / "copy", 3)
    assert files(tmp_path / "run") == original


def test_stages_may_gain_files_and_move(sft, tmp_path):
    own = {key: value for key, value in sft.items() if key != "output"}
    values = {"output": tmp_path / "run", "stages": {"a": own, "b": own | {"model": {"name": "stage:a"}}}}
    first = ringwood.train(values)
    for name in ("README.md", "model-backup.safetensors", "model.onnx", "results.json"):
        (first.stages["a"].model / name).write_text("mine")
    assert ringwood.train(values) == first

    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert ringwood.train(moved / "b/config.yaml", ["train.steps=3"]).folder == moved / "b"
    assert not (tmp_path / "run").exists()
    (moved / "a/model/chat_template.jinja").write_text("{{ messages }}")
    with pytest.raises(InputError, match=r"model\.name: was content"):
        ringwood.train(moved / "b/config.yaml")


def test_a_block_of_defaults_is_a_change(sft):
    ringwood.train(sft)
    with pytest.raises(InputError, match=r"data:\n  model\.lora: was not set, is now set\nUndo"):
        ringwood.train(sft, ["model.lora={}"])


def test_a_setting_that_the_run_did_not_know_has_its_default(sft, tmp_path):
    ringwood.train(sft)
    state = json.loads((tmp_path / "run/run.json").read_text())
    del state["identity"]["train.clip"]
    (tmp_path / "run/run.json").write_text(json.dumps(state))
    assert ringwood.train(sft).metrics["step"] == 2
    with pytest.raises(InputError, match=r"train\.clip: was 1\.0, is now 2\.0"):
        ringwood.train(sft, ["train.clip=2"])


@pytest.mark.parametrize(
    ("data", "output"), [("*.jsonl", "."), (".", "."), (".", "runs/a"), ("**/*.json*", "runs/a")]
)
def test_a_runs_own_files_are_not_its_data(config, tmp_path, monkeypatch, data, output):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    tiny.write_lines("chats.jsonl", tiny.chats(4))
    values = config("sft", output=output, data={"train": data, "eval": data, "cache": "cache"})
    ringwood.train(values)
    for metrics in (ringwood.train(values, ["train.steps=3"]), ringwood.train(values, restart=True)):
        assert metrics.metrics["eval/count"] == 4
    assert ringwood.train(values, ["train.steps=3"]).metrics["step"] == 3


def test_data_and_output_may_lie_in_the_cache(config, tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("a.jsonl", "more/b.jsonl"):
        tiny.write_lines(tmp_path / name, tiny.chats(2))
    values = config("sft", data=dict.fromkeys(["train", "eval", "cache"], str(tmp_path)))
    ringwood.train(values)
    assert ringwood.train(values, ["train.steps=3"]).metrics["eval/count"] == 4


@pytest.mark.parametrize("key", ["train", "cache"])
def test_what_a_run_would_write_over_is_refused(sft, tmp_path, key):
    (tmp_path / "run").mkdir()
    path = tiny.write_lines(tmp_path / "run/samples.jsonl", tiny.chats(4))
    with pytest.raises(InputError, match=f"`data.{key}`: the run would write over"):
        ringwood.train(sft, [f"data.{key}={path}"], restart=True)


def test_the_users_hidden_files_stay(sft, tmp_path):
    (tmp_path / "run/.check").mkdir(parents=True)
    for name in (".check/notes", ".lock"):
        (tmp_path / "run" / name).write_text("mine")
    before = files(tmp_path / "run")
    assert before.items() <= files(ringwood.train(sft).folder).items()


def test_nothing_is_written_through_a_link(sft, tmp_path):
    run, elsewhere = ringwood.train(sft).folder, tmp_path / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "file").write_text("mine\n")
    for name in ("config.yaml", ".run.json.partial", ".ringwood-lock"):
        (run / name).unlink(missing_ok=True)
        (run / name).symlink_to(elsewhere / "file")
    (run / "metrics.jsonl").unlink()
    (run / "metrics.jsonl").symlink_to(elsewhere / "new")
    for name in (".ringwood-check", ".checkpoint.partial"):
        (run / name).symlink_to(elsewhere)
    ringwood.train(sft, ["train.steps=3"])
    assert list(elsewhere.iterdir()) == [elsewhere / "file"]
    assert (elsewhere / "file").read_text() == "mine\n"

    (run / "checkpoints").symlink_to((run / "checkpoints").rename(elsewhere / "checkpoints"))
    with pytest.raises(InputError, match="checkpoints is a link"):
        ringwood.train(sft, ["train.steps=4"])


def test_a_damaged_file_gives_the_right_result_or_a_message(sft, capsys):
    run = ringwood.train(sft)
    weights = (run.model / "model.safetensors").read_bytes()
    (run.model / "model.safetensors").write_bytes(weights[:100])
    with (run.folder / "metrics.jsonl").open("ab") as log:
        log.write(b'\0\0\xff\n[1]\n{"step": "x"}\n')
    assert ringwood.train(sft) == run
    assert (run.model / "model.safetensors").read_bytes() == weights
    assert "Damaged lines are left out of metrics.jsonl" in capsys.readouterr().err

    for text in ("", "[]", '{"format": "1"}', '{"format": 2}', '{"format": 2, "identity": []}'):
        (run.folder / "run.json").write_text(text)
        with pytest.raises(InputError, match=r"run\.json is damaged"):
            ringwood.train(sft)
    assert ringwood.train(sft, restart=True).metrics["step"] == 2


def test_a_restart_needs_room_beside_the_old_checkpoints(sft, monkeypatch):
    sft["train"]["save_every"] = 1
    ringwood.train(sft)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1))
    with pytest.raises(InputError, match="checkpoints need"):
        ringwood.train(sft, restart=True)


def test_exports_follow_the_model(config, monkeypatch):
    values = config("classify", model=tiny.small("cnn"), train={"lr": 0.05})
    run = ringwood.train(values)
    ringwood.export(run.folder, "pt2")
    (run.folder / "pt2/notes.txt").write_text("mine")
    ringwood.train(values, ["train.steps=4"])
    (found,), (expected,) = (
        m.predict([{"text": "a cat", "dense": [1, 2]}])
        for m in (Exported(run.folder / "pt2"), ringwood.load(run.model))
    )
    assert found["scores"] == pytest.approx(expected["scores"], abs=1e-5)

    def refuse(*arguments, **keywords):
        raise InputError("No runtime.")

    monkeypatch.setattr(exports, "export_model", refuse)
    ringwood.train(values, ["train.steps=5"])
    assert not (run.folder / "pt2").exists()
    assert (run.folder / "pt2.old/notes.txt").read_text() == "mine"


def test_records_and_secrets_passed_in_python_are_not_written_down(config):
    def values(token):
        records = [chat | {"email": "private@example.org"} for chat in tiny.chats(4)]
        data = {"train": records, "eval": records[:2], "template_kwargs": {"api_token": token}}
        model = {"chat_template": TEMPLATE}
        return config("sft", model=model, data=data, ptx={"data": records}, train={"report": True})

    run = ringwood.train(values("hidden-1"))
    assert not [path for path, content in files(run.folder).items() if b"private" in content]
    for name in ("config.yaml", "run.json", "report.html"):
        assert "hidden-1" not in (run.folder / name).read_text()
    assert ringwood.train(values("hidden-2"), ["train.steps=3", "train.report=false"]).metrics["step"] == 3
    with pytest.raises(InputError, match=r"`data\.train` is <withheld: 4 records passed in Python>.*repeat"):
        ringwood.train(run.folder / "config.yaml")


def test_records_written_in_a_config_file_stay_in_the_runs(config, tmp_path):
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(config("sft")))
    run = ringwood.train(tmp_path / "mine.yaml")
    assert ringwood.train(run.folder / "config.yaml") == run


@pytest.mark.parametrize(("weight", "best"), [(1, 3), (-1, 1)])
def test_a_reward_is_selected_by_its_weight_and_not_by_its_name(config, weight, best):
    calls = count(1)

    def neg_loss(completions):
        return [-1 / next(calls)] * len(completions)

    train = {"steps": 3, "eval_every": 1, "select_by": "reward/neg_loss"}
    rewards = [{"function": neg_loss, "weight": weight}]
    values = config(
        "grpo", rewards=rewards, rollout={"samples": 2}, data={"eval": tiny.prompts(2)}, train=train
    )
    assert ringwood.train(values).metrics["best_step"] == best


def test_a_figure_with_no_better_direction_selects_nothing(config):
    with pytest.raises(InputError, match=r"more `count` is neither better nor worse\. It may be loss"):
        ringwood.check(config("sft", data={"eval": tiny.chats(2)}, train={"select_by": "count"}))


def test_a_copy_of_all_stages_uses_its_own_models_and_data(sft, tmp_path):
    (tmp_path / "run/b").mkdir(parents=True)
    data = {"train": shutil.copy(sft["data"]["train"], tmp_path / "run/b")}
    own = {key: value for key, value in sft.items() if key != "output"}
    later = own | {"model": {"name": "stage:a"}, "data": data}
    ringwood.train({"output": tmp_path / "run", "stages": {"a": own, "b": later}})
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy")
    found = load_stages(copy / "b/config.yaml")["sft"]
    assert (found.model.name, found.data.train) == (str(copy / "a/model"), [str(copy / "b/chats.jsonl")])


def test_another_runs_checkpoint_is_passed_over(sft, tmp_path, capsys):
    other = ringwood.train(sft, ["train.lr=0.1", "train.steps=3", f"output={tmp_path}/other"])
    run = ringwood.train(sft)
    shutil.copytree(other.folder / "checkpoints", run.folder / "checkpoints", dirs_exist_ok=True)
    ringwood.train(sft, ["train.steps=4"])
    err = capsys.readouterr().err
    assert "written by a run with other settings" in err
    assert "resuming after step 2" in err
