"""The token store: a source's examples in a cached, memory-mapped Arrow file."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import batched, chain, compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from ringwood.console import Heartbeat
from ringwood.data import cache
from ringwood.data.examples import Example, Examples, Indices
from ringwood.data.files import Record, Source, placed
from ringwood.data.messages import BadRecord
from ringwood.data.readers import Reader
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
PARTS = ("train", "eval", "test")
RECORDS_IN_A_WRITE = 4096
# A worker takes seconds to start, and half a gigabyte, so each must have this many records to repay that.
RECORDS_FOR_A_WORKER, MOST_WORKERS = 20_000, 8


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

    def details(self, rows: Indices) -> Iterator[str]:
        """`rows` are in rising order."""
        is_wanted = np.zeros(len(self.lengths), bool)
        is_wanted[rows] = True
        every = chain.from_iterable(chunk.to_pylist() for chunk in self.table["details"].chunks)
        return compress(every, is_wanted)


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
        notes = _write(source, reader, found.records, folder / "examples.arrow")
        about = {"notes": notes, "columns": found.columns, "shape": found.shape}
        (folder / "about.json").write_text(json.dumps(about))

    entry = cache.entry(
        source.settings,
        source.identity(),
        source.settings.model_dump(exclude={*PARTS, "weights", "cache"}),
        [type(reader).__name__, reader.limit, reader.identity()],
    )
    return cache.made(entry, make)


def parsed[Parsed](source: Source, reader: type[Reader[Parsed]]) -> Iterator[Parsed]:
    """The records that can be read. The others are reported when the source is tokenized."""
    for record in source.records(paragraphs=reader.paragraphs):
        with suppress(BadRecord):
            yield reader.parse(record, source.settings)


def _write(source: Source, reader: Reader[Any], count: int, path: Path) -> list[str]:
    tally, heartbeat, written = Tally(), Heartbeat(), 0
    with pa.ipc.new_file(str(path), SCHEMA) as file:
        for batch, own in _batches(source, reader, count):
            file.write_batch(batch)
            tally.extend(own)
            written += len(batch)
            heartbeat.say(f"{source.key}: {written:,} of {count:,} records")
    if not written:
        dropped = f"{'; '.join(tally.lines())}. If they are too long, raise `data.max_length`"
        reason = dropped if tally.counts else f"{', '.join(source.items)} is empty"
        raise InputError(f"`{source.key}` has no record to use: {reason}.")
    return tally.lines()


def _batches(source: Source, reader: Reader[Any], count: int) -> Iterator[tuple[pa.RecordBatch, Tally]]:
    """In the records' order. Templates are rendered in Python, so a large source takes several processes."""
    parts = batched(source.records(paragraphs=reader.paragraphs), RECORDS_IN_A_WRITE, strict=False)
    if (workers := min(count // RECORDS_FOR_A_WORKER, MOST_WORKERS)) < 2:
        return (_encode(part, reader) for part in parts)
    import joblib

    # Any data in the settings would be sent again with each part.
    reader = replace(reader, settings=reader.settings.model_copy(update=dict.fromkeys(PARTS)))
    with joblib.parallel_config("loky", idle_worker_timeout=5):
        pool = joblib.Parallel(min(workers, joblib.cpu_count()), return_as="generator", batch_size=1)
        return pool(joblib.delayed(_encode)(part, reader) for part in parts)


def _encode(records: Sequence[Record], reader: Reader[Any]) -> tuple[pa.RecordBatch, Tally]:
    tally, examples = Tally(), []
    for record in records:
        with placed(record):
            try:
                parsed = reader.parse(record, reader.settings)
                examples += reader.encode(parsed, tally.noting(record.place))
            except BadRecord as error:
                if reader.settings.bad_records == "error":
                    raise
                tally.add(f"{record.place}: {error}", "skipped")
    rows = [
        vars(example)
        | {"length": max(map(len, example.tokens)), "fingerprint": hash(tuple(map(tuple, example.tokens)))}
        for example in examples
    ]
    return pa.RecordBatch.from_pylist(rows, SCHEMA), tally
