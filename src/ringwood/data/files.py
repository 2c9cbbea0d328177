"""Files -> records, each with the place that an error message should name."""

import glob
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from ringwood.config.data import SYNTHETIC, DataConfig
from ringwood.data import cache, tables
from ringwood.data.messages import BadRecord
from ringwood.errors import InputError, first_line
from ringwood.hashing import digest

FORMAT_OF = {
    ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet",
    ".txt": "text", ".raw": "text", ".tokens": "text", ".md": "text",
    ".conll": "text", ".iob": "text", ".bio": "text", ".csv": "csv", ".tsv": "tsv", ".tab": "tsv",
    ".xlsx": "xlsx",
}  # fmt: skip
PARALLEL = {"tokens": "seq.in", "tags": "seq.out", "label": "label"}
MEGATRON = (".idx", ".bin")
# A run of lines is given out in pieces of about this many characters, so that its size does not matter.
PIECE = 2**16
BETWEEN_VALUES = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Record:
    place: str
    value: Any
    continues: bool = False
    """It is the next piece of the same run of lines."""


@contextmanager
def placed(record: Record) -> Iterator[None]:
    """Say where a bad record is."""
    try:
        yield
    except BadRecord as error:
        raise InputError(f"{record.place}: {error}.") from None


@dataclass(frozen=True)
class Source:
    """The files or the records under one config key, such as `data.train`."""

    key: str
    items: list[Any]
    settings: DataConfig
    keeps_blank_lines: bool = False
    """In plain text, so that each line of input has its line of output."""

    @property
    def in_memory(self) -> bool:
        return not isinstance(self.items[0], str)

    @property
    def is_synthetic(self) -> bool:
        return self.items == [SYNTHETIC]

    @property
    def has_megatron_files(self) -> bool:
        return not self.in_memory and any(path.suffix in MEGATRON for path in self.files())

    def files(self) -> list[Path]:
        """Both files of a Megatron pair, whichever way the pair is named."""
        found = [path for pattern in self.items for path in self._expand(pattern)]
        pairs = dict.fromkeys(
            path.with_suffix(end) for path in found if path.suffix in MEGATRON for end in MEGATRON
        )
        if missing := [path for path in pairs if not path.exists()]:
            raise InputError(
                f"`{self.key}`: Megatron data are a .bin and an .idx, and {missing[0]} is missing."
            )
        return [path for path in found if path not in pairs] + list(pairs)

    def digest(self) -> str:
        if self.in_memory or self.is_synthetic:
            return digest(self.items)
        try:
            return digest([cache.content(path, self.settings) for path in self.files()])
        except OSError as error:
            raise InputError(f"`{self.key}`: cannot read {error.filename}: {error.strerror}.") from None

    def identity(self) -> list[Any]:
        """The content, and the names by which messages refer to it."""
        return [self.digest(), self.key if self.in_memory else self.files()]

    def records(self, *, paragraphs: bool = False) -> Iterator[Record]:
        """Plain text gives a string for each line or, with `paragraphs`, for each run of lines."""
        if self.in_memory:
            yield from (Record(f"{self.key}, record {n}", value) for n, value in enumerate(self.items, 1))
            return
        for path in self.files():
            if path.name == PARALLEL["tokens"]:
                yield from self._parallel(path.parent)
            elif path.name not in PARALLEL.values() or not path.with_name(PARALLEL["tokens"]).exists():
                yield from self._read(path, paragraphs)

    def _read(self, path: Path, paragraphs: bool) -> Iterator[Record]:
        values: Iterator[tuple[int, Any]]
        match kind := self._format(path):
            case "parquet":
                return _parquet(path)
            case "text" if paragraphs:
                return _paragraphs(path, self._lines(path))
            case "text" if self.keeps_blank_lines:
                values = ((number, line.removesuffix("\n")) for number, line in self._lines(path))
            case "xlsx":
                values = tables.records(path, tables.sheet(path, self.settings), self.settings)
            case "csv" | "tsv":
                rows = tables.delimited(
                    path, lambda: (line for _, line in self._lines(path)), self.settings, tabs=kind == "tsv"
                )
                values = tables.records(path, rows, self.settings)
            case _:
                values = {"json": _json, "jsonl": _json_lines, "text": _text_lines}[kind](
                    path, self._lines(path)
                )
        return (Record(f"{path}, {'row' if kind == 'xlsx' else 'line'} {n}", value) for n, value in values)

    def _parallel(self, folder: Path) -> Iterator[Record]:
        """A file for each field, with a line for each record."""
        paths = {role: folder / name for role, name in PARALLEL.items() if (folder / name).exists()}
        for number, lines in enumerate(zip_longest(*map(self._lines, paths.values())), 1):
            texts = [line[1].strip() if line else None for line in lines]
            if any(texts) and None in texts:
                raise InputError(
                    f"{folder}: {', '.join(p.name for p in paths.values())} differ in length, at line "
                    f"{number}."
                )
            if any(texts):
                yield Record(f"{paths['tokens']}, line {number}", dict(zip(paths, texts, strict=True)))

    def _expand(self, pattern: str) -> list[Path]:
        path = Path(pattern)
        if pattern == SYNTHETIC:
            raise InputError(f"`{self.key}`: `synthetic` stands alone, and serves mlm, lm and ptx.")
        path = path.parent if path.name == PARALLEL["tokens"] else path
        if path.is_dir():
            found = sorted(file for file in path.rglob("*") if _is_content(file.relative_to(path)))
        else:
            named = [name for name in (path, *(Path(pattern + end) for end in MEGATRON)) if name.exists()]
            found = named[:1] or sorted(map(Path, glob.glob(pattern, recursive=True)))
        if files := [file for file in found if file.is_file()]:
            return files
        raise InputError(
            f"`{self.key}`: no file at {pattern}. Paths in a config file are relative to that file."
        )

    def _format(self, path: Path) -> str:
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if known := self.settings.format or FORMAT_OF.get(suffix):
            return known
        kinds = dict.fromkeys(FORMAT_OF.values())
        raise InputError(
            f"{path}: not a known kind of file. Ringwood reads {', '.join(FORMAT_OF)}, also gzipped. "
            f"If it is one of those, set `{self.setting('format')}` to {', '.join(kinds)}."
        )

    def _lines(self, path: Path) -> Iterator[tuple[int, str]]:
        number = 0
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        try:
            with opener(path, "rt", encoding=self.settings.encoding) as file:
                for number, line in enumerate(file, 1):
                    yield number, line.removeprefix("\ufeff")
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                number += error.object[: error.start].count(b"\n")
            raise InputError(
                f"{path}, line {number + 1}: not {self.settings.encoding} text. Save the file as UTF-8, "
                f"or set `{self.setting('encoding')}`, such as cp1252 or utf-16."
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: cannot be read past line {number}: {first_line(error)}.") from None

    def setting(self, name: str) -> str:
        return f"{self.key.rpartition('.')[0]}.{name}"


Lines = Iterator[tuple[int, str]]


def _is_content(path: Path) -> bool:
    """False for what a folder of data holds besides: hidden files, its README and its licence."""
    is_hidden = any(part.startswith(".") for part in path.parts)
    return not is_hidden and path.stem.upper() not in ("README", "LICENSE", "LICENCE")


def _text_lines(path: Path, lines: Lines) -> Lines:
    return ((number, line.removesuffix("\n")) for number, line in lines if line.strip())


def _paragraphs(path: Path, lines: Lines) -> Iterator[Record]:
    for is_blank, run in groupby(lines, key=lambda line: line[1].isspace()):
        if not is_blank:
            first, line = next(run)
            place, texts, size, continues = f"{path}, line {first}", [line], len(line), False
            for _, line in run:
                if size > PIECE:
                    yield Record(place, "".join(texts), continues)
                    texts, size, continues = [], 0, True
                texts.append(line)
                size += len(line)
            yield Record(place, "".join(texts).removesuffix("\n"), continues)


def _parquet(path: Path) -> Iterator[Record]:
    try:
        batches = parquet.ParquetFile(path).iter_batches(batch_size=256)
        rows = (row for batch in batches for row in batch.to_pylist())
        yield from (Record(f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot be read as Parquet: {first_line(error)}") from None


def _json_lines(path: Path, lines: Lines) -> Iterator[tuple[int, Any]]:
    for number, line in _text_lines(path, lines):
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            advice = "JSON Lines has one whole record a line; for one JSON array, end the name in .json."
            raise InputError(f"{_not_json(path, number, error)} {advice}") from None


def _json(path: Path, lines: Lines) -> Iterator[tuple[int, Any]]:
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
        raise InputError(_not_json(path, getattr(error, "lineno", line), error)) from None


def _not_json(path: Path, line: int, error: Exception) -> str:
    reason = f"{error.msg} (column {error.colno})" if isinstance(error, json.JSONDecodeError) else error
    return f"{path}, line {line}: not valid JSON: {reason}."
