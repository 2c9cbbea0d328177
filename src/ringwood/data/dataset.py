"""A `data` block's examples, and which of them each step takes."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringwood.config.schema import Config, DataConfig
from ringwood.data.files import Source
from ringwood.data.messages import BadRecord
from ringwood.data.readers import Example, Reader
from ringwood.data.store import Examples, open_examples, tokenize
from ringwood.errors import InputError
from ringwood.parallel.mesh import Mesh
from ringwood.randomness import stream


def sources(block: str, settings: DataConfig) -> dict[str, Source]:
    parts = {"train": settings.train, "eval": settings.eval}
    return {
        part: Source(f"{block}.{part}", items, settings)
        for part, items in parts.items()
        if isinstance(items, list)
    }


def is_continuation(settings: DataConfig, reader: type[Reader[Any]]) -> bool:
    """Whether the data are bare prompts to continue, to judge by the first record."""
    for record in sources("data", settings)["train"].records(paragraphs=reader.paragraphs):
        with suppress(BadRecord):  # It is reported, with the others, when the file is read.
            return reader.continues(reader.parse(record, settings))
    return False


@dataclass(frozen=True)
class Dataset:
    block: str
    train: Examples
    held_out: Examples | None
    seed: int
    shuffle: bool

    @classmethod
    def load(cls, block: str, reader: Reader[Any], config: Config, mesh: Mesh) -> "Dataset":
        parts = {}
        for part, source in sources(block, reader.settings).items():
            parts[part] = open_examples(mesh.once_on_each_machine(partial(tokenize, source, reader)))
        train, held_out = parts["train"], parts.get("eval")
        if isinstance(share := reader.settings.eval, float):
            if len(train) < 2:
                raise InputError(f"`{block}.eval`: one example cannot be split. Add data, or remove the key.")
            count = min(max(round(share * len(train)), 1), len(train) - 1)
            order = stream(f"{block} split", config.seed).permutation(len(train))
            held_out = replace(train.subset(np.sort(order[:count])), notes=[])
            train = train.subset(np.sort(order[count:]))
        return cls(block, train, held_out, config.seed, config.train.shuffle)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.train.columns + (self.held_out.columns if self.held_out else [])))

    def steps_in_epoch(self, batch_size: int) -> int:
        return math.ceil(len(self.train) / batch_size)

    def batch(self, step: int, size: int) -> list[Example]:
        """The examples of a step, counted from 1. An epoch's last step takes what is left."""
        epoch, index = divmod(step - 1, self.steps_in_epoch(size))
        return [self.train[row] for row in self._order(epoch)[index * size : (index + 1) * size]]

    def endless_batch(self, step: int, size: int) -> list[Example]:
        """Always `size` examples: the next epoch starts where the last one ends."""
        places = (divmod(place, len(self.train)) for place in range((step - 1) * size, step * size))
        return [self.train[self._order(epoch)[index]] for epoch, index in places]

    def _order(self, epoch: int) -> NDArray[np.int64]:
        return _order(self.block, self.seed, epoch, len(self.train), self.shuffle)


@lru_cache(maxsize=4)
def _order(block: str, seed: int, epoch: int, count: int, shuffle: bool) -> NDArray[np.int64]:
    return stream(f"{block} order", seed, epoch).permutation(count) if shuffle else np.arange(count)
