"""The Python API. torch is imported only once the config is known to be sound."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ringwood.config.schema import Config
from ringwood.config.stages import ConfigLike, load_stages
from ringwood.errors import InputError

if TYPE_CHECKING:
    from ringwood.training.check import StageCheck


@dataclass(frozen=True)
class Run:
    """A finished run. For a config with stages, it is the last one, and `stages` has them all."""

    folder: Path
    metrics: dict[str, float]
    """The last line of metrics.jsonl."""
    stages: dict[str, "Run"] = field(default_factory=dict)

    @property
    def model(self) -> Path:
        return self.folder / "model"


def train(
    config: ConfigLike = None,
    overrides: Sequence[str] = (),
    *,
    stage: str | None = None,
    restart: bool = False,
) -> Run:
    """Check, then train. The same call again resumes, and does nothing to a finished run.

    `config` is a path, a mapping or a `Config`, and `overrides` are `key=value` texts.
    """
    stages = _select(load_stages(config, overrides), stage)
    from ringwood.parallel.mesh import Mesh
    from ringwood.training import pipeline

    metrics = pipeline.train(stages, Mesh(), restart=restart)
    runs = {name: Run(Path(stages[name].output), metrics[name]) for name in stages}
    *_, last = runs.values()
    return Run(last.folder, last.metrics, runs)


def check(
    config: ConfigLike = None, overrides: Sequence[str] = (), *, stage: str | None = None
) -> list["StageCheck"]:
    """The check alone, with a timed step: a report for each stage. It leaves no trace in the run's folder."""
    stages = _select(load_stages(config, overrides), stage)
    from ringwood.parallel.mesh import Mesh
    from ringwood.training import pipeline

    return pipeline.check(stages, Mesh())


def _select(stages: dict[str, Config], name: str | None) -> dict[str, Config]:
    if name is None:
        return stages
    if name not in stages:
        raise InputError(f"There is no stage `{name}`. The stages are {', '.join(stages)}.")
    return {name: stages[name]}
