"""Puts networks on the hardware, and runs any amount of work through them in micro-batches."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ringwood.config.schema import Config
from ringwood.forest import packing
from ringwood.forest.batch import Branch, Forest
from ringwood.forest.dropout import quicken_dropout
from ringwood.forest.packing import Group
from ringwood.models.fusing import fuse_layers
from ringwood.models.hardware import Hardware
from ringwood.models.networks import LanguageModel, Network
from ringwood.models.products import quicken_products, store_for_reading
from ringwood.parallel.layout import Layout, local
from ringwood.parallel.mesh import Mesh
from ringwood.parallel.sharding import Sharded

# A CPU's products are at full speed from this many rows. A small model takes more, up to this many bytes of
# activations, to spread the cost of its many short calls.
CPU_TOKENS, CPU_ACTIVATION_BYTES = 512, 0.6e9
MICRO_TOKENS_RANGE = (128, 16_384)
# A cached token takes about this many times less memory than one that is trained on without recomputation.
CACHED_PER_MICRO_TOKEN = 16


class Runner:
    def __init__(self, config: Config, mesh: Mesh, *, learning: bool = True) -> None:
        self.learning = learning
        """False where a finished model is only used."""
        self.config = config
        self.mesh = mesh
        self.hardware = Hardware.choose(config.train, mesh)
        self.layout = Layout(config.parallel, mesh, self.hardware.device)
        self.networks: dict[str, Network] = {}
        self.sharded: dict[Network, Sharded[Any]] = {}

    @property
    def frozen_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.config.model.dtype == "bfloat16" else self.hardware.weight_dtype

    def place[N: Network](self, name: str, network: N, *, trained: bool) -> N:
        """Every kind of parallelism is applied here, to a finished network."""
        layout = self.layout
        if not trained:
            network.requires_grad_(False)
        network.device = self.hardware.device
        network.autocast = self.hardware.precision == "bfloat16" or (
            trained and network.model.dtype == torch.bfloat16
        )
        fuse_layers(network)
        if layout.shards is None:
            network.to(network.device)
        else:
            # One sequence at a time, ranks would run the layers unequally often: only the root is a unit.
            layers = network.layers if network.flat else []
            self.sharded[network] = Sharded(network, layers, layout.shards, offload=layout.offload)
        if network.device.type == "cpu":
            quicken_dropout(network)
            if layout.shards is None and not network.autocast:
                quicken_products(network)
                network.adds_gradients = True
                if not trained:
                    store_for_reading(network)
        if trained and self.config.train.recompute:
            network.recompute_layers()
        if layout.ring and network.flat:
            network.lay_out, network.replicas = layout.ring.lay_out, layout.ring.size
        self.networks[name] = network
        return network

    def whole[N: Network](self, network: N, *, to_save: bool = False) -> AbstractContextManager[N]:
        """The network with all its weights: to decode with on every rank, or to save from the first."""
        if network not in self.sharded:
            return nullcontext(network)
        saver = torch.device("cpu") if self.mesh.is_first else None
        return self.sharded[network].gathered(saver if to_save else network.device)

    @cached_property
    def micro_tokens(self) -> int:
        """Ask only once every network is placed."""
        return self.config.train.micro_tokens or min(self.mesh.gather(self._fitting_tokens()))

    def ring_size(self, network: Network) -> int:
        """How many ranks share each forest. A network that cannot be split takes them all as data ranks."""
        return self.config.parallel.sequence if network.flat else 1

    def shares(self, network: Network, groups: Sequence[Group]) -> list[list[int]]:
        """The indices of the groups for each data rank."""
        costs = [packing.size(group, merge=network.merges) for group in groups]
        return packing.share(costs, self.mesh.size // self.ring_size(network))

    def micro_batches(self, network: Network, groups: Sequence[Group]) -> Iterator[tuple[list[int], Forest]]:
        """This rank's forests, each with the indices of the groups in it. A filler has none."""
        merge, ring = network.merges, self.ring_size(network)
        own = self.shares(network, groups)[self.mesh.rank // ring]
        packs = packing.pack(groups, own, self.micro_tokens * ring, merge=merge)
        if network in self.sharded:  # Every pass gathers weights, so every rank must make as many.
            packs += [[]] * (max(self.mesh.gather(len(packs))) - len(packs))
        for indices in packs:
            branches = [branch for index in indices for branch in groups[index]] or [network.filler]
            yield indices, Forest.of(branches, merge=merge, causal=network.causal)
        if network in self.sharded:
            self.sharded[network].release()

    def infer(self, network: Network, branches: Sequence[Branch], **options: Any) -> list[Tensor]:
        """The network's values at each branch's targets, on the CPU of every rank."""
        return self.infer_groups(network, [[branch] for branch in branches], **options)

    @torch.no_grad()
    def infer_groups(self, network: Network, groups: Sequence[Group], **options: Any) -> list[Tensor]:
        if network.training:
            network.eval()
        values: dict[int, list[Tensor]] = {}
        for indices, forest in self.micro_batches(network, groups):
            parts = iter(
                network(forest, **options).cpu().split([len(branch.rows) for branch in forest.branches])
            )
            # Cloned, because a view would be sent with all of its storage.
            values |= {index: [next(parts).clone() for _ in groups[index]] for index in indices}
        return [part for group in self.mesh.merge(values) for part in group]

    def cached_tokens(self, model: LanguageModel) -> int:
        """How many tokens decoding may keep the keys and values of."""
        fitting = int(self._spare_bytes() / model.bytes_per_cached_token())
        return max(min(self.micro_tokens * CACHED_PER_MICRO_TOKEN, fitting), 1)

    def _spare_bytes(self) -> float:
        """Half of the memory that weights, gradients and AdamW leave."""
        fixed = sum(
            local(weight).nbytes * (4 if weight.requires_grad else 1)
            for network in self.networks.values()
            for weight in network.parameters()
        )
        return (self.hardware.memory - fixed * (not self.layout.offload)) / 2

    def _fitting_tokens(self) -> int:
        recompute = self.config.train.recompute
        each = max(network.bytes_per_token(recompute=recompute) for network in self.networks.values())
        tokens = self._spare_bytes() / each
        if self.hardware.device.type == "cpu":
            # Each micro-batch reads a shared prefix again, and a rollout's sequences share the most.
            enough = CPU_TOKENS * (3 if self.config.rewards else 1)
            tokens = min(tokens, max(enough, CPU_ACTIVATION_BYTES / each))
        fewest, most = MICRO_TOKENS_RANGE
        return max(fewest, min(most, int(tokens) // 64 * 64))
