"""LoRA, through peft. The layers are changed in place, so the network is used as any other."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from ringwood.config.model import ModelConfig
from ringwood.errors import InputError, first_line
from ringwood.models.tokens import embedded, projected
from ringwood.randomness import torch_seed

NAME = "default"


class Adapter:
    def __init__(
        self,
        model: PreTrainedModel,
        layers: list[nn.Module],
        heads: list[str],
        tokens: Collection[int],
        settings: ModelConfig,
    ) -> None:
        """`heads` are modules to train whole, and `tokens` those whose rows are."""
        import peft

        assert settings.lora
        lora, self.tokens = settings.lora, sorted(tokens)
        linear = {
            name
            for layer in layers
            for name, part in layer.named_modules()
            if isinstance(part, nn.Linear | Conv1D)
        }
        names = [name for name, _ in model.named_modules()]
        for target in lora.targets:
            if not any(_is_target(name, [target]) for name in names):
                raise InputError(
                    f"`model.lora.targets`: no layer is `{target}`. There are {', '.join(sorted(linear))}."
                )
        tables = _tables(model, lora.targets) if tokens else []
        config = peft.LoraConfig(
            r=lora.rank,
            lora_alpha=lora.alpha or 2 * lora.rank,
            target_modules=lora.targets or sorted(linear),
            modules_to_save=heads or None,
            trainable_token_indices=dict.fromkeys(tables, self.tokens) or None,
        )
        try:
            with warnings.catch_warnings(action="ignore"):  # It tells of adjusting itself to GPT-2.
                self.wrapper: Any = peft.get_peft_model(model, config, revision=settings.revision)
        except (ValueError, TypeError) as error:
            raise InputError(f"`model.lora`: {first_line(error)}") from None
        self.layers = [part for part in model.modules() if isinstance(part, peft.tuners.lora.LoraLayer)]
        for layer in self.layers:
            if type(layer) is peft.tuners.lora.Linear:
                layer.forward = partial(_adapted, layer)
        self.rows: list[Any] = [
            part
            for part in model.modules()
            if isinstance(part, peft.tuners.trainable_tokens.TrainableTokensLayer)
        ]
        for layer in self.rows:
            layer.register_buffer("ids", torch.tensor(self.tokens), persistent=False)
            forward = embedded if isinstance(layer.base_layer, nn.Embedding) else projected
            layer.forward, layer.is_on = partial(forward, layer, NAME), True

    @contextmanager
    def off(self) -> Iterator[None]:
        """By scale: peft's own switch also changes which weights take gradients, which FSDP forbids."""
        self._switch(on=False)
        try:
            yield
        finally:
            self._switch(on=True)

    def _switch(self, *, on: bool) -> None:
        for layer in self.layers:
            layer.set_scale(NAME, int(on))
        for layer in self.rows:
            layer.is_on = on

    def stir(self) -> None:
        """Add noise to the adapter's weights, in new memory."""
        random = torch.Generator().manual_seed(torch_seed("stirring"))
        for layer in (*self.layers, *self.rows):
            for name, weight in layer.named_parameters():
                if not name.startswith("base_layer."):
                    weight.data = weight.data + 0.02 * torch.randn(weight.shape, generator=random)

    def save(self, folder: Path) -> None:
        # "auto" would ask the hub whether the vocabulary has changed.
        self.wrapper.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)

    def merge(self) -> PreTrainedModel:
        """The plain model, which this adapter is then no longer on. No weight is overwritten."""
        model = self.wrapper.get_base_model()
        adapted = [layer.get_base_layer() for layer in self.layers]
        if any(
            table in self.layers for table in (model.get_input_embeddings(), model.get_output_embeddings())
        ):
            # The embeddings and the output layer have come to differ, so they can no longer be one weight.
            adapted += _sharing_weights(model)
            for config in (model.config, model.config.get_text_config()):
                config.tie_word_embeddings = False
        for module in adapted:
            for name, weight in list(module.named_parameters(recurse=False)):
                setattr(module, name, nn.Parameter(weight.detach().clone()))
        with warnings.catch_warnings(action="ignore"):  # Of tied weights, which are dealt with above.
            return self.wrapper.merge_and_unload()


def _is_target(name: str, targets: list[str]) -> bool:
    return any(f".{name}".endswith(f".{target}") for target in targets)


def _tables(model: PreTrainedModel, targets: list[str]) -> list[str]:
    """The layers with a row for each token, but for those whose rows an adapter of their own changes."""
    names: dict[Any, str] = {module: name for name, module in model.named_modules()}
    inputs, outputs = model.get_input_embeddings(), model.get_output_embeddings()
    if outputs and outputs.weight is inputs.weight and _is_target(names[outputs], targets):
        return []  # peft would put the embeddings' rows on the output layer too.
    return [names[table] for table in (inputs, outputs) if table and not _is_target(names[table], targets)]


def _sharing_weights(model: nn.Module) -> Iterator[nn.Module]:
    """The modules with a weight that an earlier module has too."""
    seen: set[int] = set()
    for module in model.modules():
        own = set(map(id, module.parameters(recurse=False)))
        if own & seen:
            yield module
        seen |= own


def _adapted(layer: Any, inputs: Tensor) -> Tensor:
    """What peft computes, without its two passes over the outputs to scale and to add."""
    outputs, scale = layer.base_layer(inputs), layer.scaling[NAME]
    if not scale:
        return outputs
    narrow = F.linear(inputs, layer.lora_A[NAME].weight).flatten(0, -2) * scale
    return torch.addmm(outputs.flatten(0, -2), narrow, layer.lora_B[NAME].weight.T).view_as(outputs)
