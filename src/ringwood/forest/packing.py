"""Sharing work among ranks, and cutting a rank's share into micro-batches."""

from collections.abc import Iterator, Sequence

import numpy as np

from ringwood.forest.batch import Branch, common_prefix

Group = Sequence[Branch]
"""Branches that must meet in one forest, such as a pair."""


def size(group: Group, *, merge: bool, after: Branch | None = None) -> int:
    """The tokens that a group adds to a forest whose last branch is `after`."""
    total = 0
    for branch in sorted(group, key=lambda branch: branch.key):
        total += len(branch.tokens) - (common_prefix(after.tokens, branch.tokens) if merge and after else 0)
        after = branch
    return total


def share(costs: Sequence[int], parts: int) -> list[list[int]]:
    """Indices for each part, with near-equal totals: the dearest first, each to the lightest part."""
    shares: list[list[int]] = [[] for _ in range(parts)]
    totals = np.zeros(parts, np.int64)
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        lightest = int(totals.argmin())
        shares[lightest].append(index)
        totals[lightest] += costs[index]
    return [sorted(indices) for indices in shares]


def pack(groups: Sequence[Group], indices: Sequence[int], limit: int, *, merge: bool) -> list[list[int]]:
    """Cut `indices` into forests of at most `limit` tokens. A group larger than that is alone in one."""
    forests: list[list[int]] = []
    used, last = 0, None
    for index in sorted(indices, key=lambda index: min(branch.key for branch in groups[index])):
        added = size(groups[index], merge=merge, after=last)
        if not forests or (added and used + added > limit):
            forests.append([])
            used, added = 0, size(groups[index], merge=merge)
        forests[-1].append(index)
        used, last = used + added, max(groups[index], key=lambda branch: branch.key)
    return forests


def similar_lengths(lengths: Sequence[int], call_cost: int) -> Iterator[list[int]]:
    """Group the rows, longest first, until a group's padding costs more than another call would."""
    rows: list[int] = []
    padding = 0
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        padding += lengths[rows[0]] - lengths[row] if rows else 0
        if padding > call_cost:
            yield rows
            rows, padding = [], 0
        rows.append(row)
    yield rows
