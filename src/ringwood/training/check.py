"""The check before training: read all the data, load the models, and try every phase once."""

import time
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import torch

from ringwood.config.schema import Config
from ringwood.console import duration, printable
from ringwood.data.dataset import Dataset
from ringwood.data.readers import Example
from ringwood.data.rendering import Renderer
from ringwood.data.store import Examples
from ringwood.errors import InputError, first_line
from ringwood.parallel.mesh import Mesh
from ringwood.training.trainer import Trainer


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
    try:
        trainer = Trainer(config, mesh)
        _try_largest_update(trainer)
        trainer.evaluate(limit=1)
        trainer.save_model(stand_in)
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
        if network.obstacle
    ]
    for data in [objective.data, *([trainer.ptx.data] if trainer.ptx else [])]:
        lines += _describe(data, objective.renderer)
    return lines


def _describe(data: Dataset, renderer: Renderer) -> list[str]:
    lines = []
    for part, examples in {"train": data.train, "eval": data.held_out}.items():
        if examples:
            lengths = examples.lengths
            lines.append(
                f"{data.block}.{part}: {len(examples):,} examples, "
                f"median {np.median(lengths):.0f} tokens, longest {lengths.max():,}"
            )
            lines += [f"  {note}" for note in examples.notes]
    example = data.train[0]
    lines.append(f"its first example{', with the trained tokens in ⟦ ⟧' if example.trained else ''}:")
    return lines + [f"  {printable(text, 500)}" for text in as_the_model_sees(example, renderer)]


def as_the_model_sees(example: Example, renderer: Renderer) -> list[str]:
    texts = []
    for index, tokens in enumerate(example.tokens):
        flags = example.trained[index] if example.trained else [False] * len(tokens)
        runs = groupby(zip(tokens.tolist(), flags, strict=True), key=lambda pair: pair[1])
        pieces = (
            (renderer.decode([id for id, _ in run], skip_special=False), trained) for trained, run in runs
        )
        texts.append("".join(f"⟦{text}⟧" if trained else text for text, trained in pieces))
    return texts
