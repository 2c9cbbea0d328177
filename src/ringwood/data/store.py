"""The token store: a source's examples in a cached, memory-mapped Arrow file."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute

from ringwood.data import cache
from ringwood.data.examples import Example, Examples
from ringwood.data.files import Source, placed
from ringwood.data.messages import BadRecord
from ringwood.data.readers import Parsed, Reader
from ringwood.data.survey import Tally, survey
from ringwood.errors import InputError
from ringwood.parallel.mesh import Mesh

SCHEMA = pa.schema(
    {
        "tokens": pa.list_(pa.list_(pa.int32())),
        "trained": pa.list_(pa.list_(pa.bool_())),
        "details": pa.large_string(),
        "length": pa.int32(),
        "fingerprint": pa.int64(),
    }
)
EXAMPLES_IN_A_WRITE = 1024


class Table:
    def __init__(self, path: Path) -> None:
        self.table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        self.lengths = self.table["length"].to_numpy()
        self.fingerprints = self.table["fingerprint"].to_numpy()

    def __getitem__(self, row: int) -> Example:
        tokens, trained = (
            [sequence.values.to_numpy(zero_copy_only=False) for sequence in self.table[column][row]]
            for column in ("tokens", "trained")
        )
        return Example(tokens, trained, self.table["details"][row].as_py())


def load(source: Source, reader: Reader[Any], mesh: Mesh) -> Examples:
    entry = mesh.once_on_each_machine(partial(tokenize, source, reader))
    rows, about = Table(entry / "examples.arrow"), json.loads((entry / "about.json").read_text())
    return Examples.of(
        rows, **about, widest=compute.max(compute.list_value_length(rows.table["tokens"])).as_py()
    )


def tokenize(source: Source, reader: Reader[Any]) -> Path:
    """The cache entry for this source, made if it is not there."""

    def make(folder: Path) -> None:
        found = survey(
            source, lambda record: reader.parse(record, source.settings), paragraphs=reader.paragraphs
        )
        notes = _write(source, reader, folder / "examples.arrow")
        (folder / "about.json").write_text(json.dumps({"notes": notes, **vars(found)}))

    entry = cache.entry(
        source.settings,
        source.identity(),
        source.settings.model_dump(exclude={"train", "eval", "test", "weights", "cache"}),
        [type(reader).__name__, reader.limit, reader.identity()],
    )
    return cache.made(entry, make)


def parsed(source: Source, reader: type[Reader[Parsed]]) -> Iterator[Parsed]:
    """The records that can be read. The others are reported when the source is tokenized."""
    for record in source.records(paragraphs=reader.paragraphs):
        with suppress(BadRecord):
            yield reader.parse(record, source.settings)


def _write(source: Source, reader: Reader[Any], path: Path) -> list[str]:
    tally = Tally()
    rows = (
        vars(example)
        | {"length": max(map(len, example.tokens)), "fingerprint": hash(tuple(map(tuple, example.tokens)))}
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
        with placed(record):
            try:
                yield from reader.encode(
                    reader.parse(record, source.settings), partial(tally.add, record.place)
                )
            except BadRecord as error:
                if source.settings.bad_records == "error":
                    raise
                tally.add(f"{record.place}: {error}", "skipped")
