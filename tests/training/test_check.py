import shutil
from types import SimpleNamespace

import pytest
import tiny
import torch

import ringwood
from ringwood import InputError
from ringwood.models.networks import LanguageModel


def test_the_check_describes_the_data(config):
    records = [each | {"id": "x"} for each in tiny.labelled(9)]
    (report,) = ringwood.check(config("classify", data={"train": records, "eval": records[:2]}))
    expected = [
        "9 examples from {text, label, dense}, without id",
        "99%",
        "2 of them are also in",
        "cat 3",
        "to finish",
    ]
    assert [text for text in expected if text not in str(report)] == []


def test_a_wrong_name_an_unwritable_folder_and_a_small_disk(config, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="is not a folder, and the hub did not give it"):
        ringwood.check(config("sft", model={"name": "nobody/nothing"}))
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write to"):
        ringwood.check(config("sft", output=tmp_path / "file/run"))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="checkpoints need"):
        ringwood.train(config("sft"))


def test_a_run_that_will_not_fit_is_refused_by_the_check(config, tmp_path, monkeypatch):
    """Fault 29. Only the one long record is too much, and training would reach it last."""

    def forward(network, forest, real=LanguageModel.forward, **options):
        if len(forest) > 150:
            torch.empty(2**50)
        return real(network, forest, **options)

    monkeypatch.setattr(LanguageModel, "forward", forward)
    records = [*tiny.chats(20), tiny.chat("a", " dog" * 200)]
    with pytest.raises(ringwood.InputError, match=r"does not fit in memory.*`train\.recompute: true`"):
        ringwood.train(config("sft", data={"train": records}, train={"shuffle": False, "batch_size": 1}))
    assert not (tmp_path / "run").exists()
