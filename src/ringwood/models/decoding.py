"""Next-token logits for many growing sequences, from a key-value cache."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Protocol

import torch
from torch import Tensor
from transformers import Cache

from ringwood.forest import packing
from ringwood.forest.batch import Branch, Forest, Ids
from ringwood.forest.cache import DecodingCache, Extents, Reading
from ringwood.forest.row import Row, whole
from ringwood.models.matrices import Matrices
from ringwood.models.networks import LanguageModel
from ringwood.models.replay import Recorder, Step

type Next = tuple[list[int], Tensor]
"""The unfinished rows, and the logits of each."""


class Decoding(Protocol):
    def step(self, tokens: dict[int, int], prompts: dict[int, Ids]) -> Next:
        """Add a token to each of these rows, and start those. Any other row is finished."""

    def clear(self) -> None: ...


class BatchedDecoding:
    """All rows in one forward pass. Equal prompts, and equal prefixes, are read once."""

    def __init__(self, model: LanguageModel, micro_tokens: int) -> None:
        self.model = model
        self.micro_tokens = micro_tokens
        self.recorder = Recorder(model.device)
        self.matrices = Matrices(model, torch.bfloat16 if model.autocast else None)
        self.clear()

    def clear(self) -> None:
        self.cache = DecodingCache(self.model.device)
        self.extents: Extents = []
        self.run: Step | None = None

    def step(self, tokens: dict[int, int], prompts: dict[int, Ids]) -> Next:
        self.cache.keep(tokens)
        parts = [self._extend(tokens)] if tokens else []
        parts += self._start(prompts) if prompts else []
        return _joined(parts)

    def _start(self, prompts: dict[int, Ids]) -> Iterator[Next]:
        self.cache.admit({row: len(prompt) for row, prompt in prompts.items()})
        rows, groups = list(prompts), [[Branch.read_at_end(prompt)] for prompt in prompts.values()]
        for indices in packing.pack(groups, range(len(groups)), self.micro_tokens, merge=True):
            forest = Forest.of([groups[index][0] for index in indices])
            own = [rows[index] for index in indices]
            row = whole(forest, self.model.device).row
            yield own, self.model.logits(replace(row, attend=self.cache.recording(row.attend, forest, own)))

    def _extend(self, tokens: dict[int, int]) -> Next:
        extents = self.cache.advance(steady=self.recorder.works)
        columns: list[tuple[int, int, int]] = []
        places = {}
        for bucket, count, _ in extents:
            slot = bucket.used - 1
            for row, first in zip(bucket.rows, bucket.first, strict=True):
                places[row] = len(columns)
                columns.append((tokens[row], slot - first, slot))
            columns += [(0, 0, slot)] * (count - len(bucket.rows))  # Finished rows that still have a place.
        inputs = self.model.ids(list(zip(*columns, strict=True)))
        if self.run is None or extents != self.extents:
            step = partial(_next_logits, self.model, self.matrices, extents)
            self.extents, self.run = extents, self.recorder.replaying(step, inputs)
        return list(places), self.run(inputs).index_select(0, self.model.ids(list(places.values())))


class SeparateDecoding:
    """One row at a time, on the model's own attention and cache."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self.clear()

    def clear(self) -> None:
        self.sequences: dict[int, list[int]] = {}
        self.caches: dict[int, dict[str, Cache]] = {}

    def step(self, tokens: dict[int, int], prompts: dict[int, Ids]) -> Next:
        self.sequences = {row: [*self.sequences[row], token] for row, token in tokens.items()}
        results = {
            row: self._read([token] if self.caches[row] else self.sequences[row], self.caches[row])
            for row, token in tokens.items()
        }
        self.sequences |= {row: prompt.tolist() for row, prompt in prompts.items()}
        read = {key: self._read(list(key), {}) for key in {tuple(self.sequences[row]) for row in prompts}}
        results |= {row: copy.deepcopy(read[tuple(self.sequences[row])]) for row in prompts}
        self.caches = {row: cache for row, (_, cache) in results.items()}
        return _joined([([row], logits[None]) for row, (logits, _) in results.items()])

    def _read(self, tokens: list[int], cache: dict[str, Cache]) -> tuple[Tensor, dict[str, Cache]]:
        with self.model.arithmetic():
            output = self.model.model(input_ids=self.model.ids([tokens]), use_cache=True, **cache)
        # Each model takes its cache back under the name that it returns it by.
        return output.logits[0, -1].clone(), {
            name: value for name, value in output.items() if isinstance(value, Cache)
        }


def _joined(parts: list[Next]) -> Next:
    if len(parts) < 2:
        return parts[0] if parts else ([], torch.zeros(0))
    return [row for rows, _ in parts for row in rows], torch.cat([logits for _, logits in parts])


def _next_logits(model: LanguageModel, matrices: Matrices, extents: Extents, inputs: Tensor) -> Tensor:
    tokens, positions, slots = inputs
    every = torch.arange(len(tokens), device=tokens.device)
    with matrices.in_use():
        return model.logits(Row(tokens, positions, every, Reading(extents, positions, slots)))
