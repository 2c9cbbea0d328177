"""Whatever stops a run, its finished steps are saved, and no part of another."""

import signal
import sys
from contextlib import contextmanager
from itertools import count

import jobs
import pytest
import ranks
import tiny
import torch
from results import result, unbroken

import ringwood
from ringwood import InputError, RunError
from ringwood.parallel.mesh import Mesh
from ringwood.training import logbook, rollback

PPO = {"ppo": {"minibatches": 2}, "train": {"steps": 3}}


def saved(tmp_path):
    return sorted(int(path.name[5:]) for path in tmp_path.glob("run/checkpoints/step-*"))


def on(size, job, *arguments):
    return ranks.run(size, job, *arguments) if size > 1 else job(Mesh(), *arguments)


def assert_resumes_exactly(values, size=1):
    on(size, jobs.train, values)
    torch.testing.assert_close(result(values), unbroken(values, size), atol=0, rtol=0)


@pytest.mark.parametrize("failure", [ConnectionError("no answer"), SystemExit(0)], ids=repr)
def test_a_reward_that_fails(config, tmp_path, failure):
    calls = count()

    def judge(completions):
        if next(calls) == 3:  # Call 0 is the check.
            raise failure
        return tiny.vowels(completions)

    values = config("grpo", rewards=[{"function": judge}], rollout={"samples": 2}, train={"steps": 4})
    with pytest.raises((InputError, RunError), match=r"ConnectionError|[eE]xit"):
        ringwood.train(values)
    assert saved(tmp_path) == [2]
    assert_resumes_exactly(values)


def test_a_tracker_that_fails(config, tmp_path, monkeypatch):
    @contextmanager
    def tracking(config, first_step):
        yield lambda line: line["step"] == 2 and sys.exit(0)

    values = config("sft", train={"steps": 3})
    with monkeypatch.context() as patched:
        patched.setattr(logbook, "tracking", tracking)
        with pytest.raises(RunError, match=r"sys\.exit\(0\)"):
            ringwood.train(values)
    assert saved(tmp_path) == [2]
    assert_resumes_exactly(values)


@pytest.mark.parametrize("last", [2, 3])
def test_an_evaluation_that_fails_is_made_after_the_resume(config, tmp_path, last):
    values = config("sft", data={"eval": tiny.chats(2)}, train={"steps": 3, "eval_every": 2})
    with pytest.raises(KeyError, match="a bug"):
        jobs.train_until_broken(Mesh(), values, last, "evaluate")
    assert saved(tmp_path) == [last]
    assert_resumes_exactly(values)


@pytest.mark.parametrize("size", [1, 2])
def test_half_a_step_is_taken_back(config, tmp_path, size):
    values = config("ppo", **PPO, parallel={"shard": "full"})
    with pytest.raises((KeyError, RunError), match="a bug"):
        on(size, jobs.train_until_broken, values, 3, "update")
    assert saved(tmp_path) == [2]
    assert_resumes_exactly(values, size)


def test_half_a_step_that_cannot_be_taken_back_is_not_saved(config, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(rollback, "MOST_BYTES", 0)
    with pytest.raises(KeyError, match="a bug"):
        jobs.train_until_broken(Mesh(), config("ppo", **PPO), 3, "update")
    assert saved(tmp_path) == []
    assert "halfway through a step" in capsys.readouterr().err


@pytest.mark.parametrize("size", [1, 2])
def test_a_hung_reward_does_not_keep_a_run_from_stopping(config, tmp_path, size):
    with pytest.raises(RunError, match="Stopped on SIGTERM, without waiting"):
        on(size, jobs.train_with_a_hung_reward, config("ppo", **PPO), 2)
    assert saved(tmp_path) == [1]


def test_a_hang_up_saves_and_stops_but_not_under_nohup(config):
    values = config("sft", train={"steps": 3})
    before = signal.signal(signal.SIGHUP, lambda *_: None)
    try:
        with pytest.raises(RunError, match="stopped on SIGHUP, after step 1"):
            jobs.train_until(Mesh(), values, 1, signal.SIGHUP)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        assert jobs.train_until(Mesh(), values, 2, signal.SIGHUP)["sft"]["step"] == 3
    finally:
        signal.signal(signal.SIGHUP, before)
