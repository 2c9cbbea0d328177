"""LoRA, through peft. The layers are changed in place, so the network is used as any other."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from ringwood.config.model import LoraConfig
from ringwood.errors import InputError, first_line

NAME = "default"


class Adapter:
    def __init__(
        self, model: PreTrainedModel, layers: list[nn.Module], heads: list[str], settings: LoraConfig
    ) -> None:
        """`heads` are modules to train whole."""
        import peft

        linear = {
            name
            for layer in layers
            for name, part in layer.named_modules()
            if isinstance(part, nn.Linear | Conv1D)
        }
        names = [name for name, _ in model.named_modules()]
        for target in settings.targets:
            if not any(f".{name}".endswith(f".{target}") for name in names):
                raise InputError(
                    f"`model.lora.targets`: no layer is `{target}`. There are {', '.join(sorted(linear))}."
                )
        config = peft.LoraConfig(
            r=settings.rank,
            lora_alpha=settings.alpha or 2 * settings.rank,
            target_modules=settings.targets or sorted(linear),
            modules_to_save=heads or None,
        )
        try:
            with warnings.catch_warnings(action="ignore"):  # It tells of adjusting itself to GPT-2.
                self.wrapper: Any = peft.get_peft_model(model, config)
        except ValueError as error:
            raise InputError(f"`model.lora`: {first_line(error)}") from None
        self.layers = [part for part in model.modules() if isinstance(part, peft.tuners.lora.LoraLayer)]
        for layer in self.layers:
            if type(layer) is peft.tuners.lora.Linear:
                layer.forward = partial(_adapted, layer)

    @contextmanager
    def off(self) -> Iterator[None]:
        """By scale: peft's own switch also changes which weights take gradients, which FSDP forbids."""
        for layer in self.layers:
            layer.set_scale(NAME, 0)
        try:
            yield
        finally:
            for layer in self.layers:
                layer.set_scale(NAME, 1)

    def save(self, folder: Path) -> None:
        # "auto" would ask the hub whether the vocabulary has changed.
        self.wrapper.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)

    def merged(self) -> PreTrainedModel:
        """A copy on the CPU, in at least float32: bfloat16 would round most of the change away."""
        weights = {
            id(w): nn.Parameter(w.detach().to("cpu", torch.promote_types(w.dtype, torch.float32), copy=True))
            for w in self.wrapper.parameters()
        }
        return copy.deepcopy(self.wrapper, weights).merge_and_unload()


def _adapted(layer: Any, inputs: Tensor) -> Tensor:
    """What peft computes, without its two passes over the outputs to scale and to add."""
    outputs, scale = layer.base_layer(inputs), layer.scaling[NAME]
    if not scale:
        return outputs
    narrow = F.linear(inputs, layer.lora_A[NAME].weight).flatten(0, -2) * scale
    return torch.addmm(outputs.flatten(0, -2), narrow, layer.lora_B[NAME].weight.T).view_as(outputs)
