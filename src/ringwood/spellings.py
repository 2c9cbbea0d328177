"""One label, as different programs write it."""

import re


def spellings(name: str) -> tuple[str, ...]:
    """The ways in which pandas, JSON and spreadsheets write one value. The plainest is first."""
    if name.lower() in ("true", "false"):
        return name.lower(), name.title(), name.upper()
    if number := re.fullmatch(r"(-?\d+)(\.0)?", name):
        return number[1], f"{number[1]}.0"
    return (name,)
