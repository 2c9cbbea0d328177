"""The check before training: read all the data, load the models, and try every phase once."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ringwood.config.schema import Config
from ringwood.console import duration
from ringwood.data.examples import Example, Examples
from ringwood.errors import InputError, first_line
from ringwood.inference.export import export_model, require_runtime
from ringwood.parallel.mesh import Mesh
from ringwood.training.checkpoints import Checkpoints
from ringwood.training.findings import findings
from ringwood.training.selection import direction
from ringwood.training.trackers import require_trackers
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


def check_stage(
    name: str, config: Config, mesh: Mesh, stand_in: Path, *, timed: bool, restart: bool
) -> tuple[StageCheck, Trainer]:
    """The model is saved, untrained, at `stand_in`, for later stages to be tried on."""
    seconds = None
    require_trackers(config)
    require_runtime(config.export)
    try:
        trainer = Trainer(config, mesh)
        mesh.wait()
        _try_largest_update(trainer)
        _require_selectable(trainer, trainer.evaluate(limit=1).metrics)
        trainer.save_model(stand_in, trial=True)
        _require_disk_space(trainer, stand_in, restart=restart)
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
    return StageCheck(name, trainer.steps, peak, seconds, findings(trainer, with_shares=timed)), trainer


def _require_disk_space(trainer: Trainer, stand_in: Path, *, restart: bool) -> None:
    """For the checkpoints that are kept, the best, and one being written.

    The stand-in holds the model's place. A restart only moves the old checkpoints, and so frees nothing.
    """
    config, optimizers = trainer.config, trainer.optimizers.values()
    each = sum(
        3 * weight.numel() * weight.element_size() for own in optimizers for weight in own.weights.values()
    )
    count = min(config.train.keep + 1 + bool(trainer.select_by), trainer.steps)
    present = [] if restart else trainer.mesh.once(Checkpoints(Path(config.output), trainer.mesh).steps)
    needed = each * (count - len(present))
    if needed > (free := trainer.mesh.once(lambda: shutil.disk_usage(stand_in).free)):
        raise InputError(
            f"`output`: checkpoints need {needed / 1e9:.3g} GB more, at {each / 1e9:.3g} GB each, and "
            f"{config.output} has {free / 1e9:.3g} GB free. Free some space, lower `train.keep`, or choose "
            "another folder."
        )


def _require_selectable(trainer: Trainer, metrics: dict[str, float]) -> None:
    given = [key.removeprefix("eval/") for key in metrics]
    names = [name for name in given if direction(name, trainer)]
    if (wanted := trainer.select_by) and wanted not in names:
        fault = (
            f"more `{wanted}` is neither better nor worse"
            if wanted in given
            else f"no evaluation gives `{wanted}`"
        )
        choices = f"It may be {', '.join(names)} or last" if names else "It needs `data.eval`"
        raise InputError(f"`train.select_by`: {fault}. {choices}.")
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
