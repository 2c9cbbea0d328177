"""AdamW, clipping and the schedule, for one trained network."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from ringwood.config.schema import Config, TrainConfig
from ringwood.models.networks import Network
from ringwood.parallel.layout import Layout, local


class Optimizer:
    def __init__(
        self, network: Network, lr: float, settings: TrainConfig, layout: Layout, head_pace: float
    ) -> None:
        self.network = network
        self.layout = layout
        self.lr = lr
        self.updates = 0
        """How many this process has begun."""
        self.max_norm = settings.clip or math.inf
        self.weights = dict([*network.model.named_parameters(), *network.heads.named_parameters("heads")])
        self.weights = {name: weight for name, weight in self.weights.items() if weight.requires_grad}
        # What is new on a pretrained model starts from nothing, so it learns faster than the rest.
        new = network.new_weights and network.new_weights | {
            n for n in self.weights if n.startswith("heads.")
        }
        members = defaultdict(list)
        for name, weight in self.weights.items():
            members[weight.ndim > 1, name in new].append(weight)
        groups = [
            {
                "params": weights,
                "weight_decay": settings.weight_decay * is_matrix,
                "pace": head_pace if is_new else 1,
            }
            for (is_matrix, is_new), weights in members.items()
        ]
        self.adamw = torch.optim.AdamW(groups, lr=lr, fused=True)
        # Made now, and not in the first step, so that the check sees a later step's memory and a
        # checkpoint has something to load into.
        for weight in self.weights.values():
            self.adamw.state[weight] = {
                "step": torch.zeros((), device=weight.device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
        if network.adds_gradients:
            self.gradients()

    def gradients(self) -> list[Tensor]:
        """Zeros for a weight that no token reached, such as an idle expert's, so that all ranks agree."""
        gradients = []
        for weight in self.weights.values():
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            gradients.append(weight.grad)
        return gradients

    def sum_and_clip(self) -> float:
        """Add up the ranks' gradients. Returns the norm before clipping."""
        gradients = self.gradients()
        self.layout.sum_gradients(gradients)
        norm = self.layout.norm(gradients)
        if norm > self.max_norm:
            for gradient in gradients:
                local(gradient).mul_(self.max_norm / (norm + 1e-6))
        return norm

    def step(self, lr_factor: float) -> None:
        for group in self.adamw.param_groups:
            group["lr"] = self.lr * lr_factor * group["pace"]
        self.updates += 1
        self.adamw.step()
        self.adamw.zero_grad(set_to_none=not self.network.adds_gradients)

    def forget(self) -> None:
        """As if no step had been taken."""
        for state in self.adamw.state.values():
            for tensor in state.values():
                tensor.zero_()

    def state(self) -> dict[str, dict[str, Tensor]]:
        """The live tensors, by the weight's name: what a checkpoint saves, and loads into."""
        return {
            name: {"weight": weight.detach(), **self.adamw.state[weight]}
            for name, weight in self.weights.items()
        }


def lr_factor(config: Config, step: int, steps: int) -> float:
    """The share of the peak rate at a step, counted from 1. No step gets a rate of zero."""
    warmup = math.ceil(config.train.warmup * steps if config.train.warmup < 1 else config.train.warmup)
    if step <= warmup:
        return step / warmup
    progress = (step - 1 - warmup) / (steps - warmup)
    return {"constant": 1.0, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}[
        config.train.schedule
    ]
