"""Parquet files, and the `datasets` library's saved folders -> records."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from ringwood.config.data import as_written
from ringwood.data.limits import require_honest_size
from ringwood.errors import InputError, first_line

ROWS_AT_ONCE = 256


def saved_files(folder: Path) -> list[Path] | None:
    """The data of a folder that `Dataset.save_to_disk` wrote, if it is one."""
    if (folder / "dataset_dict.json").exists():
        splits = ", ".join(sorted(str(path) for path in folder.iterdir() if path.is_dir()))
        raise InputError(f"{folder} has several splits. Name one of them: {splits}.")
    return sorted(folder.glob("*.arrow")) if (folder / "state.json").exists() else None


def rows(path: Path, kind: str) -> Iterator[tuple[int, Any]]:
    try:
        schema, batches = _parquet(path) if kind == "parquet" else _stream(path)
        features = (
            json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        )
        yield from enumerate((as_written(row, features) for batch in batches for row in batch.to_pylist()), 1)
    except InputError:
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot be read as {kind}: {first_line(error)}") from None


def _parquet(path: Path) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    file = parquet.ParquetFile(path)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    require_honest_size(path, sum(group.total_byte_size for group in groups))
    return file.schema_arrow, file.iter_batches(ROWS_AT_ONCE)


def _stream(path: Path) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    reader = pa.ipc.open_stream(pa.memory_map(str(path)))
    return reader.schema, reader
