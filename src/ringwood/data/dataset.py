"""A `data` block's examples, and which of them each step takes."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ringwood.config.data import DataConfig
from ringwood.config.schema import Config
from ringwood.data.examples import Example, Examples, Indices
from ringwood.data.files import Source
from ringwood.errors import InputError
from ringwood.randomness import stream

type Read = Callable[[Source], Examples]
type Strata = Callable[[Examples], list[str] | None]
"""Each example's class, where a held-out share should have the same balance as the whole."""


def sources(block: str, settings: DataConfig) -> dict[str, Source]:
    parts = {"train": settings.train, "eval": settings.eval, "test": settings.test}
    return {
        part: Source(f"{block}.{part}", items, settings)
        for part, items in parts.items()
        if isinstance(items, list)
    }


@dataclass(frozen=True)
class Order:
    """Each epoch's rows. An ingredient of a mix goes round its own rows, at the pace that its weight sets."""

    block: str
    seed: int
    shuffle: bool
    sizes: tuple[int, ...]
    weights: tuple[float, ...]

    @lru_cache(maxsize=4)  # noqa: B019 (an Order is a few numbers, so keeping one alive costs nothing)
    def epoch(self, epoch: int) -> Indices:
        total = sum(self.sizes)
        ends = np.round(np.cumsum(self.weights) / sum(self.weights) * total).astype(int)
        counts, offsets = np.diff(ends, prepend=0), np.cumsum([0, *self.sizes])
        rows = [offsets[part] + self._rounds(part, epoch * count, count) for part, count in enumerate(counts)]
        # Spread evenly, so that any stretch of the epoch has the mix's proportions.
        moments = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts])
        return np.concatenate(rows)[np.argsort(moments, kind="stable")]

    def _rounds(self, part: int, start: int, count: int) -> Indices:
        size = self.sizes[part]
        rounds = [self._round(part, turn) for turn in range(start // size, math.ceil((start + count) / size))]
        return np.concatenate([np.zeros(0, np.int64), *rounds])[start % size :][:count]

    def _round(self, part: int, turn: int) -> Indices:
        random = stream(f"{self.block} order" + f" of part {part}" * bool(part), self.seed, turn)
        return random.permutation(self.sizes[part]) if self.shuffle else np.arange(self.sizes[part])


@dataclass(frozen=True)
class Dataset:
    block: str
    train: Examples
    held_out: Examples | None
    test: Examples | None
    order: Order

    @classmethod
    def load(
        cls, block: str, settings: DataConfig, read: Read, config: Config, strata: Strata = lambda _: None
    ) -> Dataset:
        given = sources(block, settings)
        entries = [[item] for item in settings.train] if settings.weights else [settings.train]
        parts = [read(replace(given["train"], items=items)) for items in entries]
        held = {part: read(given[part]) for part in given if part != "train"}
        for part, share in {"test": settings.test, "eval": settings.eval}.items():
            if isinstance(share, float):
                splits = [_split(each, share, f"{block}.{part}", config.seed, strata(each)) for each in parts]
                parts, held[part] = [kept for kept, _ in splits], Examples.joined([own for _, own in splits])
        weights = tuple(settings.weights or [1])
        order = Order(block, config.seed, config.train.shuffle, tuple(map(len, parts)), weights)
        return cls(block, Examples.joined(parts), held.get("eval"), held.get("test"), order)

    @property
    def columns(self) -> list[str]:
        parts = filter(None, (self.train, self.held_out, self.test))
        return list(dict.fromkeys(column for part in parts for column in part.columns))

    def part(self, name: str) -> Examples | None:
        return {"train": self.train, "eval": self.held_out, "test": self.test}[name]

    def steps_in_epoch(self, batch_size: int) -> int:
        return math.ceil(len(self.train) / batch_size)

    def batch(self, step: int, size: int) -> list[Example]:
        """The examples of a step, counted from 1. An epoch's last step takes what is left."""
        epoch, index = divmod(step - 1, self.steps_in_epoch(size))
        return [self.train[row] for row in self.order.epoch(epoch)[index * size : (index + 1) * size]]

    def endless_batch(self, step: int, size: int) -> list[Example]:
        """Always `size` examples: the next epoch starts where the last one ends."""
        places = (divmod(place, len(self.train)) for place in range((step - 1) * size, step * size))
        return [self.train[self.order.epoch(epoch)[index]] for epoch, index in places]


def _split(
    examples: Examples, share: float, key: str, seed: int, strata: list[str] | None
) -> tuple[Examples, Examples]:
    if len(examples) < 2:
        raise InputError(f"`{key}`: one example cannot be split. Add data, or remove the key.")
    count = min(max(round(share * len(examples)), 1), len(examples) - 1)
    order = stream(f"{key} split", seed).permutation(len(examples))
    if strata:
        # Each class's examples are spread evenly along the order.
        # Its last comes at the very end, to be trained on.
        sizes, seen, moments = Counter(strata), Counter[str](), []
        for name in (strata[index] for index in order):
            seen[name] += 1
            moments.append(1.0 if seen[name] == sizes[name] else (seen[name] - 0.5) / sizes[name])
        order = order[np.argsort(moments, kind="stable")]
    return examples.subset(np.sort(order[count:])), replace(examples.subset(np.sort(order[:count])), notes=[])
