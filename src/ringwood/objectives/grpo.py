"""The GRPO family: policy gradients with no critic. An answer is judged against its prompt's others."""

from collections.abc import Sequence
from functools import partial
from typing import override

import torch
from torch import Tensor

from ringwood.data.examples import Example
from ringwood.errors import InputError
from ringwood.objectives import losses
from ringwood.objectives.advantages import equal_groups, group_advantages, whitened
from ringwood.objectives.base import Item, Plan, Term, count_targets
from ringwood.objectives.on_policy import OnPolicy
from ringwood.rollout.episodes import Episodes


class GRPO(OnPolicy):
    @override
    def load_models(self) -> None:
        self.settings = self.config.grpo
        # RLOO and REINFORCE++ take the KL from the reward. The others add it to the loss.
        self.kl_in_reward = self.settings.variant in ("rloo", "reinforce++")
        if self.settings.overlong_buffer > self.config.rollout.longest_answer and self.config.defaults > 1:
            raise InputError(
                f"`grpo.overlong_buffer` is {self.settings.overlong_buffer}, but an answer has at most "
                f"{self.config.rollout.longest_answer} tokens. Lower it, or raise `rollout.max_new_tokens`."
            )
        self.load_rollouts(with_reference=self.settings.kl_coef > 0)

    @override
    def prepare(self, step: int, examples: Sequence[Example]) -> Plan:
        settings, episodes = self.settings, self.rollouts.run(examples, step)
        rewards = self._rewards(episodes)
        is_equal = equal_groups(rewards)
        advantages = self._advantages(rewards, episodes)
        used = [
            index
            for index, finished in enumerate(episodes.finished)
            if (finished or not settings.drop_cut_off)
            and not (settings.variant == "dapo" and is_equal[index // rewards.shape[1]])
        ]
        updates = [
            [self._term(episodes, advantages, [used[place] for place in minibatch])]
            for minibatch in self.minibatches(step, len(used), settings.passes, settings.minibatches)
        ]
        return Plan(updates, episodes.metrics | {"equal_groups": float(is_equal.double().mean())})

    def _rewards(self, episodes: Episodes) -> Tensor:
        """A row for each prompt. No penalty gives a score to an answer that has none."""
        settings, rollout = self.settings, self.config.rollout
        rewards = torch.tensor(episodes.scores, dtype=torch.float64)
        if buffer := settings.overlong_buffer:
            lengths = torch.tensor([len(branch.rows) for branch in episodes.branches])
            rewards -= (lengths - (rollout.longest_answer - buffer)).clamp(min=0) / buffer
        if settings.variant == "rloo":
            rewards -= settings.kl_coef * torch.stack([kl.sum() for kl in episodes.kl])
        return rewards.view(-1, rollout.samples)

    def _advantages(self, rewards: Tensor, episodes: Episodes) -> list[Tensor]:
        """For each token of each answer."""
        if self.settings.variant == "reinforce++":
            to_come = [kl.flip(0).cumsum(0).flip(0) for kl in episodes.kl]
            returns = [
                float(r) - self.settings.kl_coef * kl
                for r, kl in zip(rewards.flatten(), to_come, strict=True)
            ]
            return list(whitened(torch.cat(returns)).split(list(map(len, returns))))
        advantages = group_advantages(rewards, self.settings.variant).flatten().tolist()
        return list(map(torch.full_like, episodes.log_probs, advantages, strict=True))

    def _term(self, episodes: Episodes, advantages: list[Tensor], minibatch: list[int]) -> Term:
        settings = self.settings
        kl_coef = 0.0 if self.kl_in_reward else settings.kl_coef
        tokens = sum(len(advantages[index]) for index in minibatch)
        items = []
        for index in minibatch:
            if kl_coef or advantages[index].any():  # Any other answer has no gradient, and is not run.
                old, length = episodes.log_probs[index], len(advantages[index])
                inputs = {
                    "old_log_probs": old,
                    "reference": old - episodes.kl[index],
                    "advantages": advantages[index],
                    "weights": torch.full_like(old, 1 / self._divisor(length, len(minibatch), tokens)),
                    "lengths": torch.tensor([length]),
                }
                items.append(Item([episodes.branches[index]], inputs))
        high = settings.clip_high or (0.28 if settings.variant == "dapo" else settings.clip)
        loss = partial(
            losses.group_policy,
            low=settings.clip,
            high=high,
            kl_coef=kl_coef,
            whole=settings.variant == "rloo",
        )
        counts = dict.fromkeys(["ratio", "approx_kl", "clip_fraction"], count_targets(items))
        options = {"distribution": self.rollouts.distribution}
        return Term("policy", self.model, items, loss, count=1, options=options, counts=counts)

    def _divisor(self, length: int, answers: int, tokens: int) -> int:
        """What a token's loss is divided by, which is the main difference between the variants."""
        if self.settings.variant == "dr_grpo":
            return answers * self.config.rollout.longest_answer
        return answers * length if self.settings.variant in ("grpo", "rloo") else tokens
