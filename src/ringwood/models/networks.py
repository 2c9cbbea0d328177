"""The root modules. Each maps a forest to a value for each target: objectives see no layers or logits."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from ringwood.forest.batch import Branch, Forest
from ringwood.forest.row import Part, Row, whole
from ringwood.models.distribution import UNCHANGED, Distribution

# The most logits that exist as temporaries at once.
LOGITS_IN_A_CHUNK = 2**24


class Network(nn.Module):
    causal = True
    filler = Branch.read_at_end([0])
    """The least that the network can run on."""

    def __init__(self, model: PreTrainedModel, *, has_dropout: bool) -> None:
        super().__init__()
        self.model = model
        self.has_dropout = has_dropout
        self.obstacle: str | None = "it has not been proved"
        """Why the model must run one sequence at a time; None once the flat row is proved right for it."""
        self.device = torch.device("cpu")
        self.autocast = False
        self.recomputes = False
        self.lay_out: Callable[[Forest, torch.device], Part] = whole

    @property
    def flat(self) -> bool:
        return self.obstacle is None

    @property
    def merges(self) -> bool:
        """Under dropout each sequence needs noise of its own, so prefixes are not shared."""
        return self.flat and self.causal and not (self.training and self.has_dropout)

    @property
    def layers(self) -> list[nn.Module]:
        """The repeated blocks: the list of modules that holds the most weights."""
        stacks = [module for module in self.model.modules() if isinstance(module, nn.ModuleList)]
        return list(max(stacks, key=lambda stack: sum(w.numel() for w in stack.parameters()), default=[]))

    def recompute_layers(self) -> None:
        """Keep only each layer's input for the backward pass, which then runs the layer again."""
        self.recomputes = True
        for layer in self.layers:
            layer.forward = partial(_recomputed, layer.forward)

    def arithmetic(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16) if self.autocast else nullcontext()

    def hidden(self, row: Row) -> Tensor:
        return self.model.base_model(**row.inputs).last_hidden_state[0, row.targets]

    def ids(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.int64, device=self.device)


class LanguageModel(Network):
    """Gives each target's log-probability."""

    plain_head = False
    """Whether the logits are just the output layer of the last hidden state, with no scale or cap."""

    def forward(self, forest: Forest, distribution: Distribution = UNCHANGED) -> Tensor:
        with self.arithmetic():
            if not self.flat:
                return torch.cat([self._alone(branch, distribution) for branch in forest.branches])
            part = self.lay_out(forest, self.device)
            return part.collect(torch.cat(list(self._in_chunks(part, distribution))))

    @property
    def end_tokens(self) -> set[int]:
        ends = self.model.generation_config.eos_token_id
        return set(ends) if isinstance(ends, list) else {ends} - {None}

    def end_answers_with(self, token: int) -> None:
        """Recorded in the generation config, so that the saved model stops there in transformers too."""
        if token not in self.end_tokens:
            self.model.generation_config.eos_token_id = [token, *sorted(self.end_tokens)]

    def logits(self, row: Row) -> Tensor:
        with self.arithmetic():
            return self.model(**row.inputs, logits_to_keep=row.targets).logits[0]

    def _in_chunks(self, part: Part, distribution: Distribution) -> Iterator[Tensor]:
        if not self.plain_head:
            yield distribution.of_labels(self.logits(part.row), part.labels)
            return
        head = self.model.get_output_embeddings()

        def project(hidden: Tensor, labels: Tensor) -> Tensor:
            return distribution.of_labels(head(hidden), labels)

        size = max(LOGITS_IN_A_CHUNK // head.weight.shape[0], 256)
        for chunk in zip(self.hidden(part.row).split(size), part.labels.split(size), strict=True):
            yield _recomputed(project, *chunk) if self.recomputes else project(*chunk)

    def _alone(self, branch: Branch, distribution: Distribution) -> Tensor:
        logits = self.model(input_ids=self.ids(branch.tokens)[None], use_cache=False).logits
        return distribution.of_labels(logits[0, self.ids(branch.rows)], self.ids(branch.labels))


class Scorer(Network):
    """Gives each target's scores, one for each of the model's labels."""

    reads_any_token = False
    """Whether it is a decoder with a plain score head. Any other classifier scores only a whole sequence."""

    def forward(self, forest: Forest) -> Tensor:
        if not self.reads_any_token:
            return self._whole_sequences(forest)
        if not self.flat:
            with self.arithmetic():
                hidden = torch.cat([self._alone(branch) for branch in forest.branches])
            return self._score(hidden)
        part = self.lay_out(forest, self.device)
        with self.arithmetic():
            hidden = self.hidden(part.row)
        return part.collect(self._score(hidden))

    def _score(self, hidden: Tensor) -> Tensor:
        # Outside autocast: a loss takes the difference of two scores, and bfloat16 would round it away.
        return _widened(self.model.score(hidden.to(self.model.score.weight.dtype)))

    def _alone(self, branch: Branch) -> Tensor:
        output = self.model.base_model(input_ids=self.ids(branch.tokens)[None], use_cache=False)
        return output.last_hidden_state[0, self.ids(branch.rows)]

    def _whole_sequences(self, forest: Forest) -> Tensor:
        """Sequences of one length run together, which needs no padding."""
        of_length = defaultdict(list)
        for index, branch in enumerate(forest.branches):
            # transformers' decoders refuse a batch unless their config names a pad token.
            alone = index if self.model.config.pad_token_id is None else None
            of_length[len(branch.tokens), alone].append(index)
        scores: dict[int, Tensor] = {}
        for indices in of_length.values():
            tokens = self.ids(np.stack([forest.branches[index].tokens for index in indices]))
            with self.arithmetic():
                logits = self.model(input_ids=tokens, attention_mask=torch.ones_like(tokens)).logits
            scores.update(zip(indices, logits, strict=True))
        return _widened(torch.stack([scores[index] for index in range(len(scores))]))


def _recomputed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return function(*args, **kwargs)
    return checkpoint(function, *args, use_reentrant=False, **kwargs)


def _widened(scores: Tensor) -> Tensor:
    return scores.to(torch.promote_types(scores.dtype, torch.float32))
