import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from ringwood.data.rendering import Renderer
from ringwood.data.shapes import Chat
from ringwood.data.templates import set_template

# Like the templates of reasoning models: only the last answer keeps its reasoning.
FORGETFUL = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.content if loop.last else m.content.split('</think>')[-1] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LLAMA_2 = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content | trim }}{{ eos_token }}{% endif %}{% endfor %}"
)


def renderer(kind, template=None):
    tokenizer = tiny.tokenizer(kind)
    if template:
        set_template(tokenizer, template)
    return Renderer(tokenizer)


def chat(*turns, **fields):
    return Chat(tiny.chat(*turns)["messages"], **fields)


def trained_text(renderer, chat):
    kept = ([id for id, flag in zip(*sequence, strict=True) if flag] for sequence in renderer.answers(chat))
    return [renderer.tokenizer.decode(ids) for ids in kept]


@pytest.mark.parametrize(
    ("kind", "template", "end"),
    [("chatml", None, "<|im_end|>"), ("gpt2", "plain", "<|endoftext|>"), ("llama", "plain", "</s>")],
)
def test_the_trained_tokens_are_the_answers_and_their_ends(kind, template, end):
    """Faults 3 and 5."""
    assert trained_text(renderer(kind, template), chat("a cat", "sat", "a dog", "ran")) == [
        f"sat{end}ran{end}"
    ]


def test_a_template_that_rewrites_earlier_turns_gives_a_sequence_for_each():
    """Fault 5."""
    talk = chat("a cat", "<think>hm</think>sat", "a dog", "<think>so</think>ran")
    forgetful = renderer("chatml", FORGETFUL)
    assert trained_text(forgetful, talk) == [
        "<think>hm</think>sat<|im_end|>",
        "<think>so</think>ran<|im_end|>",
    ]
    assert "hm" not in forgetful.tokenizer.decode(forgetful.answers(talk)[1][0])


@pytest.mark.parametrize("template", ["plain", LLAMA_2])
def test_there_is_one_bos(template):
    """Fault 4."""
    llama, talk = renderer("llama", template), chat("a cat", "sat")
    for tokens in (llama.answers(talk)[0][0], llama.scored(talk), llama.prompt(chat("a cat"))):
        assert [index for index, id in enumerate(tokens) if id == llama.tokenizer.bos_token_id] == [0]


@pytest.mark.parametrize("task", ["sft", "reward", "ppo"])
def test_a_tokenizer_with_neither_bos_nor_pad_works(config, zoo, task):
    """Fault 4."""
    assert tiny.trainer(config(task, model={"name": zoo("llama", "gpt2")})).step(1)["grad_norm"] > 0


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.parametrize("answer", ["46", "$46"])
def test_no_text_is_lost_where_prompt_and_answer_join(kind, answer):
    """Fault 7."""
    verbatim, talk = renderer(kind, "verbatim"), chat("the cat ", answer)
    assert trained_text(verbatim, talk) == [answer + verbatim.tokenizer.eos_token]
    assert (
        verbatim.tokenizer.decode(verbatim.answers(talk)[0][0], skip_special_tokens=True)
        == f"the cat {answer}"
    )


CHATML = renderer("chatml")
texts = st.lists(st.text() | st.sampled_from(["<|im_end|>", "<|im_start|>", " ", "\n"]), max_size=4).map(
    "".join
)


@given(texts, texts)
def test_any_text_stays_text_and_training_starts_where_sampling_does(question, answer):
    ((tokens, flags),) = CHATML.answers(chat(question, answer))
    assert tokens[: flags.index(True)] == CHATML.prompt(chat(question))
    assert CHATML.tokenizer.decode(tokens[flags.index(True) :]) == f"{answer}<|im_end|>"
    assert tokens.count(CHATML.end_token) == 2


def test_tools_are_never_dropped_in_silence():
    talk = chat("a cat", "sat", tools=[{"name": "search"}])
    assert "search" in CHATML.tokenizer.decode(CHATML.answers(talk)[0][0])
    plain = renderer("gpt2", "plain")
    assert "search" in plain.tokenizer.decode(plain.answers(talk)[0][0])


def test_under_verbatim_only_a_bare_prompt_may_spell_out_special_tokens():
    verbatim, text = renderer("gpt2", "verbatim"), "a<|endoftext|>b"
    assert verbatim.end_token in verbatim.prompt(chat(text, text=text, continues=True))
    assert verbatim.end_token not in verbatim.prompt(chat(text))
