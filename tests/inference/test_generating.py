import json
import math

import numpy as np
import pytest
import tiny
from rouge_score.rouge_scorer import RougeScorer

import ringwood
from ringwood import InputError
from ringwood.inference import judging
from ringwood.inference.generator import Generator

SHORT = ["rollout.max_new_tokens=6"]


def test_overlap_is_right_for_chinese_too():
    english = judging.overlap(["the cat sat on a mat"], ["the cat sat on the mat"])
    chinese = judging.overlap(["那猫坐在一垫"], ["那猫坐在那垫"])
    for figures in (english, chinese):
        assert figures["bleu"] == pytest.approx(100 * (5 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25)
        assert [figures[name] for name in ("rouge1", "rouge2", "rougeL")] == pytest.approx(
            [5 / 6, 3 / 5, 5 / 6]
        )
    assert judging.distinct(["猫猫猫", "Café café"]) == {"distinct_1": 2 / 5, "distinct_2": 2 / 3}


def test_the_win_rate_has_wilsons_interval():
    found = judging.win_rate(np.array([1.0] * 16 + [-1.0] * 4), np.zeros(20))
    assert (found["win_rate"], found["winner"]) == (0.8, "model")
    assert found["win_rate_interval"] == pytest.approx([0.584, 0.919], abs=1e-3)
    assert judging.win_rate(np.array([1.0, 0, 0, 0]), np.zeros(4))["winner"] is None


def test_the_win_rate_leaves_out_pairs_without_two_scores():
    found = judging.win_rate(np.array([1, np.nan, -1, 1]), np.array([0, -1, np.nan, 1]))
    assert [found[name] for name in ("win_rate", "losses", "unscored_pairs")] == [0.75, 0, 2]


def test_rouge_l_equals_the_librarys_and_takes_long_texts():
    random, scorer = np.random.default_rng(0), RougeScorer(["rougeL"])
    for sizes in random.integers(0, 90, (20, 2)):
        answer, reference = (" ".join(random.choice(list("abcde"), size)) for size in sizes)
        expected = scorer.score(reference, answer)["rougeL"].fmeasure
        assert judging.overlap([answer], [reference])["rougeL"] == pytest.approx(expected)
    assert judging.overlap(["a b " * 10_000], ["a c " * 10_000])["rougeL"] == 0.5


@pytest.mark.parametrize("setting", ["rollout.samples=2", "rollout.top_p=0.5", "rewards.0.function=length"])
def test_predict_refuses_a_setting_that_it_would_ignore(zoo, setting):
    with pytest.raises(InputError, match=setting.partition("=")[0].removesuffix(".0.function")):
        ringwood.load(zoo(), [setting, *SHORT]).predict(["a cat"])


def test_eval_leaves_out_answers_without_a_score(zoo, tmp_path):
    (tmp_path / "judge.py").write_text("def level(level):\n    return level\n")
    options = [f"rewards.0.function={tmp_path}/judge.py:level", *SHORT]
    records = [{"prompt": "a", "level": None}, {"prompt": "a", "level": -1}]
    figures = ringwood.evaluate(zoo(), records, options)
    assert (figures["reward"], figures["unscored"]) == (-1, 0.5)
    with pytest.raises(InputError, match="has a score"):
        ringwood.evaluate(zoo(), records[:1], options)


def test_eval_measures_what_the_file_allows(config, zoo):
    run = ringwood.train(config("sft", data={"eval": tiny.chats(5)}))
    figures = ringwood.evaluate(run.model, tiny.chats(5), SHORT)
    assert figures["loss"] == pytest.approx(run.metrics["eval/loss"])
    assert {"bleu", "chrf", "rougeL", "distinct_2", "answer_length"} <= figures.keys()
    corpus = ringwood.evaluate(run.model, tiny.documents(5))
    assert corpus["perplexity"] == pytest.approx(math.exp(corpus["loss"]))
    assert "accuracy" in ringwood.evaluate(zoo("bert"), tiny.stories(5))


def test_a_trained_model_beats_its_start_and_ties_with_itself(config, zoo, command, tmp_path):
    run = ringwood.train(
        config(
            "sft",
            data={"train": [tiny.chat(p["question"], "aeiou") for p in tiny.prompts(9)]},
            train={"steps": 30, "lr": 0.01},
        )
    )
    prompts = tiny.write_lines(tmp_path / "a.jsonl", tiny.prompts(12, 1))
    options = ["rewards.0.function=tiny:vowels", "rollout.temperature=0.5", *SHORT]
    won, tied = (
        json.loads(command("eval", run.model, prompts, "--against", rival, *options)[1])
        for rival in (zoo(), run.model)
    )
    assert (won["winner"], won["reward"] > won["against"]["reward"]) == ("model", True)
    assert (tied["winner"], tied["win_rate"]) == (None, 0.5)
    with pytest.raises(InputError, match="needs a judge"):
        ringwood.evaluate(run.model, prompts, against=zoo())


def test_predict_generates_the_same_in_a_batch_and_alone(zoo):
    model = ringwood.load(zoo(), SHORT)
    assert model.predict(tiny.prompts(5)) == [model.predict([record])[0] for record in tiny.prompts(5)]


def test_chat_keeps_the_turns(zoo, command, monkeypatch):
    asked = []
    monkeypatch.setattr(
        Generator, "reply", lambda self, chat, real=Generator.reply: asked.append(chat) or real(self, chat)
    )
    status, out, _ = command("chat", zoo(), *SHORT, stdin="a cat\nthe dog\n/new\na bird\n")
    assert (status, "\x1b" in out, [len(chat.messages) for chat in asked]) == (0, False, [1, 3, 1])
