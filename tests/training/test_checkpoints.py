import damages
import jobs
import pytest
import ranks
import tiny
import torch
from results import files, result, unbroken

import ringwood
from ringwood import InputError, RunError
from ringwood.parallel.mesh import Mesh

EVERY_STEP = {"steps": 3, "save_every": 1, "schedule": "constant"}


@pytest.mark.parametrize("damage", damages.KINDS)
def test_a_damaged_checkpoint_is_moved_aside_for_an_older_one(config, tmp_path, capsys, damage):
    values, folder = config("sft", train=EVERY_STEP), tmp_path / "run/checkpoints"
    with pytest.raises(RunError, match="after step 2"):
        jobs.train_until(Mesh(), values, 2)
    damages.KINDS[damage](folder / "step-000002")
    damaged = sorted(files(folder / "step-000002").values())
    ringwood.train(values)
    assert "step-000002 is damaged" in capsys.readouterr().err
    assert sorted(files(folder / "damaged-step-000002").values()) == damaged
    assert not list(tmp_path.rglob("marker"))
    torch.testing.assert_close(result(values), unbroken(values), atol=0, rtol=0)


def test_with_no_whole_checkpoint_a_run_is_refused_and_left_as_it_is(config):
    run = ringwood.train(config("sft"))
    damages.flip_a_weight(run.folder / "checkpoints/step-000002")
    before = files(run.folder)
    with pytest.raises(InputError, match=r"(?s)does not match its checksum.*no whole checkpoint"):
        ringwood.train(config("sft", train={"steps": 3}))
    assert files(run.folder) == before


def test_all_ranks_pass_over_a_checkpoint_with_one_damaged_shard(config, tmp_path):
    values = config("sft", train=EVERY_STEP | {"lr": 1e-4})
    sharded = values | {"parallel": {"shard": "full"}}
    with pytest.raises(RunError, match="after step 2"):
        ranks.run(2, jobs.train_until, sharded, 2)
    damages.flip_a_weight(tmp_path / "run/checkpoints/step-000002")
    ranks.run(2, jobs.train, values)
    assert (tmp_path / "run/checkpoints/damaged-step-000002/__1_0.distcp").exists()
    torch.testing.assert_close(result(values), unbroken(values), atol=1e-5, rtol=1e-4)


@pytest.fixture
def worsening(config):
    """Each step makes the held-out loss worse."""
    data = {"train": [{"text": "a b", "label": "x"}, {"text": "c d", "label": "y"}] * 2}
    data["eval"] = [{"text": "a b", "label": "y"}, {"text": "c d", "label": "x"}]
    train = EVERY_STEP | {"eval_every": 1, "select_by": "loss", "lr": 0.01}
    return config("classify", model=tiny.small("cnn"), data=data, train=train)


def test_a_damaged_best_checkpoint_gives_way_to_the_next_best(worsening, tmp_path):
    assert ringwood.train(worsening).metrics["best_step"] == 1
    damages.flip_a_weight(tmp_path / "run/checkpoints/step-000001")
    run = ringwood.train(worsening, ["train.steps=4"])
    assert run.metrics["best_step"] == 3
    found = ringwood.evaluate(run.model, worsening["data"]["eval"])["loss"]
    assert found == pytest.approx(run.metrics["eval/loss"])


def test_the_best_model_is_found_again_when_the_log_is_lost(worsening, tmp_path):
    first = ringwood.train(worsening).metrics
    (tmp_path / "run/metrics.jsonl").unlink()
    assert ringwood.train(worsening).metrics == first
    longer = ringwood.train(worsening, ["train.steps=4"]).metrics
    assert (longer["best_step"], longer["eval/loss"]) == (1, first["eval/loss"])


def test_pruning_spares_links_and_the_users_files(config, tmp_path):
    values, folder = config("sft", train=EVERY_STEP | {"keep": 3}), tmp_path / "run/checkpoints"
    ringwood.train(values)
    (folder / "step-000001/notes.txt").write_text("mine")
    (folder / "step-000002").rename(tmp_path / "archive")
    (folder / "step-000002").symlink_to(tmp_path / "archive")
    archived = files(tmp_path / "archive")
    ringwood.train(values, ["train.steps=4", "train.keep=1"])
    assert sorted(path.name[-1] for path in folder.iterdir()) == ["1", "2", "4"]
    assert files(folder / "step-000001") == {folder / "step-000001/notes.txt": b"mine"}
    assert files(tmp_path / "archive") == archived
