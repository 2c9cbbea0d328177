import json
import random
import shutil
import signal
import time

import jobs
import pytest
import ranks
import tiny
import torch
from results import result, unbroken

import ringwood
from ringwood import InputError, RunError
from ringwood.config.stages import load_stages
from ringwood.parallel.mesh import Mesh
from ringwood.training.folder import RunFolder


@pytest.mark.parametrize("variant", tiny.VARIANTS)
def test_a_resumed_run_is_the_same_bit_for_bit(zoo, tmp_path, variant):
    """Fault 26. An epoch has two steps, so the stops fall inside one and at its end."""
    values = tiny.variant(variant, zoo, tmp_path / "run", model={"dropout": 0.2}, train={"steps": 4})
    for step, number in enumerate([signal.SIGTERM, signal.SIGUSR1, signal.SIGINT], 1):
        with pytest.raises(RunError, match=f"stopped on {number.name}, after step {step}"):
            jobs.train_until(Mesh(), values, step, number)
    ringwood.train(values)
    torch.testing.assert_close(result(values), unbroken(values), atol=0, rtol=0)


@pytest.mark.parametrize("parallel", [{}, {"sequence": 2, "shard": "full"}], ids=str)
def test_so_is_one_on_several_ranks(zoo, tmp_path, parallel):
    model = {"name": zoo("gpt2"), "dropout": 0.2}
    values = tiny.variant("sft", zoo, tmp_path / "run", model=model, train={"steps": 4}, parallel=parallel)
    with pytest.raises(RunError, match="after step 2"):
        ranks.run(2, jobs.train_until, values, 2)
    ranks.run(2, jobs.train, values)
    torch.testing.assert_close(result(values), unbroken(values, 2), atol=0, rtol=0)


@pytest.mark.parametrize("variant", tiny.VARIANTS)
def test_a_run_resumes_on_another_layout(zoo, tmp_path, variant):
    """Fault 26."""
    values = tiny.variant(variant, zoo, tmp_path / "run", train={"steps": 4, "lr": 1e-4})
    with pytest.raises(RunError, match="after step 2"):
        ranks.run(2, jobs.train_until, values | {"parallel": {"shard": "full"}}, 2)
    expected = unbroken(values)
    for size, parallel in [(1, {}), (3, {"shard": "full"})]:
        own = values | {"output": shutil.copytree(values["output"], f"{values['output']}-{size}")}
        ranks.run(size, jobs.train, own | {"parallel": parallel})
        torch.testing.assert_close(result(own), expected, atol=1e-5, rtol=1e-4)


def test_twenty_kills_lose_nothing(config, tmp_path):
    """Fault 25. Every other kill waits for a checkpoint to be half written."""
    values = config("ppo", train={"steps": 120, "save_every": 2}, ptx={"data": tiny.documents(5)})
    log, draft, rng = tmp_path / "run/metrics.jsonl", tmp_path / "run/.checkpoint.partial", random.Random(0)
    with pytest.raises(RunError, match="after step 2"):  # So that every start has a checkpoint to lose.
        jobs.train_until(Mesh(), values, 2)
    for kill in range(20):
        started = time.time_ns()
        (process,) = ranks.start(1, jobs.train, values, folder=tmp_path)
        while process.is_alive() and not was_written(draft if kill % 2 else log, started):
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.01 if kill % 2 else 0.15))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert any((tmp_path / "run/checkpoints").iterdir())
    ringwood.train(values)
    torch.testing.assert_close(result(values), unbroken(values), atol=0, rtol=0)


def was_written(path, since):
    try:
        return path.stat().st_mtime_ns > since
    except FileNotFoundError:
        return False


@pytest.mark.parametrize(("size", "free_bytes"), [(1, 20_000), (1, 400), (2, 100_000)])
def test_a_full_disk_loses_nothing(config, tmp_path, size, free_bytes):
    """Fault 25. There is no room for a checkpoint or, at the least, for the whole of a line of metrics."""
    values = config("sft", train={"steps": 4, "save_every": 1})
    with pytest.raises(RunError, match=r"Cannot write .*the same command resumes"):
        ranks.run(size, jobs.train_on_a_small_disk, values, free_bytes)
    assert [path.name for path in sorted((tmp_path / "run/checkpoints").iterdir())][-1] == "step-000002"
    ranks.run(size, jobs.train, values)
    torch.testing.assert_close(result(values), unbroken(values, size), atol=0, rtol=0)


@pytest.mark.parametrize(("every", "kept"), [(2, [2, 4, 5]), ("0s", [3, 4, 5]), ("1h", [5])])
def test_checkpoints_are_saved_by_steps_or_time_and_the_last_few_kept(config, every, kept):
    run = ringwood.train(config("sft", train={"steps": 5, "save_every": every, "keep": 3}))
    about = sorted(run.folder.glob("checkpoints/*/ringwood.json"))
    assert [json.loads(path.read_text())["step"] for path in about] == kept


def test_a_rerun_never_overwrites(config, tmp_path):
    """Fault 27."""
    data = tiny.write_lines(tmp_path / "a.jsonl", tiny.chats(7))
    values = config("sft", data={"train": data}, train={"schedule": "constant"})
    weights = ringwood.train(values).model / "model.safetensors"
    written = weights.stat().st_mtime_ns
    assert ringwood.train(values, ["train.micro_tokens=9"]).metrics["step"] == 2

    with pytest.raises(InputError, match=r"train\.lr: was 0\.001, is now 0\.5"):
        ringwood.train(values, ["train.lr=0.5"])
    with pytest.raises(InputError, match="already trained 2 steps"):
        ringwood.train(values, ["train.steps=1"])
    tiny.write_lines(data, tiny.chats(7, seed=1))
    with pytest.raises(InputError, match=r"data\.train: was content"):
        ringwood.train(values)
    assert weights.stat().st_mtime_ns == written

    ringwood.train(values, restart=True)
    assert (tmp_path / "run.old-1/model/model.safetensors").stat().st_mtime_ns == written

    values["train"]["steps"] = 4
    ringwood.train(values)
    torch.testing.assert_close(result(values), unbroken(values), atol=0, rtol=0)


def test_a_folder_in_use_or_with_other_files_is_refused(config, tmp_path):
    """Fault 27."""
    with (
        RunFolder(load_stages(config("sft"))["sft"]).locked(),
        pytest.raises(InputError, match="another run"),
    ):
        ringwood.train(config("sft"))
    (tmp_path / "run/model").mkdir(parents=True)
    with pytest.raises(InputError, match="not a Ringwood run"):
        ringwood.train(config("sft"))


def test_stages_resume_where_they_stopped(config, tmp_path, zoo):
    first, second = (
        config("sft", output=tmp_path / "run/a"),
        config("sft", model={"name": "stage:a"}, train={"steps": 4}),
    )
    values = {
        "output": str(tmp_path / "run"),
        "stages": {"a": first, "b": second | {"output": tmp_path / "run/b"}},
    }
    with pytest.raises(RunError, match="before stage b"):
        jobs.train_until(Mesh(), values, 2)
    with pytest.raises(RunError, match="b stopped on SIGTERM, after step 1"):
        jobs.train_until(Mesh(), values, 1)
    assert ringwood.train(values).metrics["step"] == 4
    with pytest.raises(InputError, match="Stage a would train again"):
        ringwood.train(values, ["stages.a.train.steps=3"])
