"""Where a text gives its final answer: after any reasoning, and behind a mark such as `\\boxed`."""

import re

from ringwood.rollout.maths.notation import Final

OPENS_REASONING = (
    r"<(?:seed:)?(?i:think|thinking|reasoning)>|\[THINK\]|<\|channel\|>analysis|<\|channel>thought"
)
CLOSES_REASONING = (
    r"</(?:seed:)?(?i:think|thinking|reasoning)>|\[/THINK\]|<\|channel\|>final<\|message\|>|<channel\|>"
)
BOX = re.compile(r"\\(?:boxed|fbox)(?: ?\{| ([^\s${}]+))")
BETWEEN_BOXES = re.compile(r"(?:[\s$,]|\\[][()]|and|or)*")
# `#### 1. Add them` and `#### Solution` are Markdown headings, unless they end the text.
HASHES = re.compile(r"(?<!#)####[ \t]*(?=[-$(\\]|\d(?!\d*[.)] +\w)|[^\s#].*\s*\Z)(.+)")
SAYS = r"(?:answer|\b(?:correct|right|best) (?:option|choice))(?: is\b(?! correct):?|:)|答案[是为為:\uff1a]+"
REASON = r",? (?:because|since)\b|, (?:as|which)\b"
ENDS = rf"\.\s|。|(?:{REASON}).*?(?=\.\s|answer|$)|$"
STATED = re.compile(rf"(?im)(?:{SAYS})\**\s*(?:(?:option|choice) )?(.+?)(?:{ENDS})")
EXCLAIMED = re.compile(r"(?m)( is \$?[\d,.]+)!$")  # No factorial.
MORE_NUMBERS = re.compile(r"(?i)(?:(?!explanation|check|verif)\D)*+\d")
DISPLAY = re.compile(r"\$\$.*?\$\$|(?<!\\)\\\[.*?\\\]", re.DOTALL)
BOLD = re.compile(r"(?<![\w)}])\*\*(\S.*?)\*\*", re.ASCII)  # Not the powers of `x**2 + y**2`.


def opened_reasoning(cue: str) -> str:
    """The mark with which a prompt ends, if it opens the answer's reasoning."""
    found = re.search(rf"(?:{OPENS_REASONING})\s*$", cue)
    return found[0] if found else ""


def conclusion(text: str) -> str:
    """What follows the reasoning, within any `<answer>` tags. Unfinished reasoning concludes nothing."""
    text = re.split(OPENS_REASONING, re.split(CLOSES_REASONING, text)[-1])[0]
    *before, inside = re.split("(?i)<answer>", text)
    text = f"Answer: {_one_line(re.split('(?i)</answer>', inside)[0])}" if before else text
    text = re.sub(r"</?[a-zA-Z_]{2,}>|<\|\w+\|>", " ", text)
    text = DISPLAY.sub(lambda found: _one_line(found[0]), BOLD.sub(r"\1", text))
    return STATED.sub(_unless_working, EXCLAIMED.sub(r"\1", text))


def _unless_working(statement: re.Match[str]) -> str:
    """A bare `Answer:` may head a whole solution, whose first step is no final answer. Then it is dropped."""
    text, (start, end) = statement.string, statement.span()
    is_bare = statement[0].lower().startswith("answer:") and not text[:start].lower().endswith("final ")
    goes_on = _is_working(statement[1]) and MORE_NUMBERS.match(text, end)
    return text[statement.start(1) : end] if is_bare and goes_on else statement[0]


def _is_working(text: str) -> bool:
    """A sum, or a sentence about a number, rather than a value."""
    step = Final.of(re.sub(r" \(.*\)$", "", text))
    return not step.choice and bool(re.search(r"\d" if step.is_prose else r"\d\)? ?=", step.plain))


def _one_line(text: str) -> str:
    return " ".join(text.split())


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
    """What follows the last `####`, or else the last "answer is", without the reason given for it."""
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
