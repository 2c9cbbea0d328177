"""A model is used as it was trained, and no override is accepted to be ignored."""

import json
import shutil

import pytest
import tiny

import ringwood
from ringwood import InputError
from ringwood.inference.opening import open_config

SHORT = ["rollout.max_new_tokens=6"]


@pytest.fixture
def saved(zoo, tmp_path):
    """`saved(**about)` is a generator with that in its ringwood.json."""

    def save(**about):
        folder = shutil.copytree(zoo(), tmp_path / "saved")
        (folder / "ringwood.json").write_text(json.dumps({"format": 1, "task": "grpo"} | about))
        return folder

    return save


def answers(model, records, overrides=()):
    return [each["prediction"] for each in ringwood.load(model, [*SHORT, *overrides]).predict(records)]


def test_a_generator_is_prompted_as_it_was_trained(saved, zoo):
    model, asked = saved(data={"system": "the dog", "columns": {"prompt": "ask"}}), [{"ask": "a cat"}]
    with_system = answers(zoo(), [{"system": "the dog", "prompt": "a cat"}])
    without = answers(zoo(), [{"prompt": "a cat"}])
    assert answers(model, asked) == with_system != without == answers(model, asked, ["data.system=null"])


def test_eval_gives_the_loss_of_training(saved, zoo):
    model = saved(data={"system": "the dog", "columns": {"prompt": "ask", "completion": "say"}})
    found = ringwood.evaluate(model, [{"ask": "a cat", "say": "a dog"}], SHORT)
    assert found == ringwood.evaluate(
        zoo(), [{"system": "the dog", "prompt": "a cat", "completion": "a dog"}], SHORT
    )


@pytest.mark.parametrize(
    ("trained", "overrides", "expected"), [(8, [], 256), (900, [], 900), (900, SHORT, 6)]
)
def test_a_saved_length_only_raises_the_default(saved, trained, overrides, expected):
    rollout = open_config(saved(rollout={"max_new_tokens": trained, "stop": ["a"]}), [{}], overrides).rollout
    assert (rollout.max_new_tokens, rollout.stop, rollout.temperature) == (expected, ["a"], 0)


def test_a_later_stage_inherits_the_system_message_and_no_columns(saved, config, zoo):
    model = str(saved(data={"system": "the dog", "columns": {"prompt": "ask"}}))
    told = config("sft", data={"system": "the dog"})
    assert tiny.shown(config("sft", model={"name": model})) == tiny.shown(told)


@pytest.mark.parametrize(
    "override",
    [
        "model.lora.rank=4",
        "model={dropout: 0.1}",
        "model.revision=main",
        "train.lr=0.1",
        "parallel.processes=2",
        "data.train=other.jsonl",
        "rollout.samples=4",
        "rewards.0.function=length",
    ],
)
def test_an_override_that_would_do_nothing_is_refused(zoo, override):
    with pytest.raises(InputError, match=r"is for .*Remove it"):
        ringwood.load(zoo(), [override])


def test_a_tagger_takes_a_number_of_windows(config):
    model = ringwood.train(config("tag")).model
    assert ringwood.load(model, ["tag.windows=3"]).labelling.windows == 3


def test_an_export_refuses_another_precision(zoo, tmp_path):
    with pytest.raises(InputError, match="float32"):
        ringwood.export(zoo("bert", labels=2), "pt2", tmp_path / "export", ["model.dtype=bfloat16"])


@pytest.mark.parametrize(
    ("task", "setting"), [("dpo", {"dropout": 0.1}), ("tag", {"chat_template": "plain"})]
)
def test_a_setting_that_a_task_would_ignore_is_reported(config, task, setting):
    (report,) = ringwood.check(config(task, model=setting))
    assert f"`model.{next(iter(setting))}` has no effect: {task}" in str(report)


def test_a_language_model_is_saved_with_the_template_that_it_was_given(config):
    model = ringwood.train(config("lm", model={"chat_template": "plain"})).model
    assert "Assistant:" in (model / "chat_template.jinja").read_text()


def test_chat_uses_the_saved_system_message_and_variables(saved, zoo, command):
    model = saved(data={"system": "the dog", "template_kwargs": {"lead": "a cat"}})
    (model / "chat_template.jinja").write_text("{{ lead }}" + tiny.CHATML)
    options = [*SHORT, "rollout.temperature=0"]
    told = [f"model.chat_template=a cat{tiny.CHATML}", "data.system=the dog"]
    found, expected, without = (
        command("chat", name, *options, *more, stdin="hello\n")[:2]
        for name, more in [(model, []), (zoo(), told), (model, ["data.template_kwargs.lead=a dog"])]
    )
    assert found == expected != without
    assert found[0] == 0


def test_saved_columns_apply_only_where_a_record_has_them(saved, zoo, tmp_path):
    model = saved(data={"columns": {"prompt": "ask", "completion": "say"}})
    usual = [{"prompt": "a cat", "completion": "a dog"}]
    assert answers(model, [{"ask": "a cat"}, *usual, "a cat"]) == answers(zoo(), usual) * 3
    (tmp_path / "usual.csv").write_text("prompt,completion\na cat,a dog\n")
    assert ringwood.evaluate(model, tmp_path / "usual.csv", SHORT) == ringwood.evaluate(zoo(), usual, SHORT)
    with pytest.raises(InputError, match="no field `question`"):
        answers(model, usual, ["data.columns.prompt=question"])


def test_a_saved_separator_ends_a_bare_prompt(saved, zoo, command):
    status, out, _ = command("predict", saved(data={"separator": " A:"}), *SHORT, stdin="a cat\n")
    assert (status, [json.loads(out)["prediction"]]) == (0, answers(zoo(), ["a cat A:"]))


def test_a_reward_model_takes_another_template(zoo):
    chats = [{"prompt": "a cat", "completion": "a dog"}]
    own, plain = (ringwood.load(zoo(labels=1), each) for each in ([], ["model.chat_template=plain"]))
    assert own.predict(chats) != plain.predict(chats)


def test_a_text_column_beside_a_prompt_makes_no_corpus(saved, zoo):
    usual = {"instruction": "a cat", "output": "a dog"}
    expected, both = ringwood.evaluate(zoo(), [usual], SHORT), [usual | {"text": "the bird"}]
    assert ringwood.evaluate(zoo(), both, SHORT) == expected
    model = saved(data={"columns": {"prompt": "text", "completion": "summary"}})
    assert ringwood.evaluate(model, [{"text": "a cat", "summary": "a dog"}], SHORT) == expected
    assert "bleu" not in ringwood.evaluate(zoo(), both, ["data.columns.text=text"])


@pytest.mark.parametrize("override", [*SHORT, "data.system=the dog"])
def test_a_corpus_refuses_what_is_for_prompts(zoo, override):
    with pytest.raises(InputError, match="nothing to a corpus"):
        ringwood.evaluate(zoo(), tiny.documents(2), [override])


@pytest.mark.parametrize(
    "reading",
    [{"header": ["prompt", "completion"]}, {"header": False, "columns": {"prompt": "0", "completion": "1"}}],
)
def test_a_saved_header_is_only_for_a_table_without_one(saved, zoo, command, tmp_path, reading):
    model, table = saved(data=reading), tmp_path / "table.csv"
    for text in ("id,prompt\n7,a cat\n", "a cat,1\n"):
        table.write_text(text)
        lines = command("predict", model, table, *SHORT)[1].splitlines()
        assert [json.loads(line)["prediction"] for line in lines] == answers(zoo(), ["a cat"])


def test_a_classifiers_saved_header_takes_no_class_for_a_heading(config, tmp_path):
    rows = [("a cat", "question"), ("a dog", "order")] * 2
    bare, headed = tmp_path / "bare.csv", tmp_path / "headed.csv"
    bare.write_text("".join(f"{text},{label}\n" for text, label in rows))
    headed.write_text("label,text\n" + "".join(f"{label},{text}\n" for text, label in rows))
    model = ringwood.train(config("classify", data={"train": str(bare), "header": ["text", "label"]})).model
    assert ringwood.evaluate(model, headed) == ringwood.evaluate(model, bare)
