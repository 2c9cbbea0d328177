"""What is kept out of the settings that a run writes down: records passed in Python, and secrets."""

import re
from typing import Any

from ringwood.config.block import Block
from ringwood.errors import InputError

MARK = "<withheld: {}>"
SECRET = re.compile(
    r"token|(.*_)?((auth|access|api|hf|hub|bearer)_?token|(api|access)_?key|secret(_key)?|password)", re.I
)


def is_withheld(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(MARK.format(".*"), value) is not None


def is_records(source: Any) -> bool:
    return isinstance(source, list) and not isinstance(source[0], str)


def without_secrets(values: Any) -> Any:
    if not isinstance(values, dict):
        return values
    return {
        key: MARK.format("a secret")
        if isinstance(value, str) and SECRET.fullmatch(str(key))
        else without_secrets(value)
        for key, value in values.items()
    }


def without_records(data: dict[str, Any]) -> dict[str, Any]:
    """For the values of a `data` block."""
    return data | {
        part: MARK.format(f"{len(items):,} records passed in Python")
        for part in ("train", "eval", "test")
        if is_records(items := data[part])
    }


def require_nothing_withheld(values: Any, where: str, key: str = "") -> None:
    if isinstance(values, Block | dict):
        for name, value in dict(values).items():
            require_nothing_withheld(value, where, f"{key}.{name}" if key else name)
    elif is_withheld(value := values[0] if isinstance(values, list) and values else values):
        raise InputError(
            f"{where}: `{key}` is {value}, which a run's folder does not store. To resume, repeat the call "
            f"that began the run. Or pass {key}=... and another `output`."
        )
