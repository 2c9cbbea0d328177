"""A `data` block's examples, and which of them each step takes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ringwood.config.schema import Config, DataConfig
from ringwood.data.examples import Example, Examples, Indices
from ringwood.data.files import Source
from ringwood.errors import InputError
from ringwood.randomness import stream

Read = Callable[[Source], Examples]


def sources(block: str, settings: DataConfig) -> dict[str, Source]:
    parts = {"train": settings.train, "eval": settings.eval}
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
    order: Order

    @classmethod
    def load(cls, block: str, settings: DataConfig, read: Read, config: Config) -> "Dataset":
        given = sources(block, settings)
        entries = [[item] for item in settings.train] if settings.weights else [settings.train]
        parts = [read(replace(given["train"], items=items)) for items in entries]
        held_out = read(given["eval"]) if "eval" in given else None
        if isinstance(share := settings.eval, float):
            splits = [_split(part, share, block, config.seed) for part in parts]
            parts, held_out = [kept for kept, _ in splits], Examples.joined([held for _, held in splits])
        weights = tuple(settings.weights or [1])
        order = Order(block, config.seed, config.train.shuffle, tuple(map(len, parts)), weights)
        return cls(block, Examples.joined(parts), held_out, order)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.train.columns + (self.held_out.columns if self.held_out else [])))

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


def _split(examples: Examples, share: float, block: str, seed: int) -> tuple[Examples, Examples]:
    if len(examples) < 2:
        raise InputError(f"`{block}.eval`: one example cannot be split. Add data, or remove the key.")
    count = min(max(round(share * len(examples)), 1), len(examples) - 1)
    order = stream(f"{block} split", seed).permutation(len(examples))
    return examples.subset(np.sort(order[count:])), replace(examples.subset(np.sort(order[:count])), notes=[])
