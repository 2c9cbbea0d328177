"""A first pass over a source, which refuses bad records before any time goes into tokenizing."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ringwood.data.files import Record, Source
from ringwood.data.messages import BadRecord
from ringwood.errors import InputError

PLACES_SHOWN = 3
type Parse = Callable[[Record], Any]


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
    """The fields of the first record that are read."""


def survey(source: Source, parse: Parse, *, paragraphs: bool, shape: str | None = None) -> Survey:
    """Unless `shape` is known, it is found by parsing variations of the first record."""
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
        if isinstance(record.value, dict):
            columns |= dict.fromkeys(map(str, record.value))
        shape = shape or _shape(record, parse)
    if bad and (source.settings.bad_records == "error" or not good):
        more = [f"... and {bad - PLACES_SHOWN:,} more in `{source.key}`."] * (bad > PLACES_SHOWN)
        skip = [f"To train without such records, set {source.setting('bad_records')}=skip."] * bool(good)
        raise InputError("\n".join(problems + more + skip))
    return Survey(good + bad, list(columns), shape or "")


def _shape(record: Record, parse: Parse) -> str:
    """A field is read if the record means something else without it."""
    if not isinstance(record.value, dict):
        return "plain text" if isinstance(record.value, str) else "a list of messages"

    def is_read(name: Any) -> bool:
        try:
            without = {key: value for key, value in record.value.items() if key != name}
            return parse(replace(record, content=without)) != parse(record)
        except BadRecord:
            return True

    read = [name for name in record.value if is_read(name)]
    others = [str(name) for name, value in record.value.items() if name not in read and value]
    return f"{{{', '.join(map(str, read))}}}" + f", without {', '.join(others[:12])}" * bool(others)
