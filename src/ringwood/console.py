"""Notices and progress go to stderr, so that stdout holds only results."""

from rich.console import Console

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
