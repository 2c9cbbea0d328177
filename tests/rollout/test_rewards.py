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
    for sample in episodes.samples:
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


@pytest.mark.parametrize(
    ("function", "message"),
    [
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
