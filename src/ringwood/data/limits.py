"""Limits on input. They are far above real use, and make a damaged or hostile file fail at once."""

from pathlib import Path
from typing import Any

from ringwood.data.messages import BadRecord
from ringwood.errors import InputError

# In characters. One JSON array is read whole, and is often a single line.
LINE, JSON_FILE = 2**27, 2**31
NESTING = 64
# Real text shrinks about five times, and a very repetitive table a few hundred times.
EXPANSION, EXPANSION_FROM = 500, 2**27


def require_shallow(value: Any) -> None:
    level = [value]
    for _ in range(NESTING):
        level = [
            item
            for each in level
            if isinstance(each, dict | list)
            for item in (each.values() if isinstance(each, dict) else each)
            if isinstance(item, dict | list)
        ]
        if not level:
            return
    raise BadRecord(f"it is nested more than {NESTING} deep")


def most_unpacked(path: Path) -> int:
    return max(EXPANSION_FROM, EXPANSION * path.stat().st_size)


def require_honest_size(path: Path, unpacked: int) -> None:
    if unpacked > most_unpacked(path):
        raise InputError(
            f"{path} unpacks to over {EXPANSION} times its size. If it is sound, save it uncompressed."
        )
