"""Text files -> numbered lines, and the values in them."""

import json
import re
from collections.abc import Iterator
from compression import gzip, zlib, zstd
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, TextIO

from ringwood.data import limits
from ringwood.data.messages import BadRecord
from ringwood.errors import InputError, first_line

type Lines = Iterator[tuple[int, str]]
type Values = Iterator[tuple[int, Any]]
"""A value that cannot be read is a BadRecord, so that the rest of the file can still be looked at."""

# A run of lines is given out in pieces of about this many characters, so that its size does not matter.
PIECE = 2**16
BETWEEN_VALUES = re.compile(r"[\s,]*")
COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".zst": zstd.open}
UNREADABLE = (OSError, EOFError, zlib.error, zstd.ZstdError)


def open_text(path: Path, encoding: str) -> TextIO:
    return COMPRESSED.get(path.suffix.lower(), open)(path, "rt", encoding=encoding)


def read(path: Path, encoding: str, setting: str, *, is_json: bool = False) -> Lines:
    """`setting` is the name of the encoding's key."""
    number = size = 0
    longest = limits.JSON_FILE if is_json else limits.LINE
    try:
        most = min(limits.most_unpacked(path), longest) if is_json else limits.most_unpacked(path)
        with open_text(path, encoding) as file:
            for number, line in enumerate(iter(partial(file.readline, min(longest, most) + 1), ""), 1):
                size += len(line)
                if size > most or len(line) > longest:
                    limits.require_honest_size(path, size)
                    what = "the file has over" if is_json else "it has over"
                    raise InputError(
                        f"{path}, line {number}: {what} {longest:,} characters. Use JSON Lines, with "
                        "shorter records."
                    )
                if number == 1 and "\0" in line:
                    # As in UTF-16 with no byte-order mark, which happens to be valid UTF-8.
                    raise UnicodeError
                yield number, line.removeprefix("\ufeff")
    except UnicodeError as error:
        number += error.object[: error.start].count(b"\n") + 1 if isinstance(error, UnicodeDecodeError) else 0
        raise InputError(
            f"{path}, line {max(number, 1)}: not {encoding} text. Save the file as UTF-8, or set "
            f"`{setting}`, such as cp1252 or utf-16."
        ) from None
    except UNREADABLE as error:
        raise InputError(f"{path}: cannot be read past line {number}: {first_line(error)}.") from None


def texts(lines: Lines, *, with_blank: bool = False) -> Lines:
    return ((number, line.removesuffix("\n")) for number, line in lines if with_blank or line.strip())


def exchanges(lines: Lines, separator: str, *, asking: bool = False) -> Values:
    """Coati's format: on each line, the prompt runs to the end of the first separator.

    If the lines are for `asking` a model, one without it is a prompt that lacks only the separator.
    """
    for number, line in texts(lines, with_blank=asking):
        prompt, found, answer = line.partition(separator)
        if found or asking:
            yield number, {"prompt": prompt + separator} | ({"completion": answer} if found else {})
        else:
            yield (
                number,
                BadRecord(f"the line has no `{separator}`, which `data.separator` puts before the answer"),
            )


def paragraphs(lines: Lines) -> Iterator[tuple[int, str, bool]]:
    """Runs of lines: where each starts, a piece of it, and whether that piece continues the one before."""
    for is_blank, run in groupby(lines, key=lambda line: not line[1].strip()):
        if not is_blank:
            first, line = next(run)
            piece, size, continues = [line], len(line), False
            for _, line in run:
                if size > PIECE:
                    yield first, "".join(piece), continues
                    piece, size, continues = [], 0, True
                piece.append(line)
                size += len(line)
            yield first, "".join(piece).removesuffix("\n"), continues


def json_lines(lines: Lines) -> Values:
    for number, line in texts(lines):
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            advice = "JSON Lines has one whole record a line; for one JSON array, end the name in .json"
            yield number, BadRecord(f"{_not_json(error)}. {advice}")


def json_values(lines: Lines, path: Path) -> Values:
    """One array of records, or records one after another, as in JSON Lines under another name."""
    text = "".join(line for _, line in lines).rstrip()
    decode = json.JSONDecoder().raw_decode
    line, counted, position, stop = 1, 0, len(text) - len(text.lstrip()), len(text)
    try:
        if text.startswith("[", position) and decode(text, position)[1] == stop:
            position, stop = position + 1, stop - 1
        while (gap := BETWEEN_VALUES.match(text, position)) and gap.end() < stop:
            line, counted = line + text.count("\n", counted, gap.end()), gap.end()
            value, position = decode(text, gap.end())
            yield line, value
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, line {getattr(error, 'lineno', line)}: {_not_json(error)}.") from None


def _not_json(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"it is nested more than {limits.NESTING} deep"
    reason = f"{error.msg} (column {error.colno})" if isinstance(error, json.JSONDecodeError) else error
    return f"not valid JSON: {reason}"
