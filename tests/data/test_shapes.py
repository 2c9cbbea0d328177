import json

import pytest
import tiny

from ringwood.config.data import DataConfig
from ringwood.data import shapes
from ringwood.data.messages import BadRecord

Q, A, B = (
    {"role": role, "content": text} for role, text in [("user", "q"), ("assistant", "a"), ("assistant", "b")]
)
SYSTEM = {"role": "system", "content": "s"}
HUMAN, GPT, WORSE = (
    {"from": who, "value": text} for who, text in [("human", "q"), ("gpt", "a"), ("gpt", "b")]
)

SFT = [
    {"messages": [Q, A]},
    {"conversations": [HUMAN, GPT]},
    {"messages": [{"from": "user", "content": "q"}, {"from": "assistant", "content": "a"}]},
    [Q, A],
    {"prompt": "q", "completion": "a"},
    {"prompt": [Q], "completion": [A]},
    {"prompt": repr([Q]), "completion": json.dumps(GPT)},
    {"messages": f"[{Q}\n {A}]"},
    {"messages": [Q], "output": "a"},
    {"input": "q", "output": "a"},
    {"instruction": "q", "input": "", "output": "a", "history": []},
    {" Instruction": "q", "input": None, "OUTPUT": "a"},
]
PAIRS = [
    {"prompt": "q", "chosen": "a", "rejected": "b"},
    {"prompt": [Q], "chosen": [A], "rejected": [B]},
    {"prompt": "q", "chosen": [Q, A], "rejected": [Q, B]},
    {"context": [HUMAN], "chosen": [GPT], "rejected": [WORSE]},
    {"conversations": [HUMAN], "chosen": GPT, "rejected": WORSE},
    {"instruction": "q", "input": "", "chosen": "a", "rejected": "b"},
    {"chosen": [Q, A], "rejected": [Q, B]},
    {"chosen": "\n\nHuman: q\n\nAssistant: a", "rejected": "\n\nHuman: q\n\nAssistant: b"},
    {"instruction": "q", "output": ["a", "b"]},
    {"input": "q", "chosen": repr([A]), "rejected": "b"},
    {"messages": [Q, A], "chosen": "a", "rejected": "b"},
]


def fields(record, **settings):
    return shapes.Fields(record, DataConfig(train="unused", **settings))


@pytest.mark.parametrize("record", SFT)
def test_sft_shapes(record):
    assert shapes.sft(fields(record)).messages == [Q, A]


@pytest.mark.parametrize("record", PAIRS)
def test_pair_shapes(record):
    assert [chat.messages for chat in shapes.ranking(fields(record))] == [[Q, A], [Q, B]]


@pytest.mark.parametrize("record", [*SFT, *PAIRS, {"prompt": "q"}, {"question": "q", "answer": "7"}])
def test_any_record_is_a_prompt(record):
    assert shapes.prompt(fields(record)).messages == [Q]


def test_alpaca_in_full():
    record = {"instruction": "do", "input": "this", "output": "b", "history": [["q", "a"]], "system": "s"}
    chat = shapes.sft(fields(record, system="not this one"))
    assert chat.messages == [SYSTEM, Q, A, {"role": "user", "content": "do\n\nthis"}, B]
    assert shapes.answer_turns(chat) == [2, 4]


def test_answers_inside_a_prompt_are_not_trained():
    assert shapes.answer_turns(shapes.sft(fields({"prompt": [Q, A, Q], "completion": [B]}, system="s"))) == [
        4
    ]


def test_columns_map_other_names():
    record = {"query": "q", "reply": "a", "prompt": "something else"}
    assert shapes.sft(fields(record, columns={"prompt": "query", "completion": "reply"})).messages == [Q, A]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"query": "q", "reply": "a"}, "but the record has `query`, `reply`"),
        ({"prompt": "q", "completion": None}, r"`completion` \(null\)"),
        ({"prompt": "q", "completion": 4.5}, "`completion` must be text, but is a number"),
        (
            {"messages": [Q, {"role": "robot", "content": "a"}]},
            r"`messages\[1\]` has the unknown role `robot`",
        ),
        ({"messages": [Q, {"role": "assistant"}]}, r"`messages\[1\].content` must be text"),
        (tiny.chat("q"), "no assistant's answer"),
    ],
)
def test_a_bad_record_names_its_field(record, message):
    with pytest.raises(BadRecord, match=message):
        shapes.sft(fields(record))


@pytest.mark.parametrize(
    "answer", ['[{"type": "PERSON", "text": "Bo"}]', '[{"from": "Paris"}]', "{'a': 1}", 4]
)
def test_other_structures_in_an_answer_are_its_text(answer):
    assert shapes.sft(fields({"prompt": "q", "completion": answer})).messages[1]["content"] == str(answer)


@pytest.mark.parametrize(
    ("record", "asked"),
    [
        ({"instruction": "q", "input": "", "context": "c"}, "q\n\nc"),
        ({"question": "q", "input": "i", "context": "c"}, "c\n\nq\n\ni"),
    ],
)
def test_a_question_comes_with_what_it_is_about(record, asked):
    assert shapes.prompt(fields(record)).messages[0]["content"] == asked


def test_openais_pairs():
    record = {"input": {"messages": [Q]}, "preferred_output": [A], "non_preferred_output": [B]}
    assert [chat.messages for chat in shapes.ranking(fields(record))] == [[Q, A], [Q, B]]


@pytest.mark.parametrize(
    ("prompt", "chosen"),
    [([SYSTEM, Q, B, Q], [Q, A]), ([Q, B, Q], [SYSTEM, Q, B, Q, A]), ([SYSTEM], [Q, B, Q, A])],
)
def test_a_whole_chat_is_joined_to_its_prompt_where_they_overlap(prompt, chosen):
    found, _ = shapes.ranking(fields({"prompt": prompt, "chosen": chosen, "rejected": chosen}))
    assert found.messages == [SYSTEM, Q, B, Q, A]


def test_all_of_a_completion_is_judged():
    chat, is_good = shapes.verdict(fields({"prompt": [Q, A, Q], "completion": [B, Q, A], "label": 1.0}))
    assert (shapes.answer_turns(chat), is_good) == ([3, 5], True)


@pytest.mark.parametrize(
    ("answer", "label", "is_bad"), [("a", "False", True), ("No.", False, False), ("a", 0, False)]
)
def test_only_a_verdict_marks_an_answer_bad(answer, label, is_bad):
    assert shapes.is_marked_bad(fields({"prompt": "q", "completion": answer, "label": label})) == is_bad
