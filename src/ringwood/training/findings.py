"""What the check has to say of a stage: its hardware, its data, and examples as the model sees them."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from ringwood.config.model import without_effect
from ringwood.console import printable
from ringwood.data.dataset import Dataset
from ringwood.data.examples import Example
from ringwood.objectives.base import marked
from ringwood.objectives.on_policy import OnPolicy
from ringwood.training.trainer import Trainer

SEQUENCES_SHOWN = 4


def findings(trainer: Trainer, *, with_shares: bool) -> list[str]:
    runner, objective = trainer.runner, trainer.objective
    hardware = runner.hardware
    lines = [
        f"{hardware.device.type}, {hardware.precision}, micro-batches of up to {runner.micro_tokens:,} tokens"
    ]
    if (size := trainer.mesh.size) > 1:
        sequence, shard = trainer.config.parallel.sequence, trainer.config.parallel.shard
        lines.append(f"{size} processes: {size // sequence} data x {sequence} sequence, shard {shard}")
    lines += [
        f"{name} runs one whole sequence at a time, which is slower: {network.obstacle}"
        for name, network in runner.networks.items()
        if network.obstacle and not network.is_small
    ]
    lines += [*without_effect(trainer.config.model, trainer.config.task), *_about_the_models(trainer)]
    lines += _describe(objective.data, objective.show) + objective.findings()
    if trainer.ptx:
        lines += _describe(trainer.ptx.data, partial(marked, tokenizer=objective.source.tokenizer))
    if with_shares and not isinstance(objective, OnPolicy):  # An on-policy batch exists only after a rollout.
        lines += _shares(trainer)
    return lines


def summary(data: Dataset) -> list[str]:
    lines = []
    for part in ("train", "eval", "test"):
        if examples := data.part(part):
            median, most, nearly_all, longest = np.percentile(examples.lengths, [50, 90, 99, 100]).astype(int)
            lines.append(
                f"{data.block}.{part}: {len(examples):,} "
                f"examples{f' from {examples.shape}' * bool(examples.shape)}; tokens: median {median:,}, "
                f"90% {most:,}, 99% {nearly_all:,}, longest {longest:,}"
            )
            if part != "train" and (seen := np.isin(examples.fingerprints, data.train.fingerprints).sum()):
                lines.append(f"  {seen:,} of them are also in {data.block}.train, which flatters the figures")
            lines += [f"  {note}" for note in examples.notes]
    return lines


def _about_the_models(trainer: Trainer) -> Iterator[str]:
    settings, networks = trainer.config.model, trainer.runner.networks
    for name, network in networks.items():
        if network.adapter and network.adapter.rows:
            tokens = trainer.objective.source.tokenizer.convert_ids_to_tokens(network.adapter.tokens)
            shown = printable(" ".join(tokens), 200)
            yield f"{name} is new to its special tokens, so their rows are trained too: {shown}"
    # Stages share these two, so where one has nothing to act on, that is no mistake.
    if settings.dtype == "bfloat16" and not settings.lora and len(networks) == len(trainer.optimizers):
        yield "`model.dtype` is for frozen weights, and all are trained. For speed, see `train.precision`"
    if settings.revision and (not settings.name or os.path.isdir(settings.name)):
        yield "`model.revision` is not used, because the model is not from the hub"


def _describe(data: Dataset, show: Callable[[Example], list[str]]) -> list[str]:
    texts = show(data.train[0])
    heading = f"its first example{', with what is trained in ⟦ ⟧' * any('⟦' in text for text in texts)}:"
    more = [f"  and {len(texts) - SEQUENCES_SHOWN} more sequences"] * (len(texts) > SEQUENCES_SHOWN)
    return [
        *summary(data),
        heading,
        *(f"  {printable(text, 500)}" for text in texts[:SEQUENCES_SHOWN]),
        *more,
    ]


@torch.no_grad()
def _shares(trainer: Trainer) -> list[str]:
    """What each rank computes of the first step."""
    runner, tokenizer = trainer.runner, trainer.objective.source.tokenizer
    examples = trainer.objective.data.batch(1, trainer.config.train.batch_size)
    term = trainer.objective.prepare(1, examples).updates[0][0]
    batches = runner.micro_batches(term.network.train(), [item.branches for item in term.items])
    own = [
        (indices, term.network.lay_out(forest, torch.device("cpu")).row)
        for indices, forest in batches
        if indices
    ]
    start = " ".join(tokenizer.convert_ids_to_tokens(own[0][1].tokens[:8])) if own else ""
    ring = runner.ring_size(term.network)
    share = (
        f"{f'one token in {ring} of ' * (ring > 1)}{sum(len(indices) for indices, _ in own)} examples: "
        f"{sum(len(row.tokens) for _, row in own):,} tokens, "
        f"{sum(len(row.targets) for _, row in own):,} targets, "
        f"{len(own)} micro-batch{'es' * (len(own) != 1)}{f', from {printable(start, 80)} ...' * bool(own)}"
    )
    return ["step 1:", *(f"  rank {rank} has {each}" for rank, each in enumerate(trainer.mesh.gather(share)))]
