"""Token examples, read one at a time from wherever they are stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

type Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Example:
    tokens: Sequence[Any]
    """One or more sequences of token ids."""
    trained: Sequence[Any] = ()
    """For language modelling, a flag on each token."""
    details: str = ""
    """Whatever else the task needs to know of the record, as JSON."""
    index: int = 0
    """Its place among its `Examples`."""


class Rows(Protocol):
    @property
    def lengths(self) -> NDArray[np.integer]:
        """Each example's size in tokens."""

    def __getitem__(self, row: int, /) -> Example: ...


@dataclass(frozen=True)
class Examples:
    rows: Rows
    indices: Indices
    notes: list[str] = field(default_factory=list)
    """The source's oddities, and what was cut or dropped."""
    columns: list[str] = field(default_factory=list)
    """Every field that some record has."""
    widest: int = 1
    """The most sequences in one of a file's records."""
    shape: str = ""

    @classmethod
    def of(cls, rows: Rows, notes: Sequence[str] = (), **about: Any) -> Self:
        return cls(rows, np.arange(len(rows.lengths)), list(notes), **about)

    @classmethod
    def joined(cls, parts: Sequence[Examples]) -> Examples:
        if len(parts) == 1:
            return parts[0]
        return cls.of(
            _Joined(parts),
            [note for part in parts for note in part.notes],
            columns=list(dict.fromkeys(column for part in parts for column in part.columns)),
            widest=max(part.widest for part in parts),
            shape="; ".join(dict.fromkeys(part.shape for part in parts if part.shape)),
        )

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Example:
        return replace(self.rows[int(self.indices[index])], index=int(index))

    def first(self, count: int | None) -> list[Example]:
        return [self[index] for index in range(len(self))[:count]]

    def details(self) -> Iterator[str]:
        """Each example's, without the cost of its tokens. Only a file's records have any."""
        rows: Any = self.rows
        return rows.details(self.indices)

    @property
    def lengths(self) -> NDArray[np.integer]:
        return self.rows.lengths[self.indices]

    @property
    def fingerprints(self) -> Indices:
        """Equal for examples with equal tokens. A corpus's windows have none."""
        known = getattr(self.rows, "fingerprints", ())
        return (
            np.asarray(known)[self.indices] if len(known) == len(self.rows.lengths) else np.zeros(0, np.int64)
        )

    def subset(self, indices: Indices) -> Self:
        return replace(self, indices=self.indices[indices])


class _Joined:
    def __init__(self, parts: Sequence[Examples]) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *map(len, parts)])
        self.lengths = np.concatenate([part.lengths for part in parts])
        self.fingerprints = np.concatenate([part.fingerprints for part in parts])

    def __getitem__(self, row: int) -> Example:
        part = int(np.searchsorted(self.starts, row, side="right")) - 1
        return self.parts[part][row - self.starts[part]]

    def details(self, rows: Indices) -> Iterator[str]:
        """`rows` are in rising order."""
        for part, (start, stop) in zip(self.parts, pairwise(self.starts), strict=True):
            yield from part.subset(rows[(start <= rows) & (rows < stop)] - start).details()
