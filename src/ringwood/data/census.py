"""What the training records say of a labelling, gathered in one pass that keeps none of them."""

from array import array
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ringwood.data import labels
from ringwood.data.labelled import Labelled


@dataclass
class Census:
    is_regression: bool
    size: int = 0
    firsts: dict[str, Labelled] = field(default_factory=dict)
    """The first record with each label, by the label's text."""
    counts: Counter[str] = field(default_factory=Counter)
    tags: Counter[str] = field(default_factory=Counter)
    numbers: array = field(default_factory=lambda: array("d"))
    """A regression's targets, which may all differ, and so are not counted."""
    dense: array = field(default_factory=lambda: array("d"))

    def add(self, record: Labelled) -> None:
        self.size += 1
        self.tags.update(record.tags or ())
        self.dense.extend(record.text.dense)
        if self.is_regression:
            self.numbers.append(labels.truth(record, "regression", None))
        else:
            self.firsts.setdefault(label := repr(record.label), record)
            self.counts[label] += 1

    @property
    def dense_scale(self) -> list[list[float]]:
        return _scale(np.reshape(self.dense, (self.size, -1)))

    @property
    def target_scale(self) -> list[float]:
        return _scale(np.reshape(self.numbers, (-1, 1)))[0]

    def classes(self, separator: str | None = None) -> Counter[str]:
        """How many records have each class."""
        found = Counter[str]()
        for label, record in self.firsts.items():
            found.update(dict.fromkeys(labels.as_list(record.label, separator), self.counts[label]))
        return found


def _scale(values: np.ndarray) -> list[list[float]]:
    """The mean and deviation of each column."""
    mean, deviation = values.mean(0), values.std(0)
    return np.stack([mean, np.where(deviation > 0, deviation, 1)], 1).tolist()
