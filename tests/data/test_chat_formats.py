"""The ways in which people write calls, reasoning and weights, down to the trained tokens."""

import datetime
import json
import re

import pandas as pd
import pytest
import tiny

import ringwood
from ringwood import InputError
from ringwood.data.chat_template import ChatTemplate
from ringwood.data.rendering import Renderer

TURN = "<|im_start|>{{ m.role }}\n%s"
ASKING = "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
CALL = "{% for c in m.tool_calls or [] %}CALL {{ c.function.name }} ARGUMENTS{% endfor %}"


def template(body="{{ m.content }}", end="<|im_end|>", loop="messages"):
    return f"{{% for m in {loop} %}}{TURN % body}{end}{ASKING}"


def calling(arguments="{{ c.function.arguments | tojson }}", **options):
    return template("{{ m.content }}" + CALL.replace("ARGUMENTS", arguments), **options)


def say(role, content=None, **fields):
    return {"role": role, "content": content, **fields}


QUESTION, RESULT, ANSWER = say("user", "Tide?"), say("tool", "06:40"), say("assistant", "At six.")
FUNCTION = {"name": "tide", "arguments": {"port": "Eastquay"}}
SPELT = FUNCTION | {"arguments": json.dumps(FUNCTION["arguments"])}
ROUNDS = {
    "openai": [say("assistant", tool_calls=[{"id": "c", "function": SPELT}]), RESULT],
    "older openai": [say("assistant", function_call=SPELT), say("function", "06:40", name="tide")],
    "responses": [
        {"type": "function_call", "call_id": "c", **SPELT},
        {"type": "function_call_output", "call_id": "c", "output": "06:40"},
    ],
    "anthropic": [
        say("assistant", [{"type": "tool_use", "id": "c", "name": "tide", "input": FUNCTION["arguments"]}]),
        say(
            "user",
            [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "06:40"}]}],
        ),
    ],
    "llama-factory": [say("function_call", json.dumps(FUNCTION)), say("observation", "06:40")],
    "ms-swift": [say("tool_call", json.dumps(FUNCTION)), say("tool_response", "06:40")],
    "flat, as text": [say("assistant", "", tool_calls=json.dumps([FUNCTION])), say("ipython", "06:40")],
}
TOOL_CHAT = [QUESTION, *ROUNDS["openai"], ANSWER]


@pytest.fixture
def read(config):
    """Each record's sequences, with what is trained marked, and the notes on them."""

    def run(records, template=None, task="sft", **data):
        records = [{"messages": each} if isinstance(each, list) else each for each in records]
        objective = tiny.read(config(task, model={"chat_template": template}, data={"train": records} | data))
        examples = objective.data.train
        return [objective.show(each) for each in examples.first(None)], " ".join(examples.notes)

    return run


def trained(texts):
    return [found for text in texts for found in re.findall("⟦(.*?)⟧", text, re.DOTALL)]


@pytest.mark.parametrize("spelling", ROUNDS)
def test_every_spelling_of_a_call_is_the_same_call(read, spelling):
    ((text,),), notes = read([[QUESTION, *ROUNDS[spelling], ANSWER]], calling())
    assert trained([text]) == ['CALL tide {"port": "Eastquay"}<|im_end|>', "At six.<|im_end|>"]
    assert ("tool\n06:40" in text, notes) == (True, "")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("{% for k, v in c.function.arguments | items %}{{ k }}={{ v }}{% endfor %}", "port=Eastquay"),
        ("{{ c.function.arguments }}", '{"port": "Eastquay"}'),
        ("{{ '' + c.function.arguments }}", '{"port": "Eastquay"}'),
    ],
)
def test_arguments_reach_a_template_in_the_form_that_it_takes(read, arguments, expected):
    assert trained(read([TOOL_CHAT], calling(arguments))[0][0])[0] == f"CALL tide {expected}<|im_end|>"


def test_a_call_ends_at_its_own_token_and_the_saved_model_stops_at_both(config, zoo, read):
    own = calling(end="{{ '<pad>' if m.tool_calls else '<|im_end|>' }}")
    ((text,),), _ = read([TOOL_CHAT], own)
    assert trained([text]) == ['CALL tide {"port": "Eastquay"}<pad>', "At six.<|im_end|>"]
    run = ringwood.train(config("sft", model={"chat_template": own}, data={"train": [TOOL_CHAT]}))
    ends = tiny.plain(run.model).generation_config.eos_token_id
    assert sorted(tiny.tokenizer("chatml").convert_ids_to_tokens(ends)) == ["<pad>", "<|im_end|>"]


@pytest.mark.parametrize(
    ("role", "messages", "expected"),
    [
        ("tool", TOOL_CHAT, "user\n<tool_response>\n06:40\n</tool_response>"),
        # The template's own words hold the text, which proves nothing.
        ("system", [say("system", "user"), QUESTION, ANSWER], "user\nuser\n\nTide?"),
    ],
)
def test_what_a_template_would_drop_goes_into_the_users_turn(read, role, messages, expected):
    ((text,),), notes = read([messages], template(loop=f"messages if m.role != '{role}'"))
    assert expected in text
    assert re.search(rf"no place for (a )?{role}.*record 1", notes)


def test_a_template_that_cannot_show_a_chat_refuses_it(read):
    with pytest.raises(InputError, match="record 1: the chat template leaves out its user's message"):
        read([tiny.chat("a", "b", "c", "d")], template(loop="messages[-2:]"))


def test_text_that_a_template_changes_is_reported(read):
    _, notes = read([tiny.chat("a cat sat on the mat", "b")], template("{{ m.content[:12] }}"))
    assert "user's message the chat template does not show in full" in notes


@pytest.mark.parametrize(
    "record",
    [
        [QUESTION, say("assistant", "<think>\nHm.\n</think>\n\nSix.")],
        [QUESTION, say("assistant", "Six.", reasoning_content="Hm.")],
        [
            QUESTION,
            say("assistant", [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Six."}]),
        ],
        [
            QUESTION,
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            say("assistant", "Six."),
        ],
        {"instruction": "Tide?", "reasoning_content": "Hm.", "output": "Six."},
        {"messages": [QUESTION, say("assistant", "Six.")], "reasoning": "Hm."},
    ],
)
def test_reasoning_is_trained_though_the_template_strips_it(read, record):
    (texts,), notes = read([record], template("{{ m.content.split('</think>')[-1] }}"))
    assert trained(texts) == ["<think>\nHm.\n</think>\n\nSix.<|im_end|>"]
    assert "no place for reasoning" in notes


def test_text_parts_of_any_name_are_text(read):
    parts = [
        say("user", [{"type": "input_text", "text": "a"}]),
        say("assistant", [{"type": "output_text", "text": "b"}]),
    ]
    assert read([parts]) == read([tiny.chat("a", "b")])


def test_a_records_template_variables_beat_the_configs(read):
    own, chat = "{{ enable_thinking }} {{ mood[:4] }}" + template(), tiny.chat("a", "b")
    records = [chat | {"chat_template_kwargs": {"enable_thinking": False, "effort": 1}}, chat]
    shown, notes = read(records, own, template_kwargs={"enable_thinking": True, "mood": "calm"})
    assert [texts[0].partition("<")[0] for texts in shown] == ["False calm", "True calm"]
    assert "1 record whose `effort` the chat template does not read" in notes
    with pytest.raises(InputError, match=r"no variable `moood`\. Did you mean `mood`"):
        read([chat], own, template_kwargs={"moood": 1})
    with pytest.raises(InputError, match="`chat_template` cannot be set"):
        read([chat | {"chat_template_kwargs": {"chat_template": "x"}}], own, template_kwargs={"mood": ""})


@pytest.mark.parametrize("mark", [{"weight": 0}, {"train": False}, {"loss": False}, {"masked": True}])
def test_a_turn_marked_not_to_be_trained_is_context(read, mark):
    wrong = say("assistant", "48", **mark)
    (texts,), notes = read([[QUESTION, wrong, QUESTION, say("assistant", "42", weight=1)], [QUESTION, wrong]])
    assert (trained(texts), "48" in texts[0]) == (["42<|im_end|>"], True)
    assert "not to be trained (data.train, record 2)" in notes


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ([QUESTION, say("assistant", "a", weight=0.5)], "give 1 or 0"),
        (tiny.chat("<image>What is it?", "A cat.") | {"images": ["a.png"]}, "refers to `images`"),
        ([say("user", [{"type": "image_url", "image_url": "a.png"}]), ANSWER], "not text"),
        ([QUESTION, say("assistant", tool_calls=[{"name": "tide", "port": "a"}])], "but no `arguments`"),
        ([QUESTION, say("assistant", [{"type": "text", "text": "a", "train": False}])], "trains whole turns"),
        ({"prompt": "[{'role': 'user', 'content': array(['a'])}]", "completion": "b"}, "not valid JSON"),
    ],
)
def test_what_cannot_be_trained_as_meant_is_refused(read, record, message):
    with pytest.raises(InputError, match=message):
        read([record])


def test_ids_do_not_make_a_shared_turn_part_of_the_answers(read):
    def side(name):
        turns = tiny.chat("a", "cat", "b", name)["messages"]
        return [turn | {"id": f"{name}{n}"} for n, turn in enumerate(turns)]

    (texts,), notes = read([{"chosen": side("good"), "rejected": side("bad")}], task="dpo")
    assert (trained(texts), notes) == (["good<|im_end|>", "bad<|im_end|>"], "")


@pytest.mark.parametrize(
    ("task", "record"),
    [
        ("sft", {"system": "old", "messages": [say("system", "red"), QUESTION, ANSWER]}),
        (
            "dpo",
            {
                "prompt": [say("system", "old")],
                "chosen": [QUESTION, ANSWER],
                "rejected": [QUESTION, say("assistant", "b")],
            },
        ),
        ("grpo", {"context": "old", "question": "Tide?"}),
    ],
)
def test_a_prompt_in_two_places_is_read_whole(read, task, record):
    assert all("old" in text and "Tide?" in text for text in read([record], task=task)[0][0])


def test_a_prompt_that_is_already_in_the_template_is_not_wrapped_again(read):
    prompt = "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n"
    assert read([{"prompt": prompt, "completion": "b<|im_end|>\n"}]) == read([tiny.chat("a", "b")])


def test_the_order_of_files_does_not_choose_the_template(config, zoo, tmp_path):
    chats = tiny.write_lines(tmp_path / "a.jsonl", [tiny.chat("a", "b")])
    bare = tiny.write_lines(tmp_path / "b.jsonl", [{"prompt": "c", "completion": "d", "id": 1}])
    for files in ([chats, bare], [bare, chats]):
        objective = tiny.read(config("sft", model={"name": zoo("llama", "gpt2")}, data={"train": files}))
        assert all(objective.show(each)[0].startswith("User:") for each in objective.data.train.first(None))
        assert set(re.split(" and |, without ", objective.data.train.shape)) == {
            "{messages}",
            "{prompt, completion}",
            "id",
        }


def test_an_encoder_reads_prompt_and_answer_as_two_segments(config, zoo):
    values = config("reward", model={"name": zoo("bert")})
    values["data"]["train"] = [{"prompt": "the cat", "chosen": "sat", "rejected": ""}]
    assert tiny.shown(values) == [["[CLS] the cat [SEP] sat [SEP]", "[CLS] the cat [SEP] [SEP]"]]


def test_by_default_a_chat_is_as_long_as_the_model_allows(config, zoo):
    values = config("sft", model={"name": zoo(max_position_embeddings=4096)})
    values["data"]["train"] = [tiny.chat("a", " dog" * 2000)]
    assert tiny.read(values).data.train.lengths[0] > 2000
    assert tiny.read(values | {"defaults": 1}).data.train.lengths[0] == 1024


@pytest.mark.parametrize("task", ["sft", "reward"])
def test_little_of_a_huge_record_is_tokenized(config, monkeypatch, task):
    def tokenize(renderer, texts, real=Renderer._tokenize):
        sizes.extend(map(len, texts))
        return real(renderer, texts)

    def load(words):
        record = {"prompt": "a", "completion": " dog" * words, "chosen": " cat" * words, "rejected": "b"}
        return tiny.read(config(task, data={"train": [record], "max_length": 64})).data.train

    sizes = []
    monkeypatch.setattr(Renderer, "_tokenize", tokenize)
    huge = load(1_000_000)
    assert sum(sizes) < 500_000
    assert huge[0].tokens[0].tolist() == load(100)[0].tokens[0].tolist()
    assert "lost tokens are not counted" in huge.notes[0]


def test_few_turns_of_an_endless_chat_are_rendered(config, monkeypatch):
    def turn(template, chat, index, real=ChatTemplate.turn):
        rendered.append(index)
        return real(template, chat, index)

    def load(turns):
        return tiny.read(
            config("sft", data={"train": [tiny.chat(*"ab" * turns)], "max_length": 64})
        ).data.train[0]

    rendered = []
    monkeypatch.setattr(ChatTemplate, "turn", turn)
    endless, short = load(20_000), load(20)
    assert len(rendered) < 40
    assert [*endless.tokens[0], *endless.trained[0]] == [*short.tokens[0], *short.trained[0]]


def test_sft_leaves_out_the_bad_answers_of_a_file_for_kto(read):
    shown, notes = read(tiny.verdicts(3))
    assert (len(shown), notes.startswith("1 record dropped")) == (2, True)


def test_a_model_is_saved_with_its_template_variables_but_no_secret(config):
    own = {"chat_template": "{{ mood }}{% if api_key %}{% endif %}" + template()}
    run = ringwood.train(config("sft", model=own, data={"template_kwargs": {"mood": "calm", "api_key": "k"}}))
    assert json.loads((run.model / "ringwood.json").read_text())["data"] == {
        "template_kwargs": {"mood": "calm"}
    }


def test_an_answer_that_the_prompt_begins_is_continued(read):
    record = {"prompt": [QUESTION, say("assistant", "Let me see.")], "day": datetime.date(2026, 1, 2)}
    assert read([record], task="grpo")[0][0][0].endswith(
        "Tide?<|im_end|>\n<|im_start|>assistant\nLet me see."
    )


def test_a_dataframe_gives_what_its_parquet_file_does(config, tmp_path):
    calls = [[FUNCTION], [{"name": "sun", "arguments": {"day": "one"}}]]
    records = [{"messages": [QUESTION, say("assistant", "", tool_calls=each)]} for each in calls]
    path = tiny.write(tmp_path / "a.parquet", records)
    found, expected = (
        tiny.shown(config("sft", data={"train": each})) for each in (pd.read_parquet(path), records)
    )
    assert found == expected


def test_a_later_stage_prompts_the_model_as_it_was_trained(config, tmp_path):
    own, data = (
        {"chat_template": "{{ mood }}" + template()},
        {"system": "Be old.", "template_kwargs": {"mood": "calm"}},
    )
    model = {"name": ringwood.train(config("sft", model=own, data=data)).model}
    later = config("dpo", model=model, output=tmp_path / "dpo")
    assert tiny.shown(later)[0][0].startswith("calm<|im_start|>system\nBe old.")
    assert "Be old." not in tiny.shown(tiny.merged(later, {"data": {"system": ""}}))[0][0]
