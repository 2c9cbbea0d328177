"""Other ways to write a chat, for the templates that would refuse or leave out a part of it."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce
from itertools import count, groupby

from ringwood.data.contents import function_of
from ringwood.data.messages import Message, say
from ringwood.data.shapes import Chat

type Rewrite = Callable[[Chat], Chat]
type Style = tuple[Rewrite, ...]


def calls_as_text(chat: Chat) -> Chat:
    def rewritten(turn: Message) -> Message:
        if "tool_calls" not in turn:
            return turn
        calls = (json.dumps(call["function"], ensure_ascii=False) for call in turn["tool_calls"])
        return _without(turn, "tool_calls") | {"content": "\n".join(filter(None, [turn["content"], *calls]))}

    return _each(chat, rewritten)


def arguments_as_text(chat: Chat) -> Chat:
    def spelt(call: Message) -> Message:
        if isinstance(arguments := call["function"]["arguments"], str):
            return call
        return call | {
            "function": call["function"] | {"arguments": json.dumps(arguments, ensure_ascii=False)}
        }

    return _each(
        chat, lambda m: m | {"tool_calls": [*map(spelt, m["tool_calls"])]} if "tool_calls" in m else m
    )


def text_as_reasoning(chat: Chat) -> Chat:
    """gpt-oss takes either beside a call, and shows them alike."""

    def rewritten(turn: Message) -> Message:
        if not (turn["content"] and {"tool_calls", "reasoning_content"} <= turn.keys()):
            return turn
        return turn | {
            "content": "",
            "reasoning_content": f"{turn['reasoning_content']}\n\n{turn['content']}",
        }

    return _each(chat, rewritten)


def numbered_calls(chat: Chat) -> Chat:
    """Mistral's templates want ids of nine characters, and others find a result's call by its id."""
    numbers, turns = (f"{number:09}" for number in count(1)), []
    for turn, *results in _rounds(chat.messages):
        if "tool_calls" in turn:
            calls = [call | {"id": next(numbers)} for call in turn["tool_calls"]]
            turn = turn | {"tool_calls": calls}
            results = [
                r | {"tool_call_id": calls[min(n, len(calls) - 1)]["id"]} for n, r in enumerate(results)
            ]
        turns += [turn, *results]
    return replace(chat, messages=turns)


def one_call_a_turn(chat: Chat) -> Chat:
    turns = []
    for turn, *results in _rounds(chat.messages):
        calls, wordless = turn.get("tool_calls", []), _without(turn, "reasoning_content") | {"content": ""}
        if len(calls) < 2:
            turns += [turn, *results]
            continue
        is_paired = len(results) == len(calls)
        for place, call in enumerate(calls):
            turns.append((wordless if place else turn) | {"tool_calls": [call]})
            turns += [results[place]] if is_paired else []
        turns += [] if is_paired else results
    return replace(chat, messages=turns)


def results_as_user(chat: Chat) -> Chat:
    def rewritten(turn: Message) -> Message:
        is_result = turn["role"] == "tool"
        return say("user", f"<tool_response>\n{turn['content']}\n</tool_response>") if is_result else turn

    return joined_users(_each(chat, rewritten))


def wrapped_schemas(chat: Chat) -> Chat:
    """As OpenAI writes them today, with the keys that templates take for granted."""
    functions = (
        function
        | {key: empty for key, empty in [("description", ""), ("parameters", {})] if key not in function}
        for function in map(function_of, chat.tools or ())
    )
    return replace(chat, tools=[{"type": "function", "function": each} for each in functions] or None)


def schemas_as_text(chat: Chat) -> Chat:
    if not chat.tools:
        return chat
    first, *others = chat.messages
    text = f"Tools:\n{json.dumps(chat.tools, ensure_ascii=False)}"
    if first["role"] == "system":
        return replace(chat, messages=[say("system", f"{first['content']}\n\n{text}"), *others], tools=None)
    return replace(chat, messages=[say("system", text), first, *others], tools=None)


def later_system_as_user(chat: Chat) -> Chat:
    first, *others = chat.messages
    return joined_users(replace(chat, messages=[first, *map(_as_user, others)]))


def system_as_user(chat: Chat) -> Chat:
    return joined_users(_each(chat, _as_user))


def joined_users(chat: Chat) -> Chat:
    turns: list[Message] = []
    for role, group in groupby(chat.messages, key=lambda turn: turn["role"]):
        run = list(group)
        turns += (
            [run[0] | {"content": "\n\n".join(turn["content"] for turn in run)}] if role == "user" else run
        )
    return replace(chat, messages=turns)


# For each part of a chat, the ways to write it: from the template's own to the one that any template takes.
# Rewrites are applied in this order.
CHOICES: tuple[tuple[Style, ...], ...] = (
    (
        (),
        (arguments_as_text,),
        (results_as_user,),
        (arguments_as_text, results_as_user),
        (calls_as_text,),
        (calls_as_text, results_as_user),
    ),
    ((), (one_call_a_turn,)),
    ((), (text_as_reasoning,)),
    ((), (numbered_calls,)),
    ((), (wrapped_schemas,), (schemas_as_text,)),
    ((), (joined_users,), (later_system_as_user,), (system_as_user,)),
)
# What the check says of each. The others change nothing that a user would see.
REPORTS: dict[Rewrite, str] = {
    calls_as_text: "tool calls, so they are written into the answer as JSON",
    results_as_user: "tool results, so they are written into the user's turn",
    one_call_a_turn: "several calls at once, so each has a turn of its own",
    text_as_reasoning: "both reasoning and text beside a call, so the text joins the reasoning",
    schemas_as_text: "tool schemas, so they are written into the system message as JSON",
    later_system_as_user: "a later system message, so it is written into the user's turn",
    system_as_user: "a system message, so it is written into the user's turn",
    joined_users: "two turns of the user's in a row, so they are joined",
}


def least_rewriting(works: Callable[[Style], bool]) -> Style:
    """From the plainest style, take back each rewrite that is not needed. It stays if nothing works."""
    if works(()):
        return ()
    chosen = [options[-1] for options in CHOICES]
    for part, options in enumerate(CHOICES):
        trials = (
            option for option in options if works(sum([*chosen[:part], option, *chosen[part + 1 :]], ()))
        )
        chosen[part] = next(trials, chosen[part])
    return sum(chosen, ())


def rewritten(chat: Chat, style: Style) -> Chat:
    return reduce(lambda chat, rewrite: rewrite(chat), style, chat)


def with_results_in_order(chat: Chat) -> Chat:
    """Results follow their calls' order and have their tools' names, since most templates show no ids."""
    if not any("tool_calls" in turn for turn in chat.messages):
        return chat
    turns = []
    for turn, *results in _rounds(chat.messages):
        calls = turn.get("tool_calls", [])
        places = {call["id"]: place for place, call in enumerate(calls) if "id" in call}
        if len(results) == len(calls):
            results.sort(key=lambda result: places.get(str(result.get("tool_call_id")), 0))
            results = [r | {"name": c["function"]["name"]} for r, c in zip(results, calls, strict=True)]
        turns += [turn, *results]
    return replace(chat, messages=turns)


def _rounds(messages: Iterable[Message]) -> list[list[Message]]:
    """Each message, with the tool results that follow it."""
    rounds: list[list[Message]] = []
    for message in messages:
        if message["role"] == "tool" and rounds:
            rounds[-1].append(message)
        else:
            rounds.append([message])
    return rounds


def _each(chat: Chat, change: Callable[[Message], Message]) -> Chat:
    return replace(chat, messages=list(map(change, chat.messages)))


def _as_user(turn: Message) -> Message:
    return turn | {"role": "user"} if turn["role"] == "system" else turn


def _without(turn: Message, key: str) -> Message:
    return {name: value for name, value in turn.items() if name != key}
