"""Documents -> examples of at most a given length. Every token is in exactly one."""

from itertools import pairwise

import numpy as np

from ringwood.data.corpus.documents import Documents, running_total
from ringwood.data.examples import Example, Indices

# Runs of sentences are found for all documents at once, in as many rounds as the longest has windows.
MOST_ROUNDS = 1024


class Packed:
    """For causal models: windows with equally many targets, each holding one or more documents' tokens."""

    def __init__(self, documents: Documents, limit: int, opening: list[int], end: int) -> None:
        self.documents = documents
        self.opening = np.array(opening, np.int64)
        self.end = end
        # A sequence's first token is read but not predicted.
        self.width = limit - 1
        self.edges = running_total(documents.stops - documents.starts + len(opening))
        total = self.edges[-1]
        self.lengths = np.minimum(total - np.arange(0, total, self.width), self.width) + 1

    def __getitem__(self, row: int) -> Example:
        start, stop = row * self.width, row * self.width + self.lengths[row] - 1
        first, last = np.searchsorted(self.edges, [start, stop - 1], side="right") - 1
        sequences = [
            self._marked(index, max(start - self.edges[index], 0), stop - self.edges[index] + 1)
            for index in range(first, last + 1)
        ]
        return Example(sequences, [np.arange(len(tokens)) > 0 for tokens in sequences])

    def _marked(self, index: int, start: int, stop: int) -> Indices:
        """A slice of the document as it is between its marks."""
        words = self.documents.tokens[self.documents.starts[index] : self.documents.stops[index]]
        lead = len(self.opening)
        inner = words[max(start - lead, 0) : stop - lead]
        ending = [self.end] * int(stop > lead + len(words))
        return np.concatenate([self.opening[start:], inner, np.array(ending, np.int64)])


class Passages:
    """For masked models: a short document whole, and a long one in parts. An example lists its sentences."""

    def __init__(self, documents: Documents, limit: int, *, by_sentence: bool) -> None:
        self.documents = documents
        self.by_sentence = by_sentence
        room = limit - (3 if by_sentence else 2)  # [CLS], and a [SEP] after each half.
        self.starts, self.stops = (
            _sentence_runs(documents, room)
            if by_sentence
            else _parts(documents.starts, documents.stops, room)
        )
        self.lengths = self.stops - self.starts + limit - room

    def __getitem__(self, row: int) -> Example:
        start, stop, sentences = self.starts[row], self.stops[row], self.documents.sentences
        first, last = np.searchsorted(sentences, [start + 1, stop]) if self.by_sentence else (0, 0)
        edges = np.unique([start, *sentences[first:last], stop])
        return Example([self.documents.tokens[a:b].astype(np.int64) for a, b in pairwise(edges)])


def _parts(starts: Indices, stops: Indices, room: int) -> tuple[Indices, Indices]:
    """Each span in the fewest equal parts that fit, so that none is a scrap."""
    counts = -((starts - stops) // room)
    owner = np.repeat(np.arange(len(starts)), counts)
    place = np.arange(len(owner)) - running_total(counts)[owner]
    start, length, count = starts[owner], (stops - starts)[owner], counts[owner]
    return start + length * place // count, start + length * (place + 1) // count


def _sentence_runs(documents: Documents, room: int) -> tuple[Indices, Indices]:
    """As many whole sentences as fit. Only a sentence too long for a window is cut."""
    starts, stops = _parts(documents.starts, documents.stops, room * MOST_ROUNDS)
    runs = [np.zeros((2, 0), np.int64)]
    while len(starts):
        farthest = np.minimum(starts + room, stops)
        boundary = documents.sentences[np.searchsorted(documents.sentences, farthest, side="right") - 1]
        ends = np.where((farthest < stops) & (boundary > starts), boundary, farthest)
        runs.append(np.stack([starts, ends]))
        starts, stops = ends[ends < stops], stops[ends < stops]
    starts, stops = np.sort(np.concatenate(runs, axis=1))
    return starts, stops
