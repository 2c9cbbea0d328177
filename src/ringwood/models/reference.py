"""The starting policy, which preference and on-policy training measure themselves against."""

from collections.abc import Sequence
from contextlib import nullcontext

from torch import Tensor

from ringwood.forest.packing import Group
from ringwood.models import building
from ringwood.models.distribution import UNCHANGED, Distribution
from ringwood.models.loading import ModelSource
from ringwood.models.networks import LanguageModel
from ringwood.models.runner import Runner


class Reference:
    """A frozen copy or, under LoRA, the policy itself with its adapter off."""

    def __init__(self, runner: Runner, source: ModelSource, policy: LanguageModel) -> None:
        self.runner = runner
        self.network = policy
        if not policy.adapter:
            frozen = building.language_model(source, runner.frozen_dtype, dropout=False)
            self.network = runner.place("reference", frozen, trained=False)

    def log_probs(self, groups: Sequence[Group], distribution: Distribution = UNCHANGED) -> list[Tensor]:
        """For each branch of each group."""
        with self.network.adapter.off() if self.network.adapter else nullcontext():
            return self.runner.infer_groups(self.network, groups, distribution=distribution)
