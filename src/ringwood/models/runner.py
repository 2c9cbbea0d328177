"""Puts networks on the hardware, and runs any amount of work through them in micro-batches."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ringwood.config.schema import Config
from ringwood.forest import packing
from ringwood.forest.batch import Branch, Forest
from ringwood.forest.packing import Group
from ringwood.models.hardware import Hardware
from ringwood.models.networks import Network
from ringwood.parallel.mesh import Mesh

N = TypeVar("N", bound=Network)

# A CPU's matrix products gain nothing from micro-batches whose activations are larger than this.
CPU_ACTIVATION_BYTES = 2.5e9
MICRO_TOKENS_RANGE = (128, 16_384)


class Runner:
    def __init__(self, config: Config, mesh: Mesh) -> None:
        self.config = config
        self.mesh = mesh
        self.hardware = Hardware.choose(config.train, mesh)
        self.networks: dict[str, Network] = {}

    @property
    def frozen_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.config.model.dtype == "bfloat16" else self.hardware.weight_dtype

    def place(self, name: str, network: N, *, trained: bool) -> N:
        network.requires_grad_(trained)
        if trained and self.config.train.recompute:
            network.recompute_layers()
        network.device = self.hardware.device
        network.autocast = self.hardware.precision == "bfloat16"
        self.networks[name] = network.to(network.device)
        return network

    @property
    def micro_tokens(self) -> int:
        return self.config.train.micro_tokens or self._fitting_tokens()

    def micro_batches(self, network: Network, groups: Sequence[Group]) -> Iterator[tuple[list[int], Forest]]:
        """This rank's forests, each with the indices of the groups in it."""
        merge = network.merges
        for indices in packing.pack(groups, range(len(groups)), self.micro_tokens, merge=merge):
            yield indices, Forest.of([branch for index in indices for branch in groups[index]], merge=merge)

    @torch.no_grad()
    def infer(self, network: Network, branches: Sequence[Branch], **options: Any) -> list[Tensor]:
        """The network's values at each branch's targets, on the CPU."""
        network.eval()
        values: dict[int, Tensor] = {}
        for indices, forest in self.micro_batches(network, [[branch] for branch in branches]):
            parts = network(forest, **options).cpu().split([len(branch.rows) for branch in forest.branches])
            values.update(zip(indices, parts, strict=True))
        return self.mesh.merge(values)

    def _fitting_tokens(self) -> int:
        """As many tokens as fit in half of the memory that weights, gradients and AdamW leave."""
        fixed = sum(
            weight.nbytes * (4 if weight.requires_grad else 1)
            for network in self.networks.values()
            for weight in network.parameters()
        )
        budget = (self.hardware.memory - fixed) / 2
        if self.hardware.device.type == "cpu":
            budget = min(budget, CPU_ACTIVATION_BYTES)
        tokens = budget / max(self._bytes_per_token(network) for network in self.networks.values())
        fewest, most = MICRO_TOKENS_RANGE
        return max(fewest, min(most, int(tokens) // 64 * 64))

    def _bytes_per_token(self, network: Network) -> int:
        """A layer keeps about 32 values for each hidden unit, and the head three copies of the logits."""
        config = network.model.config.get_text_config()
        layers = config.num_hidden_layers
        kept = 32 + layers if self.config.train.recompute else 32 * layers
        return self.hardware.weight_dtype.itemsize * (kept * config.hidden_size + 3 * config.vocab_size)
