"""A tokenized corpus: one long array of tokens, and where its sentences and documents start."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringwood.data.examples import Indices


@dataclass(frozen=True)
class Documents:
    tokens: NDArray[Any]
    """Bare: the marks that start and end a document are added as it is read."""
    sentences: Indices
    """Where each starts, and then the end of the last."""
    starts: Indices
    stops: Indices

    @classmethod
    def of(cls, tokens: NDArray[Any], sentences: Indices, first_sentences: Indices) -> Documents:
        edges = sentences[first_sentences]
        has_text = edges[:-1] < edges[1:]
        return cls(tokens, sentences, edges[:-1][has_text], edges[1:][has_text])


def running_total(counts: NDArray[Any]) -> Indices:
    """From 0 to the sum."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
