"""The root modules. Each maps a forest to a value for each target: objectives see no layers or logits."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from ringwood.config.model import ModelConfig
from ringwood.forest.batch import Branch, Forest, Ids, sent
from ringwood.forest.row import Part, Row, whole
from ringwood.models.distribution import UNCHANGED, Distribution
from ringwood.models.lora import Adapter
from ringwood.models.positions import first_position
from ringwood.models.small import Small
from ringwood.models.sparing import only_for_targets
from ringwood.models.tokens import has_unlearnt_rows, row_pace

# The most logits that exist as temporaries at once.
LOGITS_IN_A_CHUNK = {"cpu": 2**24, "mps": 2**24, "cuda": 2**27}
# Up to this share of targets, skipping the other rows in the last layer repays its copies.
SPARING_SHARE = 0.75


class Network(nn.Module):
    causal = True
    filler = Branch.read_at_end([0])
    """The least that the network can run on."""
    logits_per_token = 0.0
    """The share of tokens that are projected onto the vocabulary."""

    def __init__(self, model: PreTrainedModel, *, has_dropout: bool) -> None:
        super().__init__()
        self.model = model
        self.heads: Any = nn.ModuleDict()
        """What we add to the model, and save beside it."""
        self.adapter: Adapter | None = None
        self.first_position = first_position(model)
        self.has_types = getattr(model.config, "type_vocab_size", 0) > 1
        self.vocabulary_size: int = model.config.get_text_config().vocab_size
        self.has_dropout = has_dropout
        self.obstacle: str | None = "it has not been proved"
        """Why the model must run one sequence at a time; None once the flat row is proved right for it."""
        self.device = torch.device("cpu")
        self.new_weights: set[str] = set()
        """The weights of a pretrained model's new head."""
        self.pace: float | None = None
        """Their rate as a multiple of the others', where the task does not decide it."""
        self.replicas = 1
        """How many ranks hold the values of each target, once a ring has collected them."""
        self.autocast = False
        self.recomputes = False
        self.adds_gradients = False
        """Whether the backward pass adds into gradients that must already be there."""
        self.lay_out: Callable[[Forest, torch.device], Part] = whole

    @property
    def flat(self) -> bool:
        return self.obstacle is None

    @property
    def is_small(self) -> bool:
        """One of our own models, which have no attention layers."""
        return isinstance(self.model, Small)

    @property
    def merges(self) -> bool:
        """Under dropout each sequence needs noise of its own, so prefixes are not shared."""
        return self.flat and self.causal and not (self.training and self.has_dropout)

    @cached_property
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

    def add_head(self, name: str, head: nn.Module, *, wide: bool = False) -> None:
        """A `wide` one works on finished scores, which are at least float32."""
        for layer in head.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)
        self.heads[name] = head.to(
            torch.promote_types(self.model.dtype, torch.float32) if wide else self.model.dtype
        )

    def adapt(self, settings: ModelConfig, dtype: torch.dtype, marks: set[int]) -> None:
        """Freeze the model, and train an adapter and the heads, in `dtype`.

        `marks` are the special tokens in use. Unless the model knows them all, their rows are trained too.
        """
        tokens = marks if marks and not self.knows(marks) else set()
        self.adapter = Adapter(self.model, self.layers, self.own_heads(), tokens, settings)
        for weight in self.parameters():
            if weight.requires_grad:
                weight.data = weight.data.to(dtype)
        self.train(self.training)

    def knows(self, tokens: set[int]) -> bool:
        layers = (self.model.get_input_embeddings(), self.model.get_output_embeddings())
        return not any(has_unlearnt_rows(table, tokens) for table in {each.weight for each in layers if each})

    def plain_copy(self) -> Self:
        """For one process's CPU, in at least float32: bfloat16 would round most of a merged adapter away.

        It shares the weights that are like that already.
        """
        replaced: dict[int, Any] = {
            id(w): nn.Parameter(w.detach().to("cpu", torch.promote_types(w.dtype, torch.float32)))
            for w in self.parameters()
        }
        network = copy.deepcopy(self, replaced | {id(self.lay_out): whole}).cpu()
        network.device, network.autocast, network.replicas = torch.device("cpu"), False, 1
        return network

    def own_heads(self) -> list[str]:
        """The model's modules that LoRA trains whole."""
        return []

    def bytes_per_token(self, *, recompute: bool) -> int:
        """A layer keeps about 32 values for each hidden unit, and the head three copies of the logits."""
        config = self.model.config.get_text_config()
        kept = 32 + config.num_hidden_layers if recompute else 32 * config.num_hidden_layers
        values = kept * config.hidden_size + int(3 * self.logits_per_token * config.vocab_size)
        return values * max(self.model.dtype.itemsize, 4)

    def run(self, model: nn.Module, row: Row, **options: Any) -> Any:
        """The model or its base, on a flat row. Only the targets' results are meaningful."""
        targets = row.distinct_targets
        if self.recomputes or targets is None or len(targets) > SPARING_SHARE * len(row.tokens):
            return model(**self._inputs(row), **options)
        with only_for_targets(self.layers[-1], row, targets) as spared:
            return model(**self._inputs(spared), **options)

    def _inputs(self, row: Row) -> dict[str, Any]:
        positions = row.positions + self.first_position if self.first_position else row.positions
        inputs = {"input_ids": row.tokens[None], "position_ids": positions[None], "attend": row.attend}
        if self.has_types and row.types is not None:
            inputs["token_type_ids"] = row.types[None]
        return inputs | {"use_cache": False}

    def own_inputs(self, branches: Sequence[Branch]) -> dict[str, Any]:
        """The model's keywords for a padded batch, under its own attention."""
        lengths = np.array([len(branch.tokens) for branch in branches])
        mask = np.arange(lengths.max()) < lengths[:, None]

        def spread(rows: list[Ids]) -> Tensor:
            table = np.zeros(mask.shape, np.int64)
            table[mask] = np.concatenate(rows)
            return self.ids(table)

        inputs = {
            "input_ids": spread([branch.tokens for branch in branches]),
            "attention_mask": self.ids(mask),
        }
        if self.has_types:
            inputs["token_type_ids"] = spread([branch.types for branch in branches])
        return inputs

    def aimed(self, forest: Forest) -> Forest:
        """The forest with only the targets that this network can read."""
        return forest

    def counted_once(self, values: Tensor) -> Tensor:
        """For what every rank of a ring computes alike, whose gradients will be summed."""
        return values.detach() + (values - values.detach()) / self.replicas

    @contextmanager
    def only_targets(self, row: Row) -> Iterator[list[Tensor]]:
        """The model's head is given only the targets' hidden states, which are put in the list too."""
        seen = []

        def keep_targets(base: nn.Module, inputs: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[:, row.targets]
            seen.append(output.last_hidden_state[0])

        with self.model.base_model.register_forward_hook(keep_targets):
            yield seen

    def hidden(self, row: Row) -> Tensor:
        return self.run(self.model.base_model, row).last_hidden_state[0, row.targets]

    def outputs(self, row: Row) -> Tensor:
        """All that the flat row is trusted with. It is proved equal to `own_outputs`."""
        raise NotImplementedError

    def own_outputs(self, branch: Branch) -> Tensor:
        raise NotImplementedError

    def over_vocabulary(
        self, judge: Callable[[Tensor, Tensor], Tensor], hidden: Tensor, labels: Tensor
    ) -> Tensor:
        """`judge(logits, labels)`, a chunk of targets at a time."""
        head = self.model.get_output_embeddings()

        def project(hidden: Tensor, labels: Tensor) -> Tensor:
            return judge(head(hidden), labels)

        size = max(LOGITS_IN_A_CHUNK[self.device.type] // self.vocabulary_size, 512)
        count = max(math.ceil(len(labels) / size), 1)
        chunks = zip(hidden.tensor_split(count), labels.tensor_split(count), strict=True)
        return torch.cat([_recomputed(project, *c) if self.recomputes else project(*c) for c in chunks])

    def ids(self, values: Any) -> Tensor:
        return sent(torch.as_tensor(values, dtype=torch.int64), self.device)


class LanguageModel(Network):
    """Gives each target's log-probability."""

    logits_per_token = 1.0
    plain_head = False
    """Whether the logits are just the output layer of the last hidden state, with no scale or cap."""
    new_ends: frozenset[int] = frozenset()
    """The end tokens that are the template's, and were not the model's."""

    def forward(self, forest: Forest, distribution: Distribution = UNCHANGED) -> Tensor:
        with self.arithmetic():
            if not self.flat:
                return torch.cat([self._alone(branch, distribution) for branch in forest.branches])
            part = self.lay_out(forest, self.device)
            if not self.plain_head:
                return part.collect(distribution.of_labels(self.logits(part.row), part.labels))
            return part.collect(
                self.over_vocabulary(distribution.of_labels, self.hidden(part.row), part.labels)
            )

    @property
    def end_tokens(self) -> set[int]:
        ends = self.model.generation_config.eos_token_id
        return set(ends) if isinstance(ends, list) else {ends} - {None}

    def bytes_per_cached_token(self) -> int:
        config = self.model.config.get_text_config()
        heads = getattr(config, "num_attention_heads", 1)
        size = getattr(config, "head_dim", None) or config.hidden_size // heads
        values = 2 * config.num_hidden_layers * (getattr(config, "num_key_value_heads", None) or heads) * size
        return values * (2 if self.autocast else self.model.dtype.itemsize)

    def end_answers_with(self, token: int) -> None:
        """Recorded in the generation config, so that the saved model stops there in transformers too."""
        if token not in self.end_tokens:
            self.model.generation_config.eos_token_id = [token, *sorted(self.end_tokens)]
            self.new_ends |= {token}

    def adapt(self, settings: ModelConfig, dtype: torch.dtype, marks: set[int]) -> None:
        super().adapt(settings, dtype, marks)
        for name, weight in self.model.named_parameters():
            if ".trainable_tokens_delta." in name:
                self.new_weights.add(name)
                self.pace = row_pace(weight.shape[1])

    def knows(self, tokens: set[int]) -> bool:
        """A model that has never ended an answer as the template does is new to the template."""
        return not self.new_ends and super().knows(tokens)

    def logits(self, row: Row) -> Tensor:
        with self.arithmetic():
            return self.run(self.model, row, logits_to_keep=row.targets).logits[0]

    def outputs(self, row: Row) -> Tensor:
        return self.logits(row)

    def own_outputs(self, branch: Branch) -> Tensor:
        return self.model(**self.own_inputs([branch]), use_cache=False).logits[0]

    def _alone(self, branch: Branch, distribution: Distribution) -> Tensor:
        return distribution.of_labels(
            self.own_outputs(branch)[self.ids(branch.rows)], self.ids(branch.labels)
        )


def _recomputed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return function(*args, **kwargs)
    return checkpoint(function, *args, use_reentrant=False, **kwargs)
