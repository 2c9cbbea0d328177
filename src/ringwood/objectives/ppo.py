"""PPO: sample answers, reward them, estimate advantages with a critic, and take clipped steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ringwood.config.schema import ModelConfig
from ringwood.data.examples import Example
from ringwood.errors import InputError
from ringwood.models.labellers import Scorer
from ringwood.models.loading import ModelSource
from ringwood.objectives import losses
from ringwood.objectives.base import Item, Plan, Term, count_targets
from ringwood.objectives.on_policy import OnPolicy
from ringwood.rollout.episodes import Episodes


@dataclass(frozen=True)
class Experience:
    """A rollout, with what the two losses need for each token of each answer."""

    for_policy: list[Item]
    for_critic: list[Item]
    metrics: dict[str, float]


class PPO(OnPolicy):
    def load_models(self) -> None:
        self.load_rollouts(with_reference=True)
        critic_lr = self.config.ppo.critic_lr
        self.critic = self.train(
            "critic", self._load_critic(), self.config.train.lr if critic_lr is None else critic_lr
        )

    def prepare(self, step: int, examples: Sequence[Example]) -> Plan:
        settings = self.config.ppo
        episodes = self.rollouts.run(examples, step)
        experience = self._experience(episodes)
        minibatches = self.minibatches(step, len(episodes.branches), settings.passes, settings.minibatches)
        return Plan(
            [self._update(experience, each) for each in minibatches], episodes.metrics | experience.metrics
        )

    def _experience(self, episodes: Episodes) -> Experience:
        settings = self.config.ppo
        values = [scores[:, 0] for scores in self.runner.infer(self.critic, episodes.branches)]
        advantages = []
        for kl, score, finished, value in zip(
            episodes.kl, episodes.scores, episodes.finished, values, strict=True
        ):
            rewards = -settings.kl_coef * kl
            rewards[-1] += score if finished else score - settings.unfinished_penalty
            advantages.append(losses.generalized_advantages(rewards, value, settings.gamma, settings.lam))
        returns = [advantage + value for advantage, value in zip(advantages, values, strict=True)]
        metrics = {"explained_variance": _explained_variance(torch.cat(values), torch.cat(returns))}
        if settings.whiten:
            advantages = list(losses.whitened(torch.cat(advantages)).split([len(value) for value in values]))

        def items(**inputs: Sequence[Tensor]) -> list[Item]:
            return [
                Item([branch], {name: tensors[index] for name, tensors in inputs.items()})
                for index, branch in enumerate(episodes.branches)
            ]

        for_policy = items(old_log_probs=episodes.log_probs, advantages=advantages)
        return Experience(for_policy, items(old_values=values, returns=returns), metrics)

    def _update(self, experience: Experience, minibatch: list[int]) -> list[Term]:
        settings = self.config.ppo
        for_policy = [experience.for_policy[index] for index in minibatch]
        for_critic = [experience.for_critic[index] for index in minibatch]
        tokens = count_targets(for_policy)
        policy_loss = partial(losses.clipped_policy, clip=settings.clip)
        value_loss = partial(losses.clipped_value, clip=settings.value_clip)
        return [
            Term(
                "policy",
                self.model,
                for_policy,
                policy_loss,
                tokens,
                options={"distribution": self.rollouts.distribution},
            ),
            Term("value", self.critic, for_critic, value_loss, tokens),
        ]

    def _load_critic(self) -> Scorer:
        """From `ppo.critic`; else a reward model that reads the policy's tokens; else the policy."""
        dtype, name = self.dtype, self.config.ppo.critic
        if name:
            settings = ModelConfig(name=name, trust_remote_code=self.config.model.trust_remote_code)
            source = ModelSource("ppo.critic", settings, self.config.seed)
        else:
            decoders = [
                r.source
                for r in self.rollouts.rewards.models
                if r.network.reads_any_token and r.label is None
            ]
            source = next(filter(self._reads_the_policy, decoders), self.source)
        critic = source.scorer(dtype, trained=True)
        if not (critic.reads_any_token and self._reads_the_policy(source)):
            raise InputError(
                f"`ppo.critic`: {source.name} cannot be the critic, which must be a decoder with the "
                f"policy's vocabulary and room for {self.max_length} tokens."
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
            and (source.max_length or self.max_length) >= self.max_length
        )


def _explained_variance(values: Tensor, returns: Tensor) -> float:
    variance = float(returns.var(correction=0))
    return 1 - float((returns - values).var(correction=0)) / variance if variance else 0.0
