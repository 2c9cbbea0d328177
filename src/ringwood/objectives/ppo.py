"""PPO: sample answers, reward them, estimate advantages with a critic, and take clipped steps."""

from collections.abc import Sequence
from functools import partial
from typing import override

import torch
from torch import Tensor

from ringwood.config.tasks import PPOConfig
from ringwood.data.examples import Example
from ringwood.errors import InputError
from ringwood.models import building
from ringwood.models.labellers import Scorer
from ringwood.models.loading import ModelSource
from ringwood.objectives import losses
from ringwood.objectives.advantages import NOISE_VARIANCE, generalized_advantages, whitened
from ringwood.objectives.base import Item, Metrics, Plan, Term, count_targets
from ringwood.objectives.on_policy import OnPolicy
from ringwood.rollout.episodes import Episodes


class Experience:
    """A rollout, with what the two losses need for each token of each answer.

    Values, and all that follows from them, are blank until `learn` fills them in.
    """

    def __init__(self, episodes: Episodes, settings: PPOConfig) -> None:
        self.episodes = episodes
        self.settings = settings
        self.rewards = [-settings.kl_coef * kl for kl in episodes.kl]
        for rewards, score, finished in zip(self.rewards, episodes.scores, episodes.finished, strict=True):
            rewards[-1] += score if finished else score - settings.unfinished_penalty
        self.lengths = torch.tensor(list(map(len, self.rewards)))
        self.table = self.rewards[0].new_full((3, int(self.lengths.sum())), torch.nan)
        self.values, self.returns, self.advantages = (row.split(self.lengths.tolist()) for row in self.table)

    def items(self, answers: list[int], **inputs: Sequence[Tensor]) -> list[Item]:
        return [
            Item([self.episodes.branches[index]], {name: each[index] for name, each in inputs.items()})
            for index in answers
        ]

    def note(self, answers: list[int], scores: list[Tensor]) -> None:
        for index, own in zip(answers, scores, strict=True):
            self.values[index].copy_(own[:, 0])

    def learn(self, answers: list[int], scores: list[Tensor]) -> Metrics:
        """From the critic's scores for the last answers that lacked them."""
        self.note(answers, scores)
        settings, (values, returns, advantages) = self.settings, self.table
        for own, rewards, estimates in zip(self.advantages, self.rewards, self.values, strict=True):
            own.copy_(generalized_advantages(rewards, estimates, settings.gamma, settings.lam))
        returns.copy_(advantages + values)
        if settings.whiten:
            advantages.copy_(whitened(advantages))
        return {"explained_variance": _explained_variance(values, returns)}


class PPO(OnPolicy):
    @override
    def load_models(self) -> None:
        self.load_rollouts(with_reference=True)
        critic_lr = self.config.ppo.critic_lr
        self.critic = self.train(
            "critic", self._load_critic(), self.config.train.lr if critic_lr is None else critic_lr
        )

    @override
    def prepare(self, step: int, examples: Sequence[Example]) -> Plan:
        settings = self.config.ppo
        # An answer with no score has no return, so it can teach neither the policy nor the critic.
        episodes = self.rollouts.run(examples, step).scored()
        if not episodes.branches:
            networks = {"value": self.critic, "policy": self.model}
            idle = [
                Term(name, network, [], losses.language_modelling, 1) for name, network in networks.items()
            ]
            return Plan([idle], episodes.metrics)
        experience, count = Experience(episodes, settings), len(episodes.branches)
        first, *later = self.minibatches(step, count, settings.passes, settings.minibatches)
        # The critic's first update gives the old values of its own answers. Only the rest need a pass.
        rest = sorted(set(range(count)).difference(first))
        experience.note(rest, self.runner.infer(self.critic, [episodes.branches[index] for index in rest]))
        updates = [[self._first_value_term(experience, first), self._policy_term(experience, first)]]
        updates += [
            [self._value_term(experience, each), self._policy_term(experience, each)] for each in later
        ]
        return Plan(updates, episodes.metrics)

    def _policy_term(self, experience: Experience, answers: list[int]) -> Term:
        old = experience.episodes.log_probs
        items = experience.items(answers, old_log_probs=old, advantages=experience.advantages)
        loss = partial(losses.clipped_policy, clip=self.config.ppo.clip)
        options = {"distribution": self.rollouts.distribution}
        return Term("policy", self.model, items, loss, count_targets(items), options=options)

    def _value_term(self, experience: Experience, answers: list[int]) -> Term:
        items = experience.items(answers, old_values=experience.values, returns=experience.returns)
        loss = partial(losses.clipped_value, clip=self.config.ppo.value_clip)
        return Term("value", self.critic, items, loss, count_targets(items))

    def _first_value_term(self, experience: Experience, answers: list[int]) -> Term:
        items = experience.items(answers, rewards=experience.rewards, lengths=experience.lengths.split(1))
        loss = partial(losses.first_value, gamma=self.config.ppo.gamma, lam=self.config.ppo.lam)
        then = partial(experience.learn, answers)
        return Term("value", self.critic, items, loss, count_targets(items), then=then)

    def _load_critic(self) -> Scorer:
        """From `ppo.critic`; else a reward model that reads the policy's tokens; else the policy."""
        dtype, name = self.dtype, self.config.ppo.critic
        if name:
            source = ModelSource.named("ppo.critic", name, self.config)
        else:
            decoders = [
                r.source
                for r in self.rollouts.rewards.models
                if r.network.reads_any_token and r.label is None
            ]
            source = next(filter(self._reads_the_policy, decoders), self.source)
        critic = building.scorer(source, dtype, trained=True)
        if not (critic.reads_any_token and self._reads_the_policy(source)):
            raise InputError(
                f"`ppo.critic`: {source.name} cannot be the critic, which must be a decoder with the "
                f"policy's vocabulary and room for {self.room} tokens."
            )
        if source is self.source:
            torch.nn.init.zeros_(critic.model.score.weight)  # A random head would give random advantages.
        if self.config.model.lora and not self.runner.sharded:
            # Under its adapter the critic stays equal to the reward model that it starts from, so they share.
            for reward in (each for each in self.rollouts.rewards.models if each.source is source):
                critic.model.base_model.load_state_dict(
                    reward.network.model.base_model.state_dict(), assign=True
                )
        return critic

    def _reads_the_policy(self, source: ModelSource) -> bool:
        return (
            source.tokenizer.get_vocab() == self.source.tokenizer.get_vocab()
            and source.vocabulary_size >= self.source.vocabulary_size
            and (source.max_length or self.room) >= self.room
        )


def _explained_variance(values: Tensor, returns: Tensor) -> float:
    variance = float(returns.var(correction=0))
    if variance <= NOISE_VARIANCE:
        return 0.0
    return 1 - float((returns - values).var(correction=0)) / variance
