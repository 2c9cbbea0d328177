"""Files -> records, each with the place that an error message should name."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ringwood.config.data import SYNTHETIC, DataConfig
from ringwood.data import arrow, cache, limits, lines, tables
from ringwood.data.messages import BadRecord
from ringwood.errors import InputError
from ringwood.hashing import digest

CONLL = (".conll", ".conllu", ".iob", ".iob2", ".bio")
FORMAT_OF = {
    ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet",
    ".txt": "text", ".raw": "text", ".tokens": "text", ".md": "text",
    **dict.fromkeys(CONLL, "text"), ".csv": "csv", ".tsv": "tsv", ".tab": "tsv",
    ".xlsx": "xlsx", ".arrow": "arrow",
}  # fmt: skip
PARALLEL = {"tokens": "seq.in", "tags": "seq.out", "label": "label"}
MEGATRON = (".idx", ".bin")


@dataclass(frozen=True)
class Record:
    place: str
    content: Any
    """The value, or the BadRecord that says why there is none."""
    continues: bool = False
    """It is the next piece of the same run of lines."""

    @property
    def value(self) -> Any:
        if isinstance(self.content, BadRecord):
            raise self.content
        return self.content

    @classmethod
    def of(cls, place: str, content: Any) -> Record:
        try:
            limits.require_shallow(content)
        except BadRecord as error:
            content = error
        return cls(place, content)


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

    @property
    def is_conll(self) -> bool:
        return not self.in_memory and all(_extension(path) in CONLL for path in self.files())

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
            yield from (Record.of(f"{self.key}, record {n}", value) for n, value in enumerate(self.items, 1))
            return
        for path in self.files():
            if path.name == PARALLEL["tokens"]:
                yield from self._parallel(path.parent)
            elif path.name not in PARALLEL.values() or not path.with_name(PARALLEL["tokens"]).exists():
                yield from self._read(path, paragraphs)

    def _read(self, path: Path, paragraphs: bool) -> Iterator[Record]:
        kind, settings = self._format(path), self.settings
        if kind == "text" and paragraphs:
            return (
                Record(f"{path}, line {n}", text, goes_on)
                for n, text, goes_on in lines.paragraphs(self._lines(path))
            )
        values: lines.Values
        match kind:
            case "parquet" | "arrow":
                values = arrow.rows(path, kind)
            case "xlsx":
                values = tables.records(path, tables.sheet(path, settings), settings)
            case "csv" | "tsv":
                rows = tables.delimited(
                    path, lambda: (line for _, line in self._lines(path)), settings, tabs=kind == "tsv"
                )
                values = tables.records(path, rows, settings)
            case "json":
                values = lines.json_values(self._lines(path, is_json=True), path)
            case "jsonl":
                values = lines.json_lines(self._lines(path))
            case _ if settings.separator:
                values = lines.exchanges(self._lines(path), settings.separator, asking=self.keeps_blank_lines)
            case _:
                values = lines.texts(self._lines(path), with_blank=self.keeps_blank_lines)
        unit = "row" if kind in ("parquet", "arrow", "xlsx") else "line"
        return (Record.of(f"{path}, {unit} {number}", value) for number, value in values)

    def _parallel(self, folder: Path) -> Iterator[Record]:
        """A file for each field, with a line for each record."""
        paths = {role: folder / name for role, name in PARALLEL.items() if (folder / name).exists()}
        for number, row in enumerate(zip_longest(*map(self._lines, paths.values())), 1):
            texts = [line[1].strip() if line else None for line in row]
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
            found = arrow.saved_files(path) or sorted(
                file for file in path.rglob("*") if _is_content(file.relative_to(path))
            )
        else:
            named = [name for name in (path, *(Path(pattern + end) for end in MEGATRON)) if name.exists()]
            found = named[:1] or sorted(map(Path, glob.glob(pattern, recursive=True)))
        if files := [file for file in found if file.is_file()]:
            return files
        raise InputError(
            f"`{self.key}`: no file at {pattern}. Paths in a config file are relative to that file."
        )

    def _format(self, path: Path) -> str:
        if known := self.settings.format or FORMAT_OF.get(_extension(path)):
            return known
        kinds = dict.fromkeys(FORMAT_OF.values())
        raise InputError(
            f"{path}: not a known kind of file. Ringwood reads {', '.join(FORMAT_OF)}, also as .gz or .zst. "
            f"If it is one of those, set `{self.setting('format')}` to {', '.join(kinds)}."
        )

    def _lines(self, path: Path, *, is_json: bool = False) -> lines.Lines:
        return lines.read(path, self.settings.encoding, self.setting("encoding"), is_json=is_json)

    def setting(self, name: str) -> str:
        return f"{self.key.rpartition('.')[0]}.{name}"


def _extension(path: Path) -> str:
    return Path(path.stem if path.suffix.lower() in lines.COMPRESSED else path).suffix.lower()


def _is_content(path: Path) -> bool:
    """False for what a folder of data holds besides: hidden files, its README and its licence."""
    is_hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)
    return not is_hidden and path.stem.upper() not in ("README", "LICENSE", "LICENCE")
