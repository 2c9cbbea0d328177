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
    def step(self, tokens: dict[int, int], prompts: dict[int, Ids]) -> Next:
        """Add a token to each of these rows, and start those. Any other row is finished."""


class BatchedDecoding:
    """All rows in one forward pass. Equal prompts, and equal prefixes, are read once."""

    def __init__(self, model: LanguageModel, micro_tokens: int) -> None:
        self.model = model
        self.micro_tokens = micro_tokens
        self.cache = DecodingCache(model.device)
        self.linear = [
            layer for layer in model.modules() if type(layer) is nn.Linear and layer.weight.is_contiguous()
        ]

    def step(self, tokens: dict[int, int], prompts: dict[int, Ids]) -> Next:
        self.cache.keep(tokens)
        parts = [self._extend(tokens)] if tokens else []
        parts += self._start(prompts) if prompts else []
        return _joined(parts)

    def _start(self, prompts: dict[int, Ids]) -> Iterator[Next]:
        self.cache.admit({row: len(prompt) for row, prompt in prompts.items()})
        rows, groups = list(prompts), [[Branch.read_at_end(prompt)] for prompt in prompts.values()]
        for indices in packing.pack(groups, range(len(groups)), self.micro_tokens, merge=True):
            forest, own = (
                Forest.of([groups[index][0] for index in indices]),
                [rows[index] for index in indices],
            )
            row = whole(forest, self.model.device).row
            yield own, self.model.logits(replace(row, attend=self.cache.recording(row.attend, forest, own)))

    def _extend(self, tokens: dict[int, int]) -> Next:
        rows, ids = self.cache.rows, self.model.ids
        row = Row(ids([tokens[row] for row in rows]), self.cache.advance(), ids(range(len(rows))), self.cache)
        with _weights_first(self.linear if self.model.device.type == "cpu" else []):
            return rows, self.model.logits(row)


class SeparateDecoding:
    """One row at a time, on the model's own attention and cache."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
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


@contextmanager
def _weights_first(layers: Sequence[Any]) -> Iterator[None]:
    """For a few rows, a CPU computes `W @ x.T` much faster than the usual `x @ W.T`."""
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
