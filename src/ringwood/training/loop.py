"""One run from its last checkpoint to its saved model."""

import time
from pathlib import Path
from typing import Any

from ringwood.config.schema import SECONDS_IN, Config
from ringwood.config.stages import model_folder
from ringwood.console import say
from ringwood.errors import Diverged, InputError, RunError
from ringwood.inference.export import export_model
from ringwood.parallel.mesh import Mesh
from ringwood.parallel.signals import StopRequest
from ringwood.training.checkpoints import Checkpoints
from ringwood.training.folder import RunFolder
from ringwood.training.logbook import Logbook
from ringwood.training.progress import StepProgress, figures
from ringwood.training.samples import show_before_and_after
from ringwood.training.selection import Selection
from ringwood.training.trainer import Trainer


class Loop:
    def __init__(self, name: str, trainer: Trainer) -> None:
        self.name = name
        self.trainer = trainer
        self.config = config = trainer.config
        self.mesh = mesh = trainer.mesh
        self.tables: dict[int, dict[str, Any]] = {}
        """Those of the best evaluation so far or, if none is chosen, of the latest; by its step."""
        self.folder = RunFolder(config)
        self.logbook = Logbook(self.folder, name, self.trainer.steps)
        self.checkpoints = Checkpoints(self.folder.path, mesh)
        self.saved_step = mesh.once(lambda: resumable_step(config, self.trainer.steps, mesh))
        self.saved_at = time.monotonic()
        history = mesh.once(lambda: self.folder.evaluations(self.saved_step))
        self.selection = Selection(self.trainer.select_by, config.train.patience, history)

    def run(self, stop: StopRequest) -> None:
        if self.saved_step:
            self.checkpoints.load(self.saved_step, self.trainer.state())
            say(f"{self.name}: resuming after step {self.saved_step}")
        with self.logbook.open_trackers:
            self.mesh.once(lambda: self.logbook.start(self.saved_step))
            self._train(stop)
            self._finish()

    def _train(self, stop: StopRequest) -> None:
        with StepProgress(self.name, self.trainer.steps) as progress:
            for step in range(self.saved_step + 1 if self.saved_step else 0, self.trainer.steps + 1):
                if self.selection.is_exhausted:
                    say(f"{self.name}: stopped early, after {self.selection.waited} evaluations with no gain")
                    break
                try:
                    self._advance(step, progress)
                    self._save_if_due(step, stop)
                except Diverged as error:
                    self.mesh.once(self.logbook.report)
                    raise self._diverged(step, error) from None

    def _finish(self) -> None:
        """Take the best model, test it, and save it."""
        trainer, best, model = self.trainer, self.selection.best_step, Path(model_folder(self.config))
        if best and best not in self.mesh.once(self.checkpoints.steps):
            say(
                f"{self.name}: the checkpoint of step {best}, the best, is gone. The last model is kept "
                "instead."
            )
            best = None
        if best and best != self.saved_step:
            self.checkpoints.load(best, trainer.state())
            say(f"{self.name}: keeping the model of step {best}, the best by {trainer.select_by}")
        tested = trainer.evaluate("test")
        if tested.metrics:
            say(f"{self.name}  {figures(tested.metrics, 'test/')}")
        tables = tested.tables or self.tables.get(best or self.saved_step, {})
        if not tables and trainer.objective.selects_by:  # That evaluation came before a resume.
            tables = trainer.evaluate().tables
        trainer.save_model(model)
        if runtime := self.config.export:
            self.mesh.once(lambda: export_model(model, runtime, self.folder.path / runtime))
        self.mesh.once(
            lambda: self.logbook.finish(
                self.saved_step, _defined(tested.metrics) | ({"best_step": best} if best else {}), tables
            )
        )
        if self.mesh.is_first:
            show_before_and_after(self.folder.read("samples.jsonl"))

    def _advance(self, step: int, progress: StepProgress) -> None:
        """Step 0 trains nothing: it is the first evaluation."""
        line: dict[str, Any] = {"step": step}
        if step:
            start = time.perf_counter()
            line |= self.trainer.step(step)
            line["seconds"] = time.perf_counter() - start
        samples = []
        if step == self.trainer.steps or step % self.trainer.eval_every == 0:
            evaluation = self.trainer.evaluate()
            line, samples = line | _defined(evaluation.metrics), evaluation.samples
            self.selection.consider(line)
            if self.selection.best_step in (step, None):
                self.tables = {step: evaluation.tables}
        if len(line) > 1:
            self.mesh.once(lambda: self.logbook.log(line, samples))
            progress.show(line)

    def _save_if_due(self, step: int, stop: StopRequest) -> None:
        is_last, signal = step == self.trainer.steps or self.selection.is_exhausted, stop.on_any_rank()
        is_best = step == self.selection.best_step
        if step and (is_last or is_best or signal or self.mesh.once(lambda: self._save_is_due(step))):
            self._save(step)
        if signal and not is_last:
            raise RunError(
                f"{self.name} stopped on {signal.name}, after step {step}. The same command resumes."
            )

    def _diverged(self, step: int, error: Diverged) -> RunError:
        kept = f"The checkpoint of step {self.saved_step} is kept" if self.saved_step else "Nothing was saved"
        return RunError(
            f"{self.name} diverged at step {step}: {error}. {kept}. Lower `train.lr`, and pass --restart."
        )

    def _save_is_due(self, step: int) -> bool:
        every = self.config.train.save_every
        if isinstance(every, int):
            return step % every == 0
        return time.monotonic() - self.saved_at >= float(every[:-1]) * SECONDS_IN[every[-1]]

    def _save(self, step: int) -> None:
        self.trainer.require_sound_weights()
        self.checkpoints.save(step, self.trainer.state(), self.config.train.keep, self.selection.best_step)
        self.saved_step, self.saved_at = step, time.monotonic()


def _defined(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if value is not None}


def resumable_step(config: Config, steps: int, mesh: Mesh) -> int:
    """The step of the last checkpoint, or 0 for a run that starts from the beginning."""
    step = max(Checkpoints(Path(config.output), mesh).steps(), default=0)
    if step > steps:
        raise InputError(
            f"{config.output} has already trained {step} steps, and the config asks for {steps}. "
            "Raise `train.steps` or `train.epochs`, or pass --restart to move the run aside."
        )
    if not step and Path(model_folder(config)).exists():
        raise InputError(
            f"{config.output} has a model but no checkpoint to go on from. Pass --restart to move it aside."
        )
    return step
