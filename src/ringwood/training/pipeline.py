"""All the stages of a config: check every one, then train each in turn."""

import gc
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ringwood.config.schema import Config, ParallelConfig
from ringwood.config.stages import map_models, model_folder, model_names
from ringwood.console import say
from ringwood.errors import InputError, RunError
from ringwood.models.loading import quiet_transformers
from ringwood.models.runner import Runner
from ringwood.parallel.mesh import Mesh
from ringwood.parallel.signals import STOP_SIGNALS, StopRequest, handling
from ringwood.training.check import StageCheck, check_stage
from ringwood.training.findings import summary
from ringwood.training.folder import RunFolder
from ringwood.training.identity import differences, identity
from ringwood.training.loop import Loop, resumable_step
from ringwood.training.trainer import Trainer, read_data

type Stages = dict[str, Config]


def check(stages: Stages, mesh: Mesh) -> list[StageCheck]:
    with _holding(stages, mesh):
        return list(_check_all(stages, mesh, {}, timed=True))


def prepare(stages: Stages, mesh: Mesh) -> list[str]:
    """Tokenize into the cache, with no model's weights and no GPU. Returns a summary of each data block."""
    lines = []
    untrained = [folder for folder in map(model_folder, stages.values()) if not Path(folder).exists()]
    for name, config in stages.items():
        if config.model.name in untrained:
            say(f"{name}: skipped, because its tokenizer comes from a stage that is not yet trained")
            continue
        on_cpu = {"parallel": ParallelConfig(), "train": config.train.model_copy(update={"device": "cpu"})}
        with quiet_transformers():
            readers = read_data(Runner(config.model_copy(update=on_cpu), mesh))
        lines += [f"{name}: {line}" for reader in readers if reader for line in summary(reader.data)]
    return lines


def train(stages: Stages, mesh: Mesh, *, restart: bool) -> dict[str, dict[str, float]]:
    """Each stage's last line of metrics."""
    with _holding(stages, mesh):
        if not restart:
            stages = {name: RunFolder(config).as_begun() for name, config in stages.items()}
        names = list(stages) if restart else mesh.once(lambda: _unfinished(stages))
        pending = {name: stages[name] for name in names}
        checks, ready = [], dict[str, Trainer]()
        for found in _check_all(pending, mesh, ready, timed=False):
            say(str(found))
            checks.append(found)
        for config, found in zip(pending.values(), checks, strict=True):
            mesh.once(
                RunFolder(config).move_aside
                if restart
                else partial(resumable_step, config, found.steps, mesh)
            )
        stop = StopRequest(mesh)
        for name, config in pending.items():
            if signal := stop.on_any_rank():
                raise RunError(f"Stopped on {signal.name}, before stage {name}. The same command resumes.")
            _train_stage(Loop(name, ready.pop(name) if name in ready else Trainer(config, mesh)), stop)
            gc.collect()
        return mesh.once(lambda: {name: RunFolder(config).last_metrics() for name, config in stages.items()})


def _train_stage(loop: Loop, stop: StopRequest) -> None:
    with handling(STOP_SIGNALS, stop):
        loop.run(stop)


@contextmanager
def _holding(stages: Stages, mesh: Mesh) -> Iterator[None]:
    with quiet_transformers(), ExitStack() as locks:
        mesh.once(lambda: [locks.enter_context(RunFolder(config).locked()) for config in stages.values()])
        if mesh.size > mesh.local_size:
            for config in stages.values():
                _require_machines_agree(config, mesh)
        yield


def _require_machines_agree(config: Config, mesh: Mesh) -> None:
    if not all(mesh.gather(RunFolder(config).is_held)):
        raise InputError(f"`output`: {config.output} must be on a file system that all the machines share.")
    first, *others = mesh.gather(mesh.once_on_each_machine(partial(identity, config)))
    if changes := [change for other in others for change in differences(first, other)]:
        raise InputError(
            f"The machines have different settings or data. From the first to another, {changes[0]}."
        )


def _unfinished(stages: Stages) -> list[str]:
    unfinished: list[str] = []
    for name, config in stages.items():
        folder = RunFolder(config)
        changing = [earlier for earlier in unfinished if model_folder(stages[earlier]) in model_names(config)]
        if changing and folder.is_started:
            raise InputError(
                f"Stage {changing[0]} would train again, and {folder.path} was trained from its old model. "
                f"Run with --stage {changing[0]}, then with --stage {name} --restart."
            )
        folder.require_same_run()
        if folder.is_finished:
            say(f"{name}: already finished, in {folder.path}")
        else:
            unfinished.append(name)
    return unfinished


def _check_all(stages: Stages, mesh: Mesh, ready: dict[str, Trainer], *, timed: bool) -> Iterator[StageCheck]:
    """A stage that needs an earlier one's model is tried on that stage's untrained model.

    A lone stage's trainer is left in `ready`. Several would not fit in memory together.
    """
    scratch = {name: Path(config.output, ".check") for name, config in stages.items()}
    stand_ins = {model_folder(config): str(scratch[name] / "model") for name, config in stages.items()}
    try:
        for name, config in stages.items():
            trial = map_models(config, lambda model: stand_ins.get(model, model))
            try:
                found, ready[name] = check_stage(name, trial, mesh, scratch[name] / "model", timed=timed)
            except InputError as error:
                message = str(error).replace("/.check/model", "/model")
                raise InputError(
                    f"stage {name}: {message}" if len(stages) > 1 else message
                ) from error.__cause__
            if len(stages) == 1 and trial == config:
                ready[name].forget()
            else:
                del ready[name]
                gc.collect()
            yield found
    finally:
        for folder in scratch.values() if mesh.is_first else ():
            shutil.rmtree(folder, ignore_errors=True)
