"""Next-token logits for many growing sequences, from a key-value cache."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import Cache

from ringwood.forest import packing
from ringwood.forest.batch import Branch, Forest, Ids
from ringwood.forest.cache import DecodingCache
from ringwood.forest.row import Row, whole
from ringwood.models.networks import LanguageModel

Next = tuple[list[int], Tensor]
"""The unfinished rows, and the logits of each."""


class Decoding(Protocol):
    def start(self) -> Next: ...

    def step(self, tokens: dict[int, int]) -> Next:
        """Add a token to each of these rows. The others are finished."""


class BatchedDecoding:
    """All rows in one forward pass. Equal prompts, and equal prefixes, are read once."""

    def __init__(
        self, model: LanguageModel, prompts: Sequence[Ids], new_tokens: int, micro_tokens: int
    ) -> None:
        self.model = model
        self.prompts = [Branch.read_at_end(prompt) for prompt in prompts]
        self.micro_tokens = micro_tokens
        self.cache = DecodingCache([len(prompt) for prompt in prompts], new_tokens, model.device)

    def start(self) -> Next:
        order, logits = [], []
        groups = [[prompt] for prompt in self.prompts]
        for rows in packing.pack(groups, range(len(groups)), self.micro_tokens, merge=True):
            forest = Forest.of([self.prompts[row] for row in rows])
            row = whole(forest, self.model.device).row
            logits.append(
                self.model.logits(replace(row, attend=self.cache.recording(row.attend, forest, rows)))
            )
            order += rows
        return order, torch.cat(logits)

    def step(self, tokens: dict[int, int]) -> Next:
        self.cache.drop(set(self.cache.rows) - tokens.keys())
        rows, ids = self.cache.rows, self.model.ids
        row = Row(ids([tokens[row] for row in rows]), self.cache.advance(), ids(range(len(rows))), self.cache)
        with _weights_first(self.model):
            return rows, self.model.logits(row)


class SeparateDecoding:
    """One row at a time, on the model's own attention and cache."""

    def __init__(self, model: LanguageModel, prompts: Sequence[Ids]) -> None:
        self.model = model
        self.sequences = [prompt.tolist() for prompt in prompts]
        self.caches: dict[int, dict[str, Cache]] = {}

    def start(self) -> Next:
        distinct = {tuple(tokens): tokens for tokens in self.sequences}
        read = {key: self._read(tokens, {}) for key, tokens in distinct.items()}
        results = [read[tuple(tokens)] for tokens in self.sequences]
        self.caches = {row: copy.deepcopy(cache) for row, (_, cache) in enumerate(results)}
        return list(self.caches), torch.stack([logits for logits, _ in results])

    def step(self, tokens: dict[int, int]) -> Next:
        results = {}
        for row, token in tokens.items():
            self.sequences[row].append(token)
            results[row] = self._read([token] if self.caches[row] else self.sequences[row], self.caches[row])
        self.caches = {row: cache for row, (_, cache) in results.items()}
        return list(results), torch.stack([logits for logits, _ in results.values()])

    def _read(self, tokens: list[int], cache: dict[str, Cache]) -> tuple[Tensor, dict[str, Cache]]:
        with self.model.arithmetic():
            output = self.model.model(input_ids=self.model.ids([tokens]), use_cache=True, **cache)
        # Each model takes its cache back under the name that it returns it by.
        return output.logits[0, -1].clone(), {
            name: value for name, value in output.items() if isinstance(value, Cache)
        }


@contextmanager
def _weights_first(model: LanguageModel) -> Iterator[None]:
    """For a few rows, a CPU computes `W @ x.T` much faster than the usual `x @ W.T`."""
    layers: list[Any] = (
        [layer for layer in model.modules() if type(layer) is nn.Linear] if model.device.type == "cpu" else []
    )
    for layer in layers:
        layer.forward = partial(_transposed_linear, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _transposed_linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    outputs = torch.mm(layer.weight, inputs.reshape(-1, inputs.shape[-1]).T).T.contiguous()
    return (outputs if layer.bias is None else outputs.add_(layer.bias)).view(*inputs.shape[:-1], -1)
