"""A first pass over a source, which refuses bad records before any time goes into tokenizing."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ringwood.data.files import Record, Source
from ringwood.data.messages import BadRecord
from ringwood.data.readers import Note
from ringwood.errors import InputError

PLACES_SHOWN = 3
MOST_SHAPES, SHAPES_SHOWN = 64, 4
type Parse = Callable[[Record], Any]
type Shape = tuple[str, list[str]]
"""What is read of a record, and the fields that are filled but not read."""


class Tally:
    """How many records something is true of, and where the first few are."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.tokens: Counter[str] = Counter()
        self.places: dict[str, list[str]] = defaultdict(list)

    def add(self, place: str, what: str, lost_tokens: int = 0) -> None:
        self.counts[what] += 1
        self.tokens[what] += lost_tokens
        if len(self.places[what]) < PLACES_SHOWN:
            self.places[what].append(place)

    def noting(self, place: str) -> Note:
        """For one record, which counts once however often a thing is noted of it."""
        noted = set()

        def note(what: str, lost_tokens: int = 0) -> None:
            if what not in noted:
                noted.add(what)
                self.add(place, what, lost_tokens)

        return note

    def extend(self, later: Tally) -> None:
        self.counts.update(later.counts)
        self.tokens.update(later.tokens)
        for what, places in later.places.items():
            self.places[what] = (self.places[what] + places)[:PLACES_SHOWN]

    def lines(self) -> list[str]:
        return [
            f"{count:,} record{'s' * (count > 1)} "
            f"{what}{f', losing {self.tokens[what]:,} tokens' * bool(self.tokens[what])} "
            f"({'; '.join(self.places[what])}{'; ...' * (count > PLACES_SHOWN)})"
            for what, count in self.counts.items()
        ]


@dataclass
class Survey:
    records: int
    columns: list[str]
    """Every field that some record has."""
    shape: str
    """The fields that are read, and those that are not, for each kind of record."""


def survey(source: Source, parse: Parse, *, paragraphs: bool, shape: str | None = None) -> Survey:
    """Unless `shape` is known, it is found by parsing variations of the first record of each kind."""
    shapes: dict[Any, Shape] = {}
    columns: dict[str, None] = {}
    problems: list[str] = []
    good = bad = 0
    for record in source.records(paragraphs=paragraphs):
        try:
            parse(record)
        except BadRecord as error:
            bad += 1
            problems += [f"{record.place}: {error}."] * (bad <= PLACES_SHOWN)
            continue
        good += 1
        kind: Any = type(value := record.value)
        if isinstance(value, dict):
            columns |= dict.fromkeys(map(str, value))
            kind = frozenset(name for name in value if value[name])
        if not shape and kind not in shapes and len(shapes) < MOST_SHAPES:
            shapes[kind] = _shape(record, parse)
    if bad and (source.settings.bad_records == "error" or not good):
        more = [f"... and {bad - PLACES_SHOWN:,} more in `{source.key}`."] * (bad > PLACES_SHOWN)
        skip = [f"To train without such records, set {source.setting('bad_records')}=skip."] * bool(good)
        raise InputError("\n".join(problems + more + skip))
    return Survey(good + bad, list(columns), shape or _described(list(shapes.values())))


def _shape(record: Record, parse: Parse) -> Shape:
    """A field is read if the record means something else without it."""
    if not isinstance(record.value, dict):
        return "plain text" if isinstance(record.value, str) else "a list of messages", []

    def is_read(name: Any) -> bool:
        try:
            without = {key: value for key, value in record.value.items() if key != name}
            return parse(replace(record, content=without)) != parse(record)
        except BadRecord:
            return True

    read = [name for name in record.value if is_read(name)]
    others = [str(name) for name, value in record.value.items() if name not in read and value]
    return f"{{{', '.join(map(str, read))}}}", others


def _described(shapes: list[Shape]) -> str:
    read = list(dict.fromkeys(fields for fields, _ in shapes))
    unread = list(dict.fromkeys(name for _, names in shapes for name in names))
    text = " and ".join(read[:SHAPES_SHOWN]) + (" and others" if len(read) > SHAPES_SHOWN else "")
    return f"{text}, without {', '.join(unread[:12])}" if unread else text
