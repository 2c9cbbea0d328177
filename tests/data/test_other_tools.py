"""The shapes in which ColossalChat and LLaMA-Factory keep their data, down to the trained tokens."""

import json
import re

import pytest
import tiny


def turns(*texts, content="content", speakers=("user", "assistant")):
    return [{"from": speakers[index % 2], content: text} for index, text in enumerate(texts)]


def shared(*texts):
    return turns(*texts, content="value", speakers=("human", "gpt"))


CALL = '{"name": "search", "arguments": {"for": "cat"}}'
TOOL_CHAT = [
    *shared("find a cat"),
    {"from": "function_call", "value": CALL},
    {"from": "observation", "value": "mat"},
    shared("", "on the mat")[1],
]
SHAPES = [
    ("sft", {"messages": turns("a", "cat", "a", "dog")}, [["cat", "dog"]]),
    ("sft", tiny.chat("a", "cat")["messages"], [["cat"]]),
    ("sft", {"id": 1, "conversations": shared("a", "cat", "a", "dog")}, [["cat", "dog"]]),
    ("sft", {"instruction": "a", "input": "", "output": "dog", "history": [["a", "cat"]]}, [["cat", "dog"]]),
    ("sft", {"conversations": TOOL_CHAT, "tools": '[{"name": "search"}]'}, [[CALL, "on the mat"]]),
    (
        "dpo",
        {
            "context": turns("a", "cat", "a"),
            "chosen": turns("", "good")[1:],
            "rejected": turns("", "bad")[1:],
        },
        [["good"], ["bad"]],
    ),
    (
        "dpo",
        {"conversations": shared("a"), "chosen": shared("", "good")[1], "rejected": shared("", "bad")[1]},
        [["good"], ["bad"]],
    ),
    (
        "dpo",
        {"instruction": "a", "input": "cat", "output": "x", "chosen": "good", "rejected": "bad"},
        [["good"], ["bad"]],
    ),
    ("dpo", {"instruction": "a", "output": ["good", "old", "bad"]}, [["good"], ["old"], ["bad"]]),
    ("kto", {"prompt": turns("a", "cat", "a"), "completion": turns("", "dog")[1], "label": True}, [["dog"]]),
    ("kto", tiny.chat("a", "cat", "a", "dog") | {"label": False}, [["dog"]]),
]


@pytest.mark.parametrize(("task", "record", "trained"), SHAPES)
def test_only_the_answers_are_trained(config, task, record, trained):
    objective = tiny.trainer(config(task, data={"train": [record]})).objective
    found = [
        re.findall(r"⟦(.*?)<\|im_end\|>⟧", text)
        for text in objective.show(objective.data.train[0])
        if "⟦" in text
    ]
    assert found == trained


@pytest.mark.parametrize("template", [None, "plain"])
@pytest.mark.parametrize("task", ["dpo", "kto", "grpo"])
def test_each_row_shows_its_own_tools(config, task, template):
    """Fault 16."""
    base = {"prompt": turns("a"), "completion": "cat", "chosen": "good", "rejected": "bad", "label": True}
    records = [base | {"tools": [{"name": "search", "x": 1}]}, base | {"tools": [{"name": "fly"}]}, base]
    objective = tiny.trainer(
        config(task, model={"chat_template": template}, data={"train": records})
    ).objective
    for example, record in zip(objective.data.train.first(None), records, strict=True):
        expected = [json.dumps(record["tools"])] if "tools" in record else []
        assert re.findall(r"\[.*\]", objective.show(example)[0]) == expected
