"""The saved model is the trained one, and saving touches only what it wrote."""

import json
import re
import shutil
from pathlib import Path

import peft
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file

import ringwood
from ringwood import RunError
from ringwood.models import keeping
from ringwood.models.drafts import written_whole
from ringwood.models.lora import Adapter


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def halved(name):
    def damage(folder):
        save_file({key: w / 2 for key, w in load_file(folder / name).items()}, folder / name)

    return damage


def with_json(name, **changes):
    def damage(folder):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))

    return damage


FAULTS = [
    *((task, halved("model.safetensors"), "outputs are") for task in ("lm", "mlm", "reward", "classify")),
    ("tag", halved("heads.safetensors"), "outputs are|head's"),
    ("tag", lambda folder: (folder / "heads.safetensors").unlink(), "is missing"),
    ("sft", with_json("config.json", hidden_act="relu"), "outputs are"),
    ("sft", with_json("generation_config.json", eos_token_id=7), "end tokens"),
    ("sft", lambda folder: (folder / "chat_template.jinja").unlink(), "chat template"),
    ("classify", with_json("tokenizer_config.json", do_lower_case=False), "tokenizer's ids"),
]


@pytest.mark.parametrize(("task", "damage", "message"), FAULTS)
def test_a_model_that_loads_as_another_is_not_put_in_place(
    config, tmp_path, monkeypatch, task, damage, message
):
    trainer, folder, write = tiny.trainer(config(task)), tmp_path / "saved", keeping.write_model
    trainer.save_model(folder / "model")
    before = contents(folder)
    trainer.step(1)
    monkeypatch.setattr(keeping, "write_model", lambda *given: (write(*given), damage(given[2])))
    with pytest.raises(RunError, match=message):
        trainer.save_model(folder / "model")
    assert contents(folder) == before


def test_a_tokenizer_that_transformers_would_replace_stops_the_check(config, zoo):
    model = {
        "name": None,
        "architecture": "qwen2",
        "tokenizer": zoo("gpt2", "llama"),
        "settings": tiny.GROUPED,
    }
    with pytest.raises(RunError, match="as a Qwen2Tokenizer"):
        ringwood.check(config("lm", model=model))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_trial_sees_a_wrong_merge_before_any_training(config, tmp_path, monkeypatch, dtype):
    trainer = tiny.trainer(config("sft", model={"lora": {}, "dtype": dtype}))
    before = {name: weight.clone() for name, weight in trainer.objective.model.state_dict().items()}
    trainer.save_model(tmp_path / "sound/model", trial=True)
    torch.testing.assert_close(dict(trainer.objective.model.state_dict()), before, atol=0, rtol=0)

    monkeypatch.setattr(Adapter, "merge", lambda adapter: adapter.wrapper.unload())
    with pytest.raises(RunError, match="outputs are"):
        trainer.save_model(tmp_path / "wrong/model", trial=True)
    assert not contents(tmp_path / "wrong")
    with pytest.raises(RunError, match="outputs are"):
        ringwood.check(trainer.config)


def test_a_longer_run_keeps_the_users_files_and_no_old_shard(config):
    model = ringwood.train(config("sft", model={"lora": {}})).model
    theirs = [model / name for name in ("model-backup.safetensors", "model.onnx", "../adapter/README.md")]
    shards = [model / name for name in ("model-00001-of-00002.safetensors", "model.safetensors.index.json")]
    for path in theirs + shards:
        path.write_text(path.name)
    ringwood.train(config("sft", model={"lora": {}}, train={"steps": 3}))
    assert [path.read_text() for path in theirs] == [path.name for path in theirs]
    assert not any(path.exists() for path in shards)


@pytest.mark.parametrize("renames", range(4))
def test_a_kill_at_any_moment_loses_no_file(tmp_path, monkeypatch, renames):
    """The disk is copied as a kill would leave it, before each of the four renames."""
    live, killed, rename, done = tmp_path / "live", tmp_path / "killed", Path.rename, []
    (live / "model").mkdir(parents=True)
    for name in ("ours", "stale", "notes", "more"):
        (live / "model" / name).write_text("old")

    def watched(path, target):
        if len(done) == renames:
            shutil.copytree(live, killed)
        done.append(rename(path, target))

    monkeypatch.setattr(Path, "rename", watched)
    for parent in (live, killed):
        with written_whole(parent / "model", re.compile("stale")) as draft:
            (draft / "ours").write_text("new")
        assert {str(path): text for path, text in contents(parent).items()} == {
            "model/ours": b"new",
            "model/notes": b"old",
            "model/more": b"old",
        }


def test_a_linked_folder_is_replaced_and_its_target_left_alone(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/notes").write_text("old")
    (tmp_path / "model").symlink_to(tmp_path / "other")
    with written_whole(tmp_path / "model", re.compile("stale")) as draft:
        (draft / "ours").write_text("new")
    assert contents(tmp_path / "other") == {Path("notes"): b"old"}


def test_a_saved_folder_names_no_local_path(config, zoo, tmp_path):
    base = Path(shutil.copytree(zoo(), tmp_path / "base"))
    with_json("tokenizer_config.json", merges_file=f"{tmp_path}/merges.txt")(base)
    run = ringwood.train(config("sft", model={"name": str(base), "lora": {}}))
    files = contents(run.model) | contents(run.folder / "adapter")
    assert not [name for name, data in files.items() if str(tmp_path).encode() in data]
    assert peft.PeftModel.from_pretrained(tiny.plain(base), run.folder / "adapter").peft_config


@pytest.mark.parametrize("runtime", ["pt2", pytest.param("onnx", marks=tiny.needs_onnx)])
def test_an_export_is_fit_to_hand_on_and_keeps_the_users_files(config, tmp_path, runtime):
    model = ringwood.train(config("tag", model=tiny.small("bilstm"), data={"max_length": 40})).model
    padding = {
        "strategy": {"Fixed": 9},
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "a",
    }
    cutting = {"direction": "Right", "max_length": 9, "strategy": "LongestFirst", "stride": 0}
    with_json("tokenizer.json", padding=padding, truncation=cutting)(model)
    folder = tmp_path / "export"
    folder.mkdir()  # As an earlier export in the other form, with a file of the user's.
    other = "onnx" if runtime == "pt2" else "pt2"
    shutil.copy(model / "ringwood.json", folder)
    with_json("ringwood.json", runtime=other)(folder)
    for name in (f"model.{other}", "model-tuned.onnx"):
        (folder / name).write_text("old")

    ringwood.export(model, runtime, folder)
    assert {path.name for path in folder.glob("model*")} == {f"model.{runtime}", "model-tuned.onnx"}
    saved = json.loads((folder / "tokenizer.json").read_text())
    assert (saved["padding"], saved["truncation"]["max_length"]) == (None, 40)
    for local in (tmp_path, Path(ringwood.__file__).parent, Path(transformers.__file__).parents[1]):
        assert not [name for name, data in contents(folder).items() if str(local).encode() in data]
