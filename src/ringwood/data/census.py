"""What the training records say of a labelling, gathered in one pass that keeps none of them."""

from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from ringwood.data.labelled import Labelled
from ringwood.data.labels import Scheme
from ringwood.portable import Text

REGRESSION, NO_TEXT = Scheme("regression"), Text("")


@dataclass
class Census:
    is_regression: bool
    size: int = 0
    firsts: dict[str, Labelled] = field(default_factory=dict)
    """The first record with each label, by the label's repr. Soft labels may all differ, so texts go."""
    counts: Counter[str] = field(default_factory=Counter)
    tags: Counter[str] = field(default_factory=Counter)
    most_tags: int = 0
    """In one record."""
    odd_words: Counter[str] = field(default_factory=Counter)
    """The tagged words that have more than ASCII letters and digits."""
    numbers: array = field(default_factory=lambda: array("d"))
    """A regression's targets, which may all differ, and so are not counted."""
    dense: array = field(default_factory=lambda: array("d"))

    def add(self, record: Labelled) -> None:
        self.size += 1
        self.tags.update(record.tags or ())
        if record.tags:
            self.most_tags = max(self.most_tags, len(record.tags))
            self.odd_words.update(w for w in record.text.split if not (w.isascii() and w.isalnum()))
        self.dense.extend(record.text.dense)
        if self.is_regression:
            self.numbers.append(REGRESSION.truth(record))
        else:
            if (label := repr(record.label)) not in self.firsts:
                self.firsts[label] = Labelled(NO_TEXT, record.label, place=record.place)
            self.counts[label] += 1

    @property
    def dense_scale(self) -> list[list[float]]:
        return _scale(np.reshape(self.dense, (self.size, -1)))

    @property
    def target_scale(self) -> list[float]:
        return _scale(np.reshape(self.numbers, (-1, 1)))[0]

    def classes(self, scheme: Scheme) -> Counter[str]:
        """How many records have each class. A soft label counts by its share."""
        found = defaultdict[str, float](float)
        for label, record in self.firsts.items():
            for name, share in scheme.shares(record).items():
                found[name] += share * self.counts[label]
        return Counter({name: round(count) for name, count in found.items()})


def _scale(values: np.ndarray) -> list[list[float]]:
    """The mean and deviation of each column."""
    mean, deviation = values.mean(0), values.std(0)
    return np.stack([mean, np.where(deviation > 0, deviation, 1)], 1).tolist()
