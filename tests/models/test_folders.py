"""A model's folder is data. What it lacks is noticed, and what it says is used only where that is safe."""

import json
import os
import shutil
from pathlib import Path

import pytest
import tiny
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

import ringwood
from ringwood import InputError

COMMIT = "0" * 40


@pytest.fixture(scope="module")
def trained(zoo, tmp_path_factory):
    return ringwood.train(tiny.settings("tag", zoo, tmp_path_factory.mktemp("tag"), tag={"crf": True})).model


@pytest.fixture
def tagger(trained, tmp_path):
    return Path(shutil.copytree(trained, tmp_path / "tagger"))


@pytest.fixture
def generator(zoo, tmp_path):
    return Path(shutil.copytree(zoo(), tmp_path / "generator"))


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Puts a folder in the hub's cache, offline, as `someone/model`."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repo = tmp_path / "hub/models--someone--model"

    def cache(folder, *lacking):
        shutil.copytree(folder, repo / "snapshots" / COMMIT, ignore=shutil.ignore_patterns(*lacking))
        (repo / "refs").mkdir()
        (repo / "refs/main").write_text(COMMIT)
        return "someone/model"

    return cache


def change(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_missing_heads_are_refused(tagger, command, tmp_path):
    (tagger / "heads.safetensors").unlink()
    status, _, error = command("eval", tagger, tiny.write_lines(tmp_path / "a.jsonl", tiny.tagged(3)))
    assert status == 2
    assert "heads.safetensors" in error
    assert "missing" in error


def test_damaged_or_foreign_heads_are_refused(tagger):
    path = tagger / "heads.safetensors"
    save_file(load_file(path) | {"intent.bias": torch.zeros(99)}, path)
    with pytest.raises(InputError, match="not its own, so its intent head"):
        ringwood.load(tagger)
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(InputError, match=r"heads\.safetensors is damaged"):
        ringwood.load(tagger)


def test_a_lost_ringwood_json_is_told(tagger, capsys):
    (tagger / "ringwood.json").unlink()
    ringwood.load(tagger)
    assert capsys.readouterr().err.count("ringwood.json") == 1


@pytest.mark.parametrize("name", ["ringwood.json", "heads.safetensors"])
def test_offline_an_uncached_file_is_not_an_absent_one(tagger, cached, name):
    with pytest.raises(InputError, match=f"{name} of someone/model is not in the cache"):
        ringwood.load(cached(tagger, name))


def test_offline_a_whole_cached_model_opens(tagger, cached):
    assert ringwood.load(cached(tagger)).predict(["a cat"]) == ringwood.load(tagger).predict(["a cat"])


def test_offline_a_plain_model_trains_and_its_adapter_names_it(config, zoo, cached):
    run = ringwood.train(config("sft", model={"name": cached(zoo()), "revision": "main", "lora": {}}))
    saved = json.loads((run.folder / "adapter/adapter_config.json").read_text())
    assert (saved["base_model_name_or_path"], saved["revision"]) == ("someone/model", "main")


def test_ringwood_json_names_no_data_and_no_cache(tagger, tmp_path):
    expected = ringwood.evaluate(tagger, tiny.tagged(5))
    change(tagger / "ringwood.json", data={"train": tiny.tagged(2), "cache": str(tmp_path / "planted")})
    assert ringwood.evaluate(tagger, tiny.write_lines(tmp_path / "a.jsonl", tiny.tagged(5))) == expected
    assert not (tmp_path / "planted").exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"format": "one"},
        {"task": "other"},
        {"data": []},
        {"data": {"columns": {"text": 1.5}}},
        {"rollout": {"stop": [""]}},
        {"tag": {"crf": "perhaps"}},
        {"max_length": -1},
        {"labels": 3},
    ],
    ids=str,
)
def test_a_damaged_ringwood_json_is_named(tagger, changes):
    change(tagger / "ringwood.json", **changes)
    with pytest.raises(InputError, match=r"ringwood\.json.*Copy or download"):
        ringwood.load(tagger)


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation", "experts_implementation"])
def test_a_kernel_that_a_config_names_is_not_fetched(generator, zoo, key, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    change(generator / "config.json", **{key: "someone/kernel"})
    ours, plain = (ringwood.load(name, ["rollout.max_new_tokens=3"]) for name in (generator, zoo()))
    assert ours.predict(["a cat"]) == plain.predict(["a cat"])


def test_code_in_a_folder_is_not_run(generator, tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    code = f"import os\nos.mkdir({str(tmp_path / 'ran')!r})\n"
    (generator / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (generator / name).write_text(code)
    change(generator / "config.json", auto_map={"AutoConfig": "own.A", "AutoModelForCausalLM": "own.B"})
    change(generator / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.C", "own.C"]})
    ringwood.load(generator)

    (generator / "model.safetensors").unlink()
    torch.save({"weight": Planted()}, generator / "pytorch_model.bin")
    with pytest.raises(InputError, match="cannot load"):
        ringwood.load(generator)
    assert not (tmp_path / "ran").exists()


def test_an_adapter_config_is_not_followed(generator):
    (generator / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": "someone/other"}))
    with pytest.raises(InputError, match="holds a peft adapter"):
        ringwood.load(generator)


def test_another_models_tokenizer_is_refused(config, zoo, generator):
    values = config("sft", model={"name": str(generator), "tokenizer": zoo("gpt2", "llama")})
    with pytest.raises(InputError, match=r"does not belong to .*its token \d+ is"):
        ringwood.check(values)
    with pytest.raises(InputError, match="does not belong"):
        ringwood.load(generator, [f"model.tokenizer={zoo('bert')}"])
    for path in generator.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match=r"it has \d+ tokens, and the model \d+"):
        ringwood.check(values)
    assert ringwood.check(config("sft", model={"name": str(generator), "tokenizer": zoo()}))


def test_the_models_own_tokenizer_may_have_more_tokens(config, zoo, tmp_path):
    tokenizer = tiny.tokenizer("chatml")
    tokenizer.add_tokens(["<final>"])
    tokenizer.save_pretrained(tmp_path / "more")
    assert ringwood.check(config("sft", model={"name": zoo(vocab_size=512), "tokenizer": tmp_path / "more"}))
