"""`ringwood chat`: a conversation in the terminal."""

import sys
from contextlib import suppress
from importlib import import_module

from ringwood.console import say
from ringwood.data.messages import BadRecord, Message
from ringwood.data.messages import say as turn
from ringwood.data.shapes import Chat, with_settings
from ringwood.inference.generator import Generator


def chat(model: Generator) -> None:
    is_terminal = sys.stdin.isatty()
    if is_terminal:
        with suppress(ImportError):
            import_module("readline")  # Importing it gives `input` line editing and history.
        say("/new starts again. Ctrl-C stops an answer, and Ctrl-D leaves.")
    history: list[Message] = []
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            words = input("> " if is_terminal else "").strip()
            if words == "/new":
                history = []
            elif words:
                try:
                    asked = _fitted(model, [*history, turn("user", words)])
                    history = [*asked, turn("assistant", _answer(model, _chat(model, asked)))]
                except BadRecord as error:
                    say(f"Cannot answer: {error}.")


def _chat(model: Generator, turns: list[Message]) -> Chat:
    return with_settings(Chat(turns), model.config.data)


def _fitted(model: Generator, turns: list[Message]) -> list[Message]:
    room = model.limit - min(model.config.rollout.longest_answer, model.limit // 2)
    kept = turns
    while len(kept) > 1 and len(model.tokens(_chat(model, kept))) > room:
        kept = kept[2:]
    if len(kept) < len(turns):
        say("(The oldest turns no longer fit, and are forgotten.)")
    return kept


def _answer(model: Generator, asked: Chat) -> str:
    text = ""
    with suppress(KeyboardInterrupt):
        for piece in model.reply(asked):
            # A model's control characters must not drive the terminal.
            print(
                "".join(c for c in piece if (c >= " " and not "\x7f" <= c <= "\x9f") or c in "\n\t"),
                end="",
                flush=True,
            )
            text += piece
    print()
    return text
