"""Sparing the last layer the rows whose results nothing reads."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from ringwood.forest.interface import Call
from ringwood.forest.row import Row


@contextmanager
def only_for_targets(last_layer: nn.Module, row: Row, targets: Tensor) -> Iterator[Row]:
    """After the last attention, no token affects another.

    So the products that follow it skip all but the targets.
    """
    parts, length = list(last_layer.modules()), len(row.tokens)

    def narrow(linear: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
        is_the_row.append(inputs[0].shape[:-1] == (1, length))
        return inputs[0].index_select(1, targets) if is_the_row[-1] else None

    def widen(linear: nn.Module, inputs: object, output: Tensor) -> Tensor | None:
        if is_the_row.pop():
            return output.new_zeros(1, length, output.shape[2]).index_copy(1, targets, output)
        return None

    def attend(call: Call) -> Tensor:
        if call.layer in parts:
            for linear in (part for part in parts if isinstance(part, nn.Linear | Conv1D)):
                hooks.enter_context(linear.register_forward_pre_hook(narrow))
                hooks.enter_context(linear.register_forward_hook(widen))
        return row.attend(call)

    is_the_row: list[bool] = []
    with ExitStack() as hooks:
        yield replace(row, attend=attend)
