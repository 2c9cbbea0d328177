"""Where a text gives its final answer: after any reasoning, and behind a mark such as `\\boxed`."""

import re

OPENS_REASONING = (
    r"<(?:seed:)?(?:think|thinking|reasoning)>|\[THINK\]|<\|channel\|>analysis|<\|channel>thought"
)
CLOSES_REASONING = (
    r"</(?:seed:)?(?:think|thinking|reasoning)>|\[/THINK\]|<\|channel\|>final<\|message\|>|<channel\|>"
)
BOX = re.compile(r"\\(?:boxed|fbox)(?: ?\{| ([^\s${}]+))")
BETWEEN_BOXES = re.compile(r"(?:[\s$,]|\\[][()]|and|or)*")
# `#### 1. Add them` and `#### Solution` are Markdown headings, unless they end the text.
HASHES = re.compile(r"(?<!#)####[ \t]*(?=[-$(\\]|\d(?!\d*[.)] +\w)|[^\s#].*\s*\Z)(.+)")
STATED = re.compile(r"(?i:answer(?: is:?|\**:))(?:\*\*\s)?\s*(.+?)(?:\.\s|$)", re.MULTILINE)


def opened_reasoning(cue: str) -> str:
    """The mark with which a prompt ends, if it opens the answer's reasoning."""
    found = re.search(rf"(?:{OPENS_REASONING})\s*$", cue)
    return found[0] if found else ""


def conclusion(text: str) -> str:
    """What follows the reasoning, within any `<answer>` tags. Unfinished reasoning concludes nothing."""
    text = re.split(OPENS_REASONING, re.split(CLOSES_REASONING, text)[-1])[0]
    _, tag, inside = text.rpartition("<answer>")
    text = f"Answer: {' '.join(inside.partition('</answer>')[0].split())}" if tag else text
    return re.sub(r"</?[a-z_]{2,}>|<\|\w+\|>", " ", text)


def boxed(text: str) -> str | None:
    """What the last box holds. Boxes side by side are a list, so that a hedge is no right answer."""
    contents: list[str] = []
    end = 0
    while box := BOX.search(text, end):
        if not BETWEEN_BOXES.fullmatch(text, end, box.start()):
            contents = []
        close = box.end() if box[1] else closing_brace(text, box.end())
        if close is None:
            return ""
        contents.append(box[1] or text[box.end() : close])
        end = close if box[1] else close + 1
    return ", ".join(dict.fromkeys(contents)) if contents else None


def stated(text: str) -> str | None:
    """What follows the last `####`, or else the last "answer is"."""
    found = HASHES.findall(text) or STATED.findall(text)
    return found[-1] if found else None


def closing_brace(text: str, start: int) -> int | None:
    """Of the group that is open at `start`."""
    depth = 1
    for mark in re.compile(r"\\.|[{}]").finditer(text, start):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if not depth:
            return mark.start()
    return None
