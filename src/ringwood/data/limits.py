"""Limits on input. They are far above real use, and make a damaged or hostile file fail at once."""

from typing import Any

from ringwood.data.messages import BadRecord

RECORD_CHARACTERS = 2**27
"""In one line. A JSON array is often a single line, and may be as large as a whole JSON file."""
JSON_FILE_CHARACTERS = 2**31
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


def expands_too_far(size: int, packed_size: int) -> bool:
    return size > max(EXPANSION_FROM, EXPANSION * packed_size)
