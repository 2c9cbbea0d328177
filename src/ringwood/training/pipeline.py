"""All the stages of a config: check every one, then train each in turn."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ringwood.config.paths import CHECK_FOLDER
from ringwood.config.schema import Config, ParallelConfig
from ringwood.config.stages import map_models, model_folder, model_names
from ringwood.console import say
from ringwood.errors import InputError, RunError
from ringwood.models.loading import quiet_transformers
from ringwood.models.runner import Runner
from ringwood.parallel.mesh import Mesh
from ringwood.parallel.signals import StopRequest
from ringwood.training.check import StageCheck, check_stage
from ringwood.training.entries import STAND_IN, discard
from ringwood.training.findings import summary
from ringwood.training.folder import RunFolder
from ringwood.training.identity import differences, identity
from ringwood.training.inputs import without_own_files
from ringwood.training.loop import Loop, require_resumable
from ringwood.training.trainer import Trainer, read_data

type Stages = dict[str, Config]


def check(stages: Stages, mesh: Mesh) -> list[StageCheck]:
    with _holding(stages, mesh):
        return list(_check_all(_as_run(stages, mesh), mesh, {}, timed=True))


def prepare(stages: Stages, mesh: Mesh) -> list[str]:
    """Tokenize into the cache, with no model's weights and no GPU. Returns a summary of each data block."""
    lines = []
    untrained = [folder for folder in map(model_folder, stages.values()) if not Path(folder).exists()]
    for name, config in _as_run(stages, mesh).items():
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
        stages = _as_run(stages, mesh, restart=restart)
        names = list(stages) if restart else mesh.once(lambda: _unfinished(stages))
        pending = {name: stages[name] for name in names}
        checks, ready = [], dict[str, Trainer]()
        for found in _check_all(pending, mesh, ready, timed=False, restart=restart):
            say(str(found))
            checks.append(found)
        for config, found in zip(pending.values(), checks, strict=True):
            mesh.once(
                RunFolder(config).move_aside
                if restart
                else partial(require_resumable, config, found.steps, mesh)
            )
        stop = StopRequest(mesh)
        for name, config in pending.items():
            if signal := stop.on_any_rank():
                raise RunError(f"Stopped on {signal.name}, before stage {name}. The same command resumes.")
            _train_stage(name, ready.pop(name) if name in ready else Trainer(config, mesh), stop)
            gc.collect()
        return mesh.once(lambda: {name: RunFolder(config).last_metrics() for name, config in stages.items()})


def _train_stage(name: str, trainer: Trainer, stop: StopRequest) -> None:
    trainer.mesh.wait()
    with stop.listening():
        Loop(name, trainer, stop).run()


def _as_run(stages: Stages, mesh: Mesh, *, restart: bool = False) -> Stages:
    """Each config with its run's defaults, and with none of the runs' files among its data."""
    outputs = [config.output for config in stages.values()]
    stages = {
        name: without_own_files(RunFolder(config).as_begun(restart=restart), outputs)
        for name, config in stages.items()
    }
    for config in stages.values() if mesh.size > mesh.local_size else ():
        _require_machines_agree(config, mesh)
    mesh.wait()  # Before any rank writes what another has yet to read.
    return stages


@contextmanager
def _holding(stages: Stages, mesh: Mesh) -> Iterator[None]:
    with quiet_transformers(), ExitStack() as locks:
        mesh.once(lambda: [locks.enter_context(RunFolder(config).locked()) for config in stages.values()])
        for config in stages.values() if mesh.size > mesh.local_size else ():
            if not all(mesh.gather(RunFolder(config).is_held)):
                raise InputError(
                    f"`output`: {config.output} must be on a file system that all the machines share."
                )
        yield


def _require_machines_agree(config: Config, mesh: Mesh) -> None:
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
            folder.require_own_entries()
            unfinished.append(name)
    return unfinished


def _check_all(
    stages: Stages, mesh: Mesh, ready: dict[str, Trainer], *, timed: bool, restart: bool = False
) -> Iterator[StageCheck]:
    """A stage that needs an earlier one's model is tried on that stage's untrained model.

    A lone stage's trainer is left in `ready`. Several would not fit in memory together.
    """
    scratch = [Path(config.output, CHECK_FOLDER) for config in stages.values()]
    stand_ins = {model_folder(config): str(Path(config.output, STAND_IN)) for config in stages.values()}
    mesh.once(lambda: list(map(discard, scratch)))
    try:
        for name, config in stages.items():
            trial = map_models(config, lambda model: stand_ins.get(model, model))
            try:
                found, ready[name] = check_stage(
                    name, trial, mesh, Path(config.output, STAND_IN), timed=timed, restart=restart
                )
            except InputError as error:
                message = str(error).replace(f"/{STAND_IN}", "/model")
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
        for folder in scratch if mesh.is_first else ():
            discard(folder)
