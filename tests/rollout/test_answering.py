import shutil
from importlib.resources import files

import numpy as np
import pytest
import tiny

import ringwood
from ringwood.config.tasks import RolloutConfig
from ringwood.data.messages import say
from ringwood.data.rendering import Renderer
from ringwood.data.templates import set_template
from ringwood.inference.serving.openai import ChatBody, TextBody
from ringwood.rollout import sampler
from ringwood.rollout.answering import Answering, Speech
from ringwood.rollout.markup import Unmarking, markup_of


@pytest.fixture
def script(monkeypatch):
    """After `script(text)`, a model writes that text and its end token."""
    tokens = []

    def extend(requests, *_):
        for request in requests:
            answer = request.answer
            answer.tokens.append(tokens[len(answer.tokens)])
            answer.log_probs.append(0.0)
            answer.entropies.append(0.0)
            answer.finished = request.is_finished(answer.tokens)

    monkeypatch.setattr(sampler, "_extend", extend)
    return lambda text: tokens.extend(tiny.tokenizer("chatml").encode(f"{text}<|im_end|>"))


@pytest.fixture
def scripted(script):
    """`<pad>` is a special token."""
    script("<pad>the<pad> cat")


@pytest.mark.parametrize(
    ("defaults", "stop", "expected"),
    [(2, [], "<pad>the<pad> cat"), (2, [" ca"], "<pad>the<pad> ca"), (1, [], "the cat"), (1, [" ca"], "the")],
)
def test_a_function_sees_added_tokens_and_the_stop_text(config, scripted, defaults, stop, expected):
    seen = set()
    rewards = [{"function": lambda completions: seen.update(completions) or [1] * len(completions)}]
    rollout = {"stop": stop, "max_new_tokens": 9}
    episodes = tiny.rollout(config, rewards=rewards, rollout=rollout, defaults=defaults)[1]
    assert seen == {sample["answer"] for sample in episodes.samples} == {expected}


def test_predict_and_chat_show_added_tokens_and_no_stop_text(zoo, scripted, command):
    assert ringwood.load(zoo(), ["rollout.stop=cat"]).predict(["a"])[0]["prediction"] == "<pad>the<pad> "
    assert command("chat", zoo(), stdin="a\n")[1] == "<pad>the<pad> cat\n"


@pytest.mark.parametrize("kind", ["chatml", "llama"])
def test_streaming_gives_the_whole_text_and_decodes_only_what_is_new(kind, monkeypatch):
    words, sizes = tiny.tokenizer(kind), []
    set_template(words, "plain")
    answering = Answering(Renderer(words), set(), RolloutConfig(max_new_tokens=10**4, stop=["cat!"]), 2)
    text = (" the cat sat." if kind == "llama" else " the 猫 cat é.") * 50
    tokens, decode = words.encode(text + " cat!", add_special_tokens=False), words.decode
    monkeypatch.setattr(
        words, "decode", lambda ids, **options: sizes.append(len(ids)) or decode(ids, **options)
    )
    speech, pieces = Speech(answering, answering.request([5], np.random.default_rng(0))), []
    for token in tokens:
        speech.request.answer.tokens.append(token)
        speech.request.answer.finished = speech.request.is_finished(speech.request.answer.tokens)
        pieces.append(speech.more())
    assert "".join(pieces) == text + " "
    assert max(sizes) < 12


FINAL, ANALYSIS = "<|channel|>final<|message|>", "<|channel|>analysis<|message|>"
THOUGHT = f"{ANALYSIS}a dog<|end|><|start|>assistant"
WRAPPED = "{% for m in messages %}{{ '<a>%s</a><|im_end|>' % m.content }}{% endfor %}"


def trl_template(name):
    return files("trl").joinpath(f"chat_templates/{name}.jinja").read_text()


@pytest.mark.parametrize(
    ("template", "text", "expected"),
    [
        ("gptoss", f"{FINAL}<final>oak</final>", "<final>oak</final>"),
        ("gptoss", f"{THOUGHT}{FINAL}a cat", "<think>a dog</think>a cat"),
        ("gptoss", f"{THOUGHT} to=functions.f", "<think>a dog</think> to=functions.f"),
        ("gptoss", f"{ANALYSIS}a dog <", "<think>a dog <"),
        ("gptoss", "<b>a cat", "<b>a cat"),
        ("qwen3", "<think>\n\n</think>\n\na cat", "<think>\n\n</think>\n\na cat"),
        ("qwen3_5_think", "a dog\n</think>\n\na cat", "a dog\n</think>\n\na cat"),
        (WRAPPED, "<a>a </a> cat</a>", "a </a> cat"),
    ],
)
def test_the_templates_markup_comes_off_however_the_text_is_cut(template, text, expected):
    words = tiny.tokenizer("chatml")
    words.chat_template = template if template == WRAPPED else trl_template(template)
    markup = markup_of(Renderer(words).template)
    for size in range(1, len(text) + 1):
        unmarking = Unmarking(markup)
        pieces = [
            unmarking.more(text[start : start + size], is_last=start + size >= len(text))
            for start in range(0, len(text), size)
        ]
        assert "".join(pieces) == expected


@pytest.fixture
def model_with(zoo, tmp_path, script):
    """`model_with(template, text)` has that template of TRL's, and always writes that text."""

    def make(template, text):
        folder = shutil.copytree(zoo(max_position_embeddings=1024), tmp_path / "model")
        (folder / "chat_template.jinja").write_text(trl_template(template))
        script(text)
        return folder

    return make


def test_only_reward_functions_and_text_completions_see_the_markup(model_with, zoo, command, monkeypatch):
    model, said = model_with("gptoss", text := f"{THOUGHT}{FINAL}a cat"), "<think>a dog</think>a cat"
    generator = ringwood.load(model)
    assert generator.predict(["a"])[0]["prediction"] == said
    assert command("chat", model, stdin="a\nb\n")[1] == f"{said}\n" * 2
    for body, expected in [(ChatBody(messages=[say("user", "a")]), said), (TextBody(prompt="a"), text)]:
        speech = body.speech(generator)
        sampler.sample(generator.runner, generator.network, [speech.request])
        assert speech.more() == expected

    judge = zoo(labels=1)
    score = ringwood.load(judge).predict([{"prompt": "a", "completion": said}])[0]["prediction"]
    monkeypatch.setattr(tiny, "size", lambda completions: list(map(len, completions)), raising=False)
    figures = ringwood.evaluate(
        model, [{"prompt": "a"}], [f"rewards=[{{function: 'tiny:size'}}, {{model: {judge}, name: judge}}]"]
    )
    assert (figures["reward/size"], figures["reward/judge"]) == (len(text), pytest.approx(score))


CALL = {"tool_calls": [{"name": "f", "arguments": {"a": "cat"}}]}


@pytest.mark.parametrize(
    ("template", "text", "answer"),
    [
        ("qwen3", "<think>\na dog\n</think>\n\na cat", {"content": "a cat", "reasoning_content": "a bird"}),
        ("qwen3", "a cat", {"content": "<think>a bird</think>a cat"}),
        ("gptoss", f"{THOUGHT}{FINAL}a cat", {"content": "a cat"}),
        ("qwen3", '<tool_call>\n{"name": "f", "arguments": {"a": "cat"}}\n</tool_call>', CALL),
        ("smollm2", '{"name": "f", "arguments": {"a": "cat"}}', CALL),
    ],
)
def test_eval_compares_final_answers_as_the_template_writes_them(model_with, template, text, answer):
    records = [{"messages": [say("user", "a"), {"role": "assistant"} | answer]}]
    assert ringwood.evaluate(model_with(template, text), records)["chrf"] == 100


def test_an_answer_that_is_marked_bad_is_no_reference(model_with):
    records = [
        {"prompt": "a", "completion": "the dog", "label": False},
        {"messages": [say("user", "a"), say("assistant", "the dog") | {"weight": 0}]},
        {"prompt": "a", "completion": "a cat", "label": True},
    ]
    figures = ringwood.evaluate(model_with("smollm2", "a cat"), records)
    assert (figures["chrf"], figures["count"], figures["references"], "loss" in figures) == (100, 3, 1, True)
