"""Taking back a step that failed between its updates, so that the steps before it can be saved."""

from torch import Tensor

from ringwood.parallel.layout import local
from ringwood.training.trainer import Trainer

# A copy of weights and moments is kept only up to this size: beyond it, the memory is worth more.
MOST_BYTES = 2**28


class Rollback:
    def __init__(self, trainer: Trainer) -> None:
        self.optimizers = trainer.optimizers.values()
        states = [state for optimizer in self.optimizers for state in optimizer.state().values()]
        tensors = [tensor for state in states for tensor in state.values()]
        grpo, size = trainer.config.grpo, sum(each.numel() * each.element_size() for each in tensors)
        has_several_updates = len(self.optimizers) * grpo.passes * grpo.minibatches > 1
        self.copies: list[tuple[Tensor, Tensor]] = []
        if has_several_updates and size <= MOST_BYTES:
            self.copies = [(part, part.to("cpu", copy=True)) for part in map(local, tensors)]
        self.updates = self._updates()

    def mark(self) -> None:
        """A step is finished."""
        for live, copy in self.copies:
            copy.copy_(live)
        self.updates = self._updates()

    def undo(self) -> bool:
        """Go back to the last mark. False if that cannot be done."""
        if self._updates() == self.updates:
            return True
        for live, copy in self.copies:
            live.copy_(copy)
        return bool(self.copies)

    def _updates(self) -> int:
        return sum(optimizer.updates for optimizer in self.optimizers)
