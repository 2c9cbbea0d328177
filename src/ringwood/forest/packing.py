"""Sharing work among ranks, and cutting a rank's share into micro-batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from ringwood.forest.batch import Branch, common_prefix

type Group = Sequence[Branch]
"""Branches that must meet in one forest, such as a pair."""

# How many of the latest forests may still have their gaps filled.
OPEN_FORESTS = 8
# A common prefix of this many tokens is worth more than a filled gap.
LONG_PREFIX = 16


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
    """Cut `indices` into forests of at most `limit` tokens. A group larger than that is alone in one.

    Groups go in order of their tokens, so that those that share a prefix meet. One that does not fit in the
    latest forest may fill a gap in an earlier one, unless the next group would then lose their common prefix.
    """
    order = sorted(indices, key=lambda index: min(branch.key for branch in groups[index]))
    forests: list[_Filling] = []
    for index, following in zip_longest(order, order[1:]):
        group = groups[index]
        last = max(group, key=lambda branch: branch.key)
        candidates = forests[-OPEN_FORESTS:]
        if merge and forests and following is not None:
            here, there = (
                size(groups[following], merge=True, after=each) for each in (last, forests[-1].last)
            )
            candidates = candidates if there - here < LONG_PREFIX else forests[-1:]
        costs = ((size(group, merge=merge, after=each.last), each) for each in reversed(candidates))
        fitting = [(added, each) for added, each in costs if not added or each.used + added <= limit]
        if not fitting:
            forests.append(_Filling([], 0, last))
            fitting = [(size(group, merge=merge), forests[-1])]
        added, chosen = min(fitting, key=lambda pair: pair[0])
        chosen.indices.append(index)
        chosen.used, chosen.last = chosen.used + added, last
    return [each.indices for each in forests]


@dataclass
class _Filling:
    indices: list[int]
    used: int
    last: Branch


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
