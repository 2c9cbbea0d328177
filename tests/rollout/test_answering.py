import numpy as np
import pytest
import tiny

import ringwood
from ringwood.config.tasks import RolloutConfig
from ringwood.data.rendering import Renderer
from ringwood.data.templates import set_template
from ringwood.rollout import sampler
from ringwood.rollout.answering import Answering, Speech


@pytest.fixture
def scripted(monkeypatch):
    """The model writes `<pad>the<pad> cat` and its end token. `<pad>` is a special token."""
    script = tiny.tokenizer("chatml").encode("<pad>the<pad> cat<|im_end|>")

    def extend(requests, *_):
        for request in requests:
            answer = request.answer
            answer.tokens.append(script[len(answer.tokens)])
            answer.log_probs.append(0.0)
            answer.entropies.append(0.0)
            answer.finished = request.is_finished(answer.tokens)

    monkeypatch.setattr(sampler, "_extend", extend)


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
