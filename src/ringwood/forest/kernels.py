"""Which form of attention a call takes."""

from functools import cache, cached_property

import torch
from torch import Tensor

from ringwood.console import say
from ringwood.errors import first_line
from ringwood.forest.attention import ForestAttention
from ringwood.forest.batch import Branch, Forest
from ringwood.forest.circle import Alone, Circle
from ringwood.forest.interface import Attend, Call
from ringwood.forest.segments import SegmentAttention
from ringwood.forest.tiles import TiledAttention

LONG = 512


class Attention:
    def __init__(self, forest: Forest, device: torch.device, circle: Circle) -> None:
        self.forest = forest
        self.device = device
        self.circle = circle
        self.longest = int(forest.positions.max()) + 1
        self.tiled = TiledAttention(forest, device, circle)

    def __call__(self, call: Call) -> Tensor:
        is_cuda, value = self.device.type == "cuda", call.value
        heads, size = (call.query.shape[1], value.shape[1]), value.shape[3]
        if is_cuda and not call.dropout and flex_works(self.device, value.dtype, heads, size):
            return self.flex(call)
        # Dense blocks would then keep a long sequence's whole score matrix, or its whole mask.
        is_square = (call.dropout and not is_cuda) or (call.window or self.longest) < self.longest / 4
        if self.circle.size > 1 or (is_square and self.longest > LONG):
            return self.tiled(call)
        return self.dense(call)

    @cached_property
    def dense(self) -> Attend:
        return (ForestAttention if self.forest.causal else SegmentAttention)(self.forest, self.device)

    @cached_property
    def flex(self) -> Attend:
        from ringwood.forest.flex import FlexAttention  # It brings in the compiler.

        return FlexAttention(self.forest, self.device, self.circle)


@cache
@torch.inference_mode(False)
def flex_works(device: torch.device, dtype: torch.dtype, heads: tuple[int, int], size: int) -> bool:
    """Whether it compiles here for such heads, and gives the tiles' outputs and gradients."""
    try:
        # The first call may come within recomputation, whose hooks must not count these tensors.
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach):
            # A second length makes the compiler build the kernel for any length, which is the one in use.
            errors = [_flex_error(device, dtype, heads, size, length) for length in (150, 300)]
        if all(error <= (3e-2 if dtype.itemsize < 4 else 1e-4) for error in errors):
            return True
        reason = "its results differ"
    except Exception as error:  # The compiler and Triton each have errors of their own.
        reason = f"{first_line(error):.200}"
    say(
        "Attention runs in dense blocks, which is slower, because flex attention does not work here: "
        f"{reason}"
    )
    return False


def _flex_error(
    device: torch.device, dtype: torch.dtype, heads: tuple[int, int], size: int, length: int
) -> float:
    branches = [Branch.read_at_end([0] * length + [token] * 170) for token in (1, 2)]
    attention = Attention(Forest.of(branches), device, Alone())
    generator = torch.Generator().manual_seed(0)
    shapes = [(1, count, len(attention.forest), size) for count in (*heads, heads[1])]
    inputs = [torch.randn(shape, generator=generator).to(device, dtype).requires_grad_() for shape in shapes]

    def results(attend: Attend) -> Tensor:
        output = attend(Call(torch.nn.Identity(), *inputs, None, 0.0, None))  # type: ignore[call-arg, arg-type]
        gradients = torch.autograd.grad(output, inputs, output.detach())
        return torch.cat([tensor.detach().flatten().float() for tensor in (output, *gradients)])

    found, expected = results(attention.flex), results(attention.tiled)
    return float((found - expected).norm() / expected.norm())
