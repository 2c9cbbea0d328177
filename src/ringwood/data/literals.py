"""A list or an object in a table's cell: as JSON, or as Python or NumPy would print it."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[-+]?[\d.][\d.eE+-]*+|True|False"""
NUMPY_LIST = re.compile(rf"\[\s*+(?:(?:{ITEM})\s*+)*+\]")
NUMPY_SCALAR = re.compile(rf"np\.\w+\(({ITEM})\)")


def literal(text: str) -> Any:
    """None if it is none of those."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    text = NUMPY_SCALAR.sub(r"\1", text.strip())
    # NumPy prints no commas. Python would join its strings into one, and refuse its objects.
    if NUMPY_LIST.fullmatch(text):
        text = f"[{','.join(re.findall(ITEM, text))}]"
    text = re.sub(r"\}\n +\{", "}, {", text)
    with (
        suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError),
        warnings.catch_warnings(action="ignore"),  # Of backslashes in what turns out to be plain text.
    ):
        return ast.literal_eval(text)
    return None
