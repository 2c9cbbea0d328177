import asyncio
import sys

import numpy as np
import pytest
import tiny
import torch
from transformers import AutoTokenizer

from ringwood import InputError


def rollout(config, rewards, records=None):
    return tiny.rollout(config, rewards=rewards, data={"train": records or tiny.prompts(5)})[1]


def test_a_classifier_with_another_vocabulary_scores_the_decoded_text(config, zoo):
    """Fault 11."""
    folder = zoo("bert", "bert", labels=3)
    episodes = rollout(config, [{"model": folder, "label": "label_2"}])
    judge, words = tiny.plain_scorer(folder), AutoTokenizer.from_pretrained(folder)
    for sample in episodes.samples:
        logits = judge(**words(f"{sample['prompt']}\n\n{sample['answer']}", return_tensors="pt")).logits
        assert sample["reward"] == pytest.approx(logits.softmax(-1)[0, 2].item(), abs=1e-5)


def test_a_reward_model_reads_the_chat_in_its_own_template(config, zoo):
    folder = zoo("gpt2", labels=1)
    episodes = rollout(config, [{"model": folder}])
    judge, words = tiny.plain_scorer(folder), AutoTokenizer.from_pretrained(folder)
    # A special token in an answer reaches the judge as text, so that it forges no turn.
    ordinary = [s for s in episodes.samples if not any(t in s["answer"] for t in words.all_special_tokens)]
    assert ordinary
    for sample in ordinary:
        messages = tiny.chat(sample["prompt"], sample["answer"])["messages"]
        tokens = torch.tensor([words.apply_chat_template(messages)["input_ids"]])
        assert sample["reward"] == pytest.approx(judge(tokens).logits.item(), abs=1e-4)


def test_functions_get_the_columns_and_are_summed_with_weights(config, tmp_path):
    (tmp_path / "my rewards.py").write_text("def level(level, **others):\n    return level\n")
    seen = {}

    def one(prompts, completions, **columns):
        seen.update(columns, prompts=prompts, completions=completions)
        return [1.0] * len(prompts)

    records = [{"prompt": "a cat", "level": 4}, {"messages": tiny.chat("a dog")["messages"]}]
    rewards = [{"function": one}, {"function": f"{tmp_path}/my rewards.py:level", "weight": 0.5}]
    episodes = rollout(config, rewards, records)

    assert episodes.scores == [3.0, 1.0]
    assert (episodes.metrics["reward/one"], episodes.metrics["reward/level"]) == (1, 4)
    assert seen["prompts"] == ["a cat", [{"role": "user", "content": "a dog"}]]
    assert isinstance(seen["completions"][0], str)
    assert seen["completions"][1][0]["role"] == "assistant"


async def later(completions):
    await asyncio.sleep(0)
    return [0, 1, 1, 0, 1]


async def leaves(completions):
    sys.exit(0)


@pytest.mark.parametrize(
    "function",
    [
        later,
        lambda completions: (score for score in [0, 1, 1, 0, 1]),
        lambda completions: (False, True, np.True_, np.float32(0), torch.tensor(1.0)),
        lambda completions: np.array([0, 1, 1, 0, 1]) > 0,
        lambda completions: torch.tensor([[0.0], [1], [1], [0], [1]], requires_grad=True).bfloat16(),
    ],
)
def test_scores_may_come_in_any_usual_form(config, function):
    assert rollout(config, [{"function": function}]).scores == [0, 1, 1, 0, 1]


@pytest.mark.parametrize(("error", "named", "most"), [(KeyError, True, 64), (ConnectionError, False, 32)])
def test_finding_the_record_at_fault_costs_little_and_an_outage_nothing(config, error, named, most):
    sizes = []

    def judge(level):
        sizes.append(len(level))
        if 21 in level:
            raise error("no")
        return level

    with pytest.raises(InputError, match=error.__name__) as failure:
        rollout(config, [{"function": judge}], [{"prompt": "a", "level": n + 1} for n in range(32)])
    assert ("record 21," in str(failure.value)) == named
    assert sum(sizes) <= most
    assert len(sizes) <= 7


def test_a_file_that_exits_as_it_is_imported_is_named(config, tmp_path):
    (tmp_path / "script.py").write_text("import sys\nsys.exit(0)\n")
    with pytest.raises(InputError, match=r"cannot import.*SystemExit.*script\.py, line 2"):
        rollout(config, [{"function": f"{tmp_path}/script.py:score"}])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda completions: sys.exit(0), "raised SystemExit"),
        (leaves, "raised SystemExit"),
        (lambda completions: (1 / 0 for _ in completions), "raised ZeroDivisionError"),
        (lambda completions: torch.tensor(1.0), "must return a list of 5 scores, not 1.0"),
        (lambda completions: torch.ones(5, 2), r"gave \[1.0, 1.0\] for"),
        (lambda completions: {1, 2, 3, 4, 5}, "must return a list of 5 scores"),
        (lambda completions: 1 / 0, r"raised ZeroDivisionError.*test_rewards\.py, line"),
        (lambda completions: [1.0], "must return a list of 5 scores"),
        (lambda completions: [0, 0, float("nan"), 0, 0], "gave nan for data.train, record 3"),
        (lambda completions: ["good"] * 5, "gave 'good'"),
        ("tiny:vowls", "Did you mean `vowels`"),
        ("absent.py:score", "cannot import"),
    ],
)
def test_a_faulty_function_is_named(config, function, message):
    with pytest.raises(InputError, match=rf"rewards\.0\.function.*{message}"):
        rollout(config, [{"function": function}])


def test_a_classifier_with_several_classes_needs_a_label(config, zoo):
    with pytest.raises(InputError, match=r"rewards\.0\.label.*LABEL_0, LABEL_1"):
        rollout(config, [{"model": zoo("bert", "bert", labels=3)}])
