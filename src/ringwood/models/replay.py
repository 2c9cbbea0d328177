"""Recording a decoding step as a CUDA graph. Launched one by one, its kernels would leave a GPU idle."""

from collections.abc import Callable

import torch
from torch import Tensor

from ringwood.console import say
from ringwood.errors import first_line

type Step = Callable[[Tensor], Tensor]


class Recorder:
    def __init__(self, device: torch.device) -> None:
        self.works = device.type == "cuda"

    def replaying(self, step: Step, inputs: Tensor) -> Step:
        """The same step, for any inputs of this shape. Running it twice must do no harm."""
        if self.works:
            try:
                return _recorded(step, inputs.clone())
            except RuntimeError as error:
                self.works = False
                say(f"Decoding runs without CUDA graphs, which is slower: {first_line(error):.200}")
        return step


def _recorded(step: Step, inputs: Tensor) -> Step:
    # A first run warms up, and refuses a model that waits for the GPU, as a mixture of experts may.
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        expected = step(inputs)
    finally:
        torch.cuda.set_sync_debug_mode(mode)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        outputs = step(inputs)

    def replay(latest: Tensor) -> Tensor:
        inputs.copy_(latest)
        graph.replay()
        return outputs

    if (replay(inputs) - expected).abs().max() > 0.02 * expected.abs().max():
        raise RuntimeError("a replayed step gives other results")
    return replay
