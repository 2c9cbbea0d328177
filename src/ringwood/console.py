"""Notices and progress go to stderr, so that stdout holds only results."""

import time

from rich.console import Console

SECONDS_BETWEEN_LINES = 15

# Users' text is printed as it is: nothing in it is read as markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    console.print(message, soft_wrap=True)


def show_error(error: Exception) -> None:
    console.quiet = False
    say(f"error: {error}")


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def printable(text: str, limit: int) -> str:
    """A user's text on one line, with its control characters spelt out and its middle cut if it is long."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


class Heartbeat:
    """A line now and then, from work that may be long."""

    def __init__(self, last: float | None = None) -> None:
        self.last = time.monotonic() if last is None else last

    def say(self, message: str) -> None:
        if time.monotonic() - self.last > SECONDS_BETWEEN_LINES:
            say(message)
            self.last = time.monotonic()
