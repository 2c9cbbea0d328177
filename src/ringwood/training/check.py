"""The check before training: read all the data, load the models, and try every phase once."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ringwood.config.schema import Config
from ringwood.console import duration, printable
from ringwood.data.dataset import Dataset
from ringwood.data.examples import Example, Examples
from ringwood.errors import InputError, first_line
from ringwood.inference.export import export_model
from ringwood.models.small import Small
from ringwood.objectives.on_policy import OnPolicy
from ringwood.parallel.mesh import Mesh
from ringwood.training.trackers import require_trackers
from ringwood.training.trainer import Trainer

SEQUENCES_SHOWN = 4


@dataclass(frozen=True)
class StageCheck:
    """What the check found. Print it for a report."""

    name: str
    steps: int
    peak_memory: int
    """In bytes, on the rank that needs most."""
    seconds: float | None
    """The expected time for all steps, if one was timed."""
    findings: list[str]

    def __str__(self) -> str:
        expected = "" if self.seconds is None else f", about {duration(self.seconds)} to finish"
        totals = f"{self.steps:,} steps, peak memory {self.peak_memory / 1e9:.1f} GB{expected}"
        return "\n  ".join([f"{self.name}:", *self.findings, totals])


def check_stage(name: str, config: Config, mesh: Mesh, stand_in: Path, *, timed: bool) -> StageCheck:
    """The model is saved, untrained, at `stand_in`, for later stages to be tried on."""
    seconds = None
    require_trackers(config)
    try:
        trainer = Trainer(config, mesh)
        _try_largest_update(trainer)
        _require_selectable(trainer, trainer.evaluate(limit=1).metrics)
        trainer.save_model(stand_in)
        if config.export:
            mesh.once(lambda: export_model(stand_in, config.export, stand_in.with_name("export")))
        if timed:
            start = time.perf_counter()
            trainer.step(1, learning=False)
            seconds = (time.perf_counter() - start) * trainer.steps
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            raise InputError(
                f"{name} does not fit in memory ({first_line(error):.120}). Lower `train.micro_tokens` or "
                "`data.max_length`, set `train.recompute: true`, or spread it over several processes with "
                "`parallel.shard` or `parallel.sequence`."
            ) from None
        raise
    peak = max(mesh.gather(trainer.runner.hardware.peak_memory()))
    return StageCheck(name, trainer.steps, peak, seconds, _findings(trainer))


def _require_selectable(trainer: Trainer, metrics: dict[str, float]) -> None:
    names = [key.removeprefix("eval/") for key in metrics]
    if trainer.select_by and trainer.select_by not in names:
        choices = f"It may be {', '.join(names)} or last" if names else "It needs `data.eval`"
        raise InputError(f"`train.select_by`: no evaluation gives `{trainer.select_by}`. {choices}.")
    if trainer.config.train.patience and not trainer.select_by:
        raise InputError("`train.patience` needs `data.eval` and `train.select_by`, to tell what is better.")


def _try_largest_update(trainer: Trainer) -> None:
    tokens = trainer.runner.micro_tokens * trainer.mesh.size
    examples = _longest(trainer.objective.data.train, tokens, trainer.config.train.batch_size)
    ptx_rows = _longest(trainer.ptx.data.train, tokens, trainer.ptx.batch_size) if trainer.ptx else []
    plan = trainer.plan(1, examples, ptx_rows)
    for optimizer in trainer.optimizers.values():
        optimizer.gradients()  # Every micro-batch but a step's first finds them in memory.
    trainer.update(plan.updates[0], lr_factor=0.0)


def _longest(examples: Examples, tokens: int, most: int) -> list[Example]:
    """The longest examples that fit in `tokens`, and at least one."""
    order = np.argsort(-examples.lengths, kind="stable")[:most]
    fitting = int(np.searchsorted(examples.lengths[order].cumsum(), tokens, side="right"))
    return [examples[index] for index in order[: max(fitting, 1)]]


def _findings(trainer: Trainer) -> list[str]:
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
        if network.obstacle and not isinstance(network.model, Small)
    ]
    lines += _describe(objective.data, objective.show) + objective.findings()
    if trainer.ptx:
        lines += _describe(trainer.ptx.data, objective.show)
    if not isinstance(objective, OnPolicy):  # An on-policy batch exists only after a rollout.
        lines += _shares(trainer)
    return lines


def summary(data: Dataset) -> list[str]:
    lines = []
    for part in ("train", "eval", "test"):
        if examples := data.part(part):
            lengths = examples.lengths
            lines.append(
                f"{data.block}.{part}: {len(examples):,} examples, "
                f"median {np.median(lengths):.0f} tokens, longest {lengths.max():,}"
            )
            lines += [f"  {note}" for note in examples.notes]
    return lines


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
