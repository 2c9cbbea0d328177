"""The token store: a source's examples in a cached, memory-mapped Arrow file."""

import json
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import transformers
from numpy.typing import NDArray

from ringwood.data.files import Source
from ringwood.data.messages import BadRecord
from ringwood.data.readers import Example, Reader
from ringwood.errors import InputError
from ringwood.hashing import digest, digest_files

SCHEMA = pa.schema(
    {
        "tokens": pa.list_(pa.list_(pa.int32())),
        "trained": pa.list_(pa.list_(pa.bool_())),
        "details": pa.large_string(),
        "length": pa.int32(),
    }
)
EXAMPLES_IN_A_WRITE = 1024
PLACES_SHOWN = 3


@dataclass(frozen=True)
class Examples:
    table: pa.Table
    indices: NDArray[np.int64]
    notes: list[str]
    """The source's oddities, and what was cut or dropped."""
    columns: list[str]
    """Every field that some record has."""

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Example:
        row = int(self.indices[index])
        tokens, trained = (
            [sequence.values.to_numpy(zero_copy_only=False) for sequence in self.table[column][row]]
            for column in ("tokens", "trained")
        )
        return Example(tokens, trained, self.table["details"][row].as_py())

    def first(self, count: int | None) -> list[Example]:
        return [self[index] for index in range(len(self))[:count]]

    @property
    def lengths(self) -> NDArray[np.int32]:
        """Each example's longest sequence."""
        return self.table["length"].to_numpy()[self.indices]

    def subset(self, indices: NDArray[np.int64]) -> "Examples":
        return replace(self, indices=self.indices[indices])


class Tally:
    """How many records something is true of, and where the first few are."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.places: dict[str, list[str]] = defaultdict(list)

    def add(self, place: str, what: str) -> None:
        self.counts[what] += 1
        if len(self.places[what]) < PLACES_SHOWN:
            self.places[what].append(place)

    def lines(self) -> list[str]:
        return [
            f"{count:,} record{'s' * (count > 1)} {what} ({'; '.join(self.places[what])}"
            f"{'; ...' * (count > PLACES_SHOWN)})"
            for what, count in self.counts.items()
        ]


def tokenize(source: Source, reader: Reader[Any]) -> Path:
    """The cache entry for this source, made if it is not there."""
    cache = Path(
        source.settings.cache or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ringwood")
    )
    entry = cache / _key(source, reader)
    if entry.exists():
        return entry
    columns = _check_records(source, reader)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache, prefix=".partial-") as scratch:
            draft = Path(scratch, "entry")
            draft.mkdir()
            notes = _write(source, reader, draft / "examples.arrow")
            (draft / "about.json").write_text(json.dumps({"notes": notes, "columns": columns}))
            draft.rename(entry)
    except OSError as error:
        if not entry.exists():  # Otherwise another run made the same entry first.
            raise InputError(
                f"cannot write tokens to {cache}: {error}. Set `data.cache` to another folder."
            ) from None
    return entry


def open_examples(entry: Path) -> Examples:
    table = pa.ipc.open_file(pa.memory_map(str(entry / "examples.arrow"))).read_all()
    return Examples(table, np.arange(len(table)), **json.loads((entry / "about.json").read_text()))


def _key(source: Source, reader: Reader[Any]) -> str:
    """Everything that an entry depends on, this package's own code included."""
    tokenizer = reader.renderer.tokenizer
    vocabulary = (
        tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else sorted(tokenizer.get_vocab().items())
    )
    return digest(
        [
            [source.digest(), source.key if source.in_memory else source.files()],
            source.settings.model_dump(exclude={"train", "eval", "cache"}),
            [type(reader).__name__, reader.limit],
            [vocabulary, tokenizer.chat_template, tokenizer.special_tokens_map],
            [transformers.__version__, digest_files(sorted(Path(__file__).parent.glob("*.py")))],
        ]
    )


def _check_records(source: Source, reader: Reader[Any]) -> list[str]:
    """Refuse bad records before any time goes into tokenizing. Returns the names of the fields."""
    columns: dict[str, None] = {}
    problems: list[str] = []
    bad = 0
    for record in source.records(paragraphs=reader.paragraphs):
        try:
            reader.parse(record, source.settings)
        except BadRecord as error:
            bad += 1
            problems += [f"{record.place}: {error}."] * (bad <= PLACES_SHOWN)
        if isinstance(record.value, dict):
            columns |= dict.fromkeys(map(str, record.value))
    if bad:
        summary = [f"... and {bad - PLACES_SHOWN:,} more in `{source.key}`."] * (bad > PLACES_SHOWN)
        raise InputError("\n".join(problems + summary))
    return list(columns)


def _write(source: Source, reader: Reader[Any], path: Path) -> list[str]:
    tally = Tally()
    rows = (
        vars(example) | {"length": max(map(len, example.tokens))}
        for example in _encode(source, reader, tally)
    )
    written = 0
    with pa.ipc.new_file(str(path), SCHEMA) as file:
        while batch := list(islice(rows, EXAMPLES_IN_A_WRITE)):
            file.write_batch(pa.RecordBatch.from_pylist(batch, SCHEMA))
            written += len(batch)
    if not written:
        dropped = f"{'; '.join(tally.lines())}. If they are too long, raise `data.max_length`"
        reason = dropped if tally.counts else f"{', '.join(source.items)} is empty"
        raise InputError(f"`{source.key}` has no record to use: {reason}.")
    return tally.lines()


def _encode(source: Source, reader: Reader[Any], tally: Tally) -> Iterator[Example]:
    for record in source.records(paragraphs=reader.paragraphs):
        try:
            yield from reader.encode(reader.parse(record, source.settings), partial(tally.add, record.place))
        except BadRecord as error:
            raise InputError(f"{record.place}: {error}.") from None
