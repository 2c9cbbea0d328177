"""CSV, TSV and xlsx, as spreadsheets and people save them -> records. Every cell stays text."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZipFile

from ringwood.config.data import DataConfig
from ringwood.data.limits import LINE, require_honest_size
from ringwood.data.messages import BadRecord
from ringwood.data.names import KNOWN, USUAL, plain
from ringwood.data.saved_columns import has_saved_header
from ringwood.errors import InputError, first_line

type Lines = Callable[[], Iterator[str]]
type Rows = Iterator[tuple[int, list[str]]]

DELIMITERS = ",;\t|"
ROWS_TO_JUDGE_BY = 50


def delimited(path: Path, lines: Lines, settings: DataConfig, *, tabs: bool) -> Rows:
    declared = re.fullmatch(r"sep=(.)\s*", next(lines(), ""))  # Excel's own hint.
    has_tabs = tabs and any("\t" in line for line in islice(lines(), ROWS_TO_JUDGE_BY))
    delimiter = settings.delimiter or (declared[1] if declared else "\t" if has_tabs else _delimiter(lines))
    quoted = settings.quoted if settings.quoted is not None else delimiter != "\t" or _is_quoted(lines)
    number = 1
    try:
        for last, cells in _rows(lines(), delimiter, quoted=quoted):
            if not (declared and number == 1):
                yield number, cells
            number = last + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: a quote is not closed properly ({error}). Double the quotes inside a "
            "quoted cell or, if quotes are ordinary text in this file, set `data.quoted: false`."
        ) from None


def sheet(path: Path, settings: DataConfig) -> Rows:
    try:
        with ZipFile(path) as archive:
            require_honest_size(path, sum(member.file_size for member in archive.infolist()))
        # openpyxl warns of styles that it does not know.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            yield from _sheet(file, path, settings.sheet)
    except InputError:
        raise
    except Exception as error:  # Each layer of the format has errors of its own.
        raise InputError(f"{path}: cannot be read as an xlsx workbook: {first_line(error)}.") from None


def _sheet(file: BinaryIO, path: Path, name: str | None) -> Rows:
    import openpyxl

    book: Any = openpyxl.load_workbook(file, read_only=True, data_only=True)
    for page in book:
        page.reset_dimensions()  # Some programs write a wrong size, which would hide rows.
    filled = [page.title for page in book if page.sheet_state == "visible" and any(map(any, page.values))]
    if name not in book if name else len(filled) > 1:
        raise InputError(f"{path}: set `data.sheet` to one of its sheets: {', '.join(filled)}.")
    for title in [name] if name else filled:
        yield from ((number, list(map(_cell, row))) for number, row in enumerate(book[title].values, 1))


def records(path: Path, rows: Rows, settings: DataConfig) -> Iterator[tuple[int, Any]]:
    rows = (row for row in rows if _filled(row[1]))
    start = list(islice(rows, ROWS_TO_JUDGE_BY))
    if not start:
        return
    if has_saved_header(settings) and _has_header([cells for _, cells in start], settings):
        settings = settings.model_copy(update={"header": True})
    if isinstance(settings.header, list):
        names = settings.header
    elif not settings.header:
        names = [str(index) for index in range(max(len(cells) for _, cells in start))]
    else:
        index = _header_row([cells for _, cells in start], settings)
        names, start = _names(path, *start[index]), start[index + 1 :]
    for number, cells in chain(start, rows):
        if settings.header is True and [cell.strip() for cell in cells] == names:
            continue  # The header again, as where files were joined.
        if _filled(cells[len(names) :]) and not isinstance(settings.header, list):
            advice = "put quotes round a text that holds the delimiter, or set `data.delimiter`"
            yield number, BadRecord(f"{len(cells)} cells under {len(names)} headings; {advice}")
            continue
        values = chain(cells, [None] * len(names))
        yield (
            number,
            {
                name or f"column {i}": cell
                for i, (name, cell) in enumerate(zip(names, values, strict=False))
                if name or cell
            },
        )


def _rows(lines: Iterator[str], delimiter: str, *, quoted: bool, strict: bool = True) -> Rows:
    """Each with the number of its last line."""
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, strict=strict, skipinitialspace=delimiter != "\t"
    )
    while True:
        # The limit belongs to the whole process, so it is ours only while a row is read.
        callers_limit = csv.field_size_limit(LINE)
        try:
            cells = next(reader, None)
        finally:
            csv.field_size_limit(callers_limit)
        if cells is None:
            return
        yield reader.line_num, cells


def _delimiter(lines: Lines) -> str:
    """The one that gives the most rows the same number of cells, of at least two."""

    def evenness(delimiter: str) -> tuple[int, int]:
        rows = islice(_rows(lines(), delimiter, quoted=True, strict=False), ROWS_TO_JUDGE_BY)
        widths = Counter[int]()
        with suppress(csv.Error):
            widths.update(len(cells) for _, cells in rows if len(cells) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    return max(DELIMITERS, key=evenness)


def _is_quoted(lines: Lines) -> bool:
    """Spreadsheets quote a TSV's cells. In other TSV files a quote is just text, and need not be closed."""
    bare = Counter(line.count("\t") + 1 for line in lines() if line.strip())
    try:
        quoted = Counter(len(cells) for _, cells in _rows(lines(), "\t", quoted=True) if _filled(cells))
    except csv.Error:
        return False
    return len(bare) > 1 or quoted == bare


def _known_names(settings: DataConfig) -> set[str]:
    mapped = (
        name for each in settings.columns.values() for name in ([each] if isinstance(each, str) else each)
    )
    return KNOWN | set(map(plain, mapped))


def _has_header(rows: list[list[str]], settings: DataConfig) -> bool:
    """Whether a row names a known column.

    A class or an answer may be such a word too, as `question` is. It is told apart by standing in the
    label's column, by recurring below, or by standing beside a sentence.
    """
    first, *others = (list(map(plain, cells)) for cells in rows[_header_row(rows, settings) :])
    saved = list(map(plain, settings.header if isinstance(settings.header, list) else range(len(first))))
    known = {name for name in _known_names(settings) | set(saved) if not name.isdecimal()}
    labels = (plain(settings.columns.get("label")), *USUAL["label"])
    classes = {place for place, name in enumerate(saved) if name in labels}
    below = {cell for cells in others if cells != first for cell in enumerate(cells)}
    names = [
        cell for i, cell in enumerate(first) if cell in known and i not in classes and (i, cell) not in below
    ]
    has_sentence = any(len(cell.split()) > 3 or cell.endswith((".", "?", "!")) for cell in first)
    return len(names) > has_sentence


def _header_row(rows: list[list[str]], settings: DataConfig) -> int:
    """Past any title rows, which are known by having fewer cells filled."""
    known, filled = _known_names(settings), list(map(_filled, rows))
    for index, cells in enumerate(rows):
        if known & set(map(plain, cells)) and filled[index] > max(filled[:index], default=0):
            return index
    return next(index for index, count in enumerate(filled) if count >= min(2, max(filled)))


def _names(path: Path, number: int, cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    if twice := [name for name, count in Counter(map(plain, names)).items() if name and count > 1]:
        raise InputError(
            f"{path}, line {number}: two columns are headed `{twice[0]}`. Rename one or, if the file has no "
            "header, list its columns' names in `data.header`."
        )
    return names


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
