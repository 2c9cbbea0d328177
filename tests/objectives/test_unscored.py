"""A reward's None: no score, which is not a score of 0."""

from dataclasses import replace
from itertools import count
from unittest.mock import patch

import pytest
import tiny
import torch

import ringwood
from ringwood import InputError
from ringwood.objectives.advantages import whitened
from ringwood.rollout import watch

VARIANTS = ["grpo", "dr_grpo", "dapo", "rloo", "reinforce++"]


def every_other(completions):
    return [None if index % 2 else -1.0 for index in range(len(completions))]


def never(completions):
    return [None] * len(completions)


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_answer_with_no_score_has_no_advantage(config, variant):
    values = config("grpo", rewards=[{"function": every_other}], grpo={"variant": variant})
    metrics = tiny.trainer(values).step(1)
    assert [metrics[name] for name in ("reward", "unscored", "equal_groups", "grad_norm")] == [-1, 0.5, 1, 0]


def test_whitening_leaves_out_what_has_no_score():
    assert whitened(torch.tensor([1, torch.nan, 3, 5])).tolist() == pytest.approx([-1, 0, 0, 1])


def test_ppo_learns_as_if_the_unscored_answers_had_not_been_sampled(config):
    some = tiny.trainer(config("ppo", rewards=[{"function": lambda completions: [1, 3, None, None]}]))
    fewer = tiny.trainer(config("ppo", rewards=[{"function": lambda completions: [1, 3]}]))
    episodes = fewer.objective.rollouts.run(fewer.objective.data.batch(1, 4)[:2], 1)
    with patch.object(fewer.objective.rollouts, "run", lambda *_: replace(episodes)):
        torch.testing.assert_close(tiny.gradients(some)[1], tiny.gradients(fewer)[1])


def test_among_several_rewards_none_means_that_one_does_not_apply(config, capsys):
    rewards = [
        {"function": lambda completions: [1, None, None], "name": "first"},
        {"function": lambda completions: [2, 4, None], "weight": 0.5},
        {"function": lambda completions: [9, 9, 9], "weight": 0},
        {"function": never},
    ]
    episodes = tiny.rollout(config, rewards=rewards, data={"train": tiny.prompts(3)})[1]
    assert [sample["reward"] for sample in episodes.samples] == [2, 2, None]
    assert (episodes.metrics["reward"], episodes.metrics["reward/first"]) == (2, 1)
    assert "`never` gave None for every answer" in capsys.readouterr().err


@pytest.mark.parametrize("task", ["ppo", "grpo"])
def test_a_reward_that_never_scores_fails_the_check(config, task):
    with pytest.raises(InputError, match=r"no answer has a score.*7 prompts.*never gave None"):
        ringwood.check(config(task, rewards=[{"function": never}]))


@pytest.mark.parametrize("task", ["ppo", "grpo"])
def test_a_reward_that_seldom_applies_trains(config, task):
    """Not to the check's longest prompt, to most steps, or to any held-out prompt."""
    records = [{"prompt": "a cat sat " * 9}, {"prompt": "a"}, {"prompt": "a dog", "level": 1}]
    run = ringwood.train(
        config(
            task,
            data={"train": records, "eval": records[:2]},
            rewards=[{"function": lambda level: level}],
            train={"steps": 3, "batch_size": 1, "shuffle": False, "select_by": "reward", "report": True},
        )
    )
    lines = tiny.read_lines(run.folder / "metrics.jsonl")[1:]
    assert [(line.get("reward"), line.get("unscored")) for line in lines] == [(None, 1), (None, 1), (1, None)]
    assert {sample["reward"] for sample in tiny.read_lines(run.folder / "samples.jsonl")} == {None}


def test_a_judge_that_falls_silent_stops_the_run(config, monkeypatch):
    monkeypatch.setattr(watch, "PATIENCE", 2)
    calls = count()
    rewards = [{"function": lambda completions: [None if next(calls) else 1 for _ in completions]}]
    trainer = tiny.trainer(config("grpo", rewards=rewards, train={"steps": 9}))
    for step in (1, 2, 3):
        trainer.step(step)
    with pytest.raises(InputError, match="no answer has a score, at step 4"):
        trainer.step(4)


def test_a_later_stage_is_not_refused_for_its_untrained_stand_in(config, tmp_path):
    first, second = config("sft"), config("grpo", model={"name": "stage:a"}, rewards=[{"function": never}])
    stages = {"a": first, "b": second | {"output": str(tmp_path / "b")}}
    assert [each.name for each in ringwood.check({"output": str(tmp_path), "stages": stages})] == ["a", "b"]
