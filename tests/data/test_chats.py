"""Everything in a chat reaches the model, or the user is told: under the templates of real models."""

import json
import re
from functools import cache
from importlib.resources import files
from itertools import count

import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken

from ringwood.config.data import DataConfig
from ringwood.data import shapes
from ringwood.data.rendering import Renderer

TEMPLATES = [
    "qwen3", "qwen3_5_think", "qwen3_coder", "llama3", "llama3_1", "gemma", "gemma3", "gemma4", "gptoss",
    "deepseek_r1_distill", "deepseekv3", "mistral_nemo", "glm4moe", "phi3", "smollm2", "smollm3", "smolvlm",
]  # fmt: skip
SPECIAL = r"<\|[\w▁]+\|>|<｜[\w▁]+｜>|<\|\w+>|<\w+\|>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]"  # noqa: RUF001


@cache
def renderer(name):
    tokenizer = tiny.tokenizer("gpt2")
    tokenizer.chat_template = text = files("trl").joinpath(f"chat_templates/{name}.jinja").read_text()
    marks = [AddedToken(mark, special=True) for mark in sorted(set(re.findall(SPECIAL, text)))]
    tokenizer.add_special_tokens({"bos_token": "<s>", "extra_special_tokens": marks})
    return Renderer(tokenizer)


@st.composite
def records(draw):
    """A record as OpenAI writes it. Each piece is a word of its own, whose first letters say what it is."""
    numbers, coin = count(), st.booleans()

    def word(kind):
        return f"{kind}{next(numbers)}x"

    def assistant(calls):
        weight = draw(st.sampled_from([None, 1, 0]))
        mark = "skip" if weight == 0 else "train"
        turn = {
            "role": "assistant",
            "content": None if calls and draw(coin) else word(mark),
            "weight": weight,
        }
        match draw(st.sampled_from([None, "reasoning_content", "thinking", "tags"])):
            case "tags":
                turn["content"] = f"<think>\n{word(f'{mark}thought')}\n</think>\n\n{turn['content'] or ''}"
            case str() as key:
                turn[key] = word(f"{mark}thought")
        spell = draw(st.sampled_from([json.dumps, dict]))
        turn["tool_calls"] = [
            {"id": f"c{n}", "function": {"name": word(mark), "arguments": spell({word(mark): word(mark)})}}
            for n in range(calls)
        ]
        return turn

    turns = [{"role": "system", "content": word("given")}] if draw(coin) else []
    for _ in range(draw(st.integers(1, 3))):
        turns.append({"role": "user", "content": word("given")})
        for calls in draw(st.lists(st.integers(1, 2), max_size=2)):
            turns.append(assistant(calls))
            turns += [
                {"role": "tool", "tool_call_id": f"c{n}", "content": word("given")} for n in range(calls)
            ]
        turns.append(assistant(0))
    turns[-1] |= {"content": word("train"), "weight": None, "thinking": None, "reasoning_content": None}
    parameters = {"type": "object", "properties": {word("given"): {"type": "string"}}}
    schema = {"name": word("given"), "description": word("given"), "parameters": parameters}
    tools = draw(st.sampled_from([None, [schema], [{"type": "function", "function": schema}]]))
    return {"messages": turns, "tools": tools}


def words(text, kind):
    return set(re.findall(rf"{kind}\d+x", text))


def check(renderer, record):
    chat, reports = shapes.sft(shapes.Fields(record, DataConfig(train="unused"))), []
    sequences, whole = renderer.answers(chat, report=reports.append), json.dumps(record)
    decode = renderer.tokenizer.decode
    trained = " ".join(decode([id for id, flag in zip(*each, strict=True) if flag]) for each in sequences)

    assert words(trained, "train(?:thought)?") == words(whole, "train(?:thought)?")
    assert not words(trained, "(?:given|skip|skipthought)")
    # Before the last answer is all that it depends on, but for earlier reasoning.
    lost = words(whole, "(?:given|skip)") - words(decode(sequences[-1][0]), "(?:given|skip)")
    assert not lost or any(re.search("not show in full|joins the reasoning", report) for report in reports)
    assert not words(" ".join(lost), "given")
    assert not re.search(r'\\"train', trained)  # JSON within JSON.
    ends = renderer.end_tokens
    for tokens, flags in sequences:
        assert all(
            id in ends for id, a, b in zip(tokens, flags, [*flags[1:], False], strict=True) if a and not b
        )


@pytest.mark.parametrize("template", TEMPLATES)
@settings(max_examples=25)
@given(records())
def test_all_content_is_shown_or_reported_and_exactly_the_wanted_turns_are_trained(template, record):
    check(renderer(template), record)


@pytest.mark.parametrize("template", TEMPLATES)
@settings(max_examples=10)
@given(records())
def test_prompts_and_scored_chats_have_all_that_was_given(template, record):
    own, fields = renderer(template), shapes.Fields(record, DataConfig(train="unused"))
    for tokens in (own.prompt(shapes.prompt(fields)), own.scored(shapes.sft(fields))):
        assert words(own.tokenizer.decode(tokens), "given") == words(json.dumps(record), "given")


@pytest.mark.parametrize("template", TEMPLATES)
def test_training_starts_where_sampling_does(template):
    own = renderer(template)
    chat = shapes.Chat([{"role": "system", "content": "Be brief."}, *tiny.chat("a cat", "sat")["messages"]])
    ((tokens, flags),) = own.answers(chat)
    assert tokens[: flags.index(True)] == own.prompt(shapes.Chat(chat.messages[:-1]))


def test_reasoning_takes_the_place_of_the_empty_block_that_turns_thinking_off():
    record = tiny.chat("a", "<think>hm</think>b") | {"chat_template_kwargs": {"enable_thinking": False}}
    ((tokens, _),) = renderer("qwen3").answers(shapes.sft(shapes.Fields(record, DataConfig(train="unused"))))
    assert (
        renderer("qwen3").tokenizer.decode(tokens).endswith("assistant\n<think>\nhm\n</think>\n\nb<|im_end|>")
    )
