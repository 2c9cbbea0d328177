"""The forest: token sequences in one flat row, with their common prefixes merged.

    [ prompt ]─┬─[ chosen ]        flat row:  prompt chosen rejected doc
               └─[ rejected ]
    [ doc ]

The row is in depth-first order, so token i sees token j when `j <= i < ends[j]`.
In an encoder nothing is merged, and a token sees the whole of its own sequence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn import functional as F

type Ids = NDArray[np.int64]


def sent(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy on the device. A plain `to` would wait for all the work that a GPU has queued."""
    return tensor.to(device, non_blocking=device.type == "cuda")


@dataclass(frozen=True, eq=False)
class Branch:
    """One whole sequence, and its targets: the positions whose output is wanted, with their labels."""

    tokens: Ids
    rows: Ids
    labels: Ids
    second: int | None = None
    """Where the second text of a pair starts."""
    features: NDArray[np.floating] | None = None
    """Numbers that go with the whole text."""

    @classmethod
    def predicting(cls, tokens: ArrayLike, trained: ArrayLike) -> Self:
        """Each trained token is a label for the position before it. What no target sees is left out."""
        tokens = np.asarray(tokens, np.int64)
        rows = np.flatnonzero(np.asarray(trained)[1:])
        return cls(tokens[: rows[-1] + 1], rows, tokens[rows + 1])

    @classmethod
    def answering(cls, prompt: ArrayLike, answer: ArrayLike) -> Self:
        tokens = np.concatenate([prompt, answer])
        return cls.predicting(tokens, np.arange(len(tokens)) >= np.size(prompt))

    @classmethod
    def read_at_end(cls, tokens: ArrayLike, second: int | None = None) -> Self:
        tokens = np.asarray(tokens, np.int64)
        return cls(tokens, np.array([len(tokens) - 1]), np.zeros(1, np.int64), second)

    @property
    def types(self) -> Ids:
        return (np.arange(len(self.tokens)) >= (self.second or len(self.tokens))).astype(np.int64)

    @property
    def key(self) -> bytes:
        """Sorting by it puts the branches that share a prefix side by side."""
        return self.tokens.tobytes()


def common_prefix(a: NDArray[np.integer], b: NDArray[np.integer]) -> int:
    length = min(len(a), len(b))
    differences = np.flatnonzero(a[:length] != b[:length])
    return int(differences[0]) if len(differences) else length


@dataclass(frozen=True, eq=False)
class Forest:
    branches: tuple[Branch, ...]
    tokens: torch.Tensor
    positions: torch.Tensor
    types: torch.Tensor
    ends: torch.Tensor
    """One past the last token that descends from each token."""
    rows: torch.Tensor
    """Where each target is in the flat row: the first branch's targets, then the second's, and so on."""
    labels: torch.Tensor
    paths: tuple[Ids, ...]
    """Where each branch's tokens are in the flat row."""
    causal: bool = True

    @classmethod
    def of(cls, branches: Sequence[Branch], *, merge: bool = True, causal: bool = True) -> Self:
        nothing = np.zeros(0, np.int64)
        paths = [nothing] * len(branches)
        tokens, positions, types, ends = np.zeros(
            (4, sum(len(branch.tokens) for branch in branches)), np.int64
        )
        size, path = 0, nothing
        for index in sorted(range(len(branches)), key=lambda index: branches[index].key):
            own = branches[index].tokens
            shared = common_prefix(tokens[path], own) if merge and causal else 0
            path = paths[index] = np.concatenate([path[:shared], size + np.arange(len(own) - shared)])
            size += len(own) - shared
            tokens[path], positions[path], ends[path] = own, np.arange(len(own)), size
            types[path] = branches[index].types
        rows = np.concatenate([path[branch.rows] for path, branch in zip(paths, branches, strict=True)])
        labels = np.concatenate([branch.labels for branch in branches])
        return cls(
            tuple(branches),
            tokens=torch.from_numpy(tokens[:size]),
            positions=torch.from_numpy(positions[:size]),
            types=torch.from_numpy(types[:size]),
            ends=torch.from_numpy(ends[:size]),
            rows=torch.from_numpy(rows),
            labels=torch.from_numpy(labels),
            paths=tuple(paths),
            causal=causal,
        )

    def __len__(self) -> int:
        return len(self.tokens)

    def padded(self, multiple: int) -> Self:
        """With inert tokens at the end, each of which sees only itself."""
        rows = torch.arange(len(self), len(self) + -len(self) % multiple)
        inert = {
            name: F.pad(getattr(self, name), (0, len(rows))) for name in ("tokens", "positions", "types")
        }
        return replace(self, ends=torch.cat([self.ends, rows + 1]), **inert)  # type: ignore[arg-type]

    @cached_property
    def starts(self) -> torch.Tensor:
        """The first row that sees each token. All from there to its end do."""
        rows = torch.arange(len(self))
        return rows if self.causal else rows - self.positions

    def sees(self, queries: torch.Tensor, keys: torch.Tensor, window: int | None = None) -> torch.Tensor:
        """Whether each of these rows attends to each of those."""
        visible = (self.starts[keys] <= queries[:, None]) & (queries[:, None] < self.ends[keys])
        if window is not None:
            visible &= (self.positions[queries, None] - self.positions[keys]).abs() < window
        return visible

    def reach(self, rows: torch.Tensor) -> range:
        """Two runs of rows can attend to one another only if their reaches overlap."""
        return range(int(rows[0]), int(self.ends[rows].max()))
