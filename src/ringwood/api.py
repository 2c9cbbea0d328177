"""The Python API. torch is imported only once the config is known to be sound."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ringwood import allocator
from ringwood.config.schema import Config
from ringwood.config.stages import ConfigLike, load_stages
from ringwood.errors import InputError
from ringwood.process import preserved

if TYPE_CHECKING:
    from ringwood.inference.predictors import Predictor
    from ringwood.parallel.mesh import Mesh
    from ringwood.training.check import StageCheck

type Model = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A finished run. For a config with stages, it is the last one, and `stages` has them all."""

    folder: Path
    metrics: dict[str, float]
    """The last line of metrics.jsonl, with the evaluation of the model that was kept."""
    stages: dict[str, Run] = field(default_factory=dict)

    @property
    def model(self) -> Path:
        return self.folder / "model"


def train(
    config: ConfigLike = None,
    overrides: Sequence[str] = (),
    *,
    stage: str | None = None,
    restart: bool = False,
    nproc: int | None = None,
) -> Run:
    """Check, then train. The same call again resumes, and does nothing to a finished run.

    `config` is a path, a mapping or a `Config`, and `overrides` are `key=value` texts.
    """
    stages = _select(load_stages(config, overrides), stage)
    metrics = _on_every_rank(partial(_train, stages, restart), _processes(stages, nproc))
    runs = {name: Run(Path(stages[name].output), metrics[name]) for name in stages}
    *_, last = runs.values()
    return Run(last.folder, last.metrics, runs)


def check(
    config: ConfigLike = None,
    overrides: Sequence[str] = (),
    *,
    stage: str | None = None,
    nproc: int | None = None,
) -> list[StageCheck]:
    """The check alone, with a timed step: a report for each stage. It leaves no trace in the run's folder."""
    stages = _select(load_stages(config, overrides), stage)
    return _on_every_rank(partial(_check, stages), _processes(stages, nproc))


def prepare(
    config: ConfigLike = None, overrides: Sequence[str] = (), *, stage: str | None = None
) -> list[str]:
    """Tokenize the data into the cache, on all cores, and summarize them. The same call again resumes."""
    return _on_every_rank(partial(_prepare, _select(load_stages(config, overrides), stage)), 1)


@preserved()
def load(model: Model, overrides: Sequence[str] = ()) -> Predictor:
    """A trained model, from a folder or the hub, ready for `predict(records)`."""
    from ringwood.inference import loading

    return loading.load(model, overrides)


@preserved()
@allocator.borrowed()
def evaluate(
    model: Model, data: Any, overrides: Sequence[str] = (), *, against: Model | None = None
) -> dict[str, Any]:
    """A model's figures on files or records. With `against`, also its win rate over that generator."""
    from ringwood.training.evaluation import evaluate_model

    return evaluate_model(model, data, overrides, against)


@preserved()
def export(
    model: Model, to: str, output: Model | None = None, overrides: Sequence[str] = (), *, int8: bool = False
) -> dict[str, Any]:
    """Write a classifier or tagger as `onnx` or `pt2`.

    Returns the folder, and how far its scores are from the model's.
    """
    from ringwood.inference.export import export_model

    name = f"{to}-int8" if int8 else to
    run = Path(model) if Path(model, "run.json").exists() else Path(model).parent
    folder = Path(
        output or (run / name if (run / "run.json").exists() else f"{Path(model).name}-{name}")
    ).absolute()
    return {
        "folder": str(folder),
        "largest_difference": export_model(model, to, folder, overrides, int8=int8),
    }


def _processes(stages: dict[str, Config], nproc: int | None) -> int:
    if nproc is not None:
        return nproc
    return 1 if "WORLD_SIZE" in os.environ else max(config.parallel.processes for config in stages.values())


def _prepare(stages: dict[str, Config], mesh: Mesh) -> list[str]:
    from ringwood.training import pipeline

    return pipeline.prepare(stages, mesh)


@allocator.borrowed()
def _train(stages: dict[str, Config], restart: bool, mesh: Mesh) -> dict[str, dict[str, float]]:
    from ringwood.training import pipeline

    return pipeline.train(stages, mesh, restart=restart)


@allocator.borrowed()
def _check(stages: dict[str, Config], mesh: Mesh) -> list[StageCheck]:
    from ringwood.training import pipeline

    return pipeline.check(stages, mesh)


@preserved()
def _on_every_rank[T](job: Callable[[Mesh], T], nproc: int) -> T:
    if nproc < 1:
        raise InputError(f"`nproc` is {nproc}. Give the number of processes to start.")
    if nproc > 1:
        from ringwood.parallel.launch import launch

        return launch(job, nproc)
    from ringwood.parallel.joining import joined

    with joined() as mesh:
        return job(mesh)


def _select(stages: dict[str, Config], name: str | None) -> dict[str, Config]:
    if name is None:
        return stages
    if name not in stages:
        raise InputError(f"There is no stage `{name}`. The stages are {', '.join(stages)}.")
    return {name: stages[name]}
