"""One run from its last checkpoint to its saved model."""

import time
from pathlib import Path
from typing import Any

from ringwood.config.schema import SECONDS_IN, Config
from ringwood.config.stages import model_folder
from ringwood.console import say
from ringwood.errors import Diverged, InputError, RunError
from ringwood.parallel.mesh import Mesh
from ringwood.parallel.signals import StopRequest
from ringwood.training.checkpoints import Checkpoints
from ringwood.training.folder import RunFolder
from ringwood.training.progress import StepProgress
from ringwood.training.samples import show_before_and_after
from ringwood.training.trainer import Trainer


class Loop:
    def __init__(self, name: str, config: Config, mesh: Mesh) -> None:
        self.name = name
        self.config = config
        self.mesh = mesh
        self.trainer = Trainer(config, mesh)
        self.folder = RunFolder(config)
        self.checkpoints = Checkpoints(self.folder.path, mesh)
        self.saved_step = mesh.once(lambda: resumable_step(config, self.trainer.steps, mesh))
        self.saved_at = time.monotonic()

    def run(self, stop: StopRequest) -> None:
        if self.saved_step:
            self.checkpoints.load(self.saved_step, self.trainer.state())
            say(f"{self.name}: resuming after step {self.saved_step}")
        self.mesh.once(lambda: self.folder.start(self.saved_step))
        with StepProgress(self.name, self.trainer.steps) as progress:
            for step in range(self.saved_step + 1 if self.saved_step else 0, self.trainer.steps + 1):
                try:
                    self._advance(step, progress)
                    self._save_if_due(step, stop)
                except Diverged as error:
                    raise self._diverged(step, error) from None
        self.trainer.save_model(Path(model_folder(self.config)))
        self.mesh.once(self.folder.finish)
        if self.mesh.is_first:
            show_before_and_after(self.folder.read("samples.jsonl"))

    def _advance(self, step: int, progress: StepProgress) -> None:
        """Step 0 trains nothing: it is the first evaluation."""
        line: dict[str, Any] = {"step": step}
        if step:
            start = time.perf_counter()
            line |= self.trainer.step(step)
            line["seconds"] = time.perf_counter() - start
        is_last, every = step == self.trainer.steps, self.config.train.eval_every
        metrics, samples = (
            self.trainer.evaluate() if is_last or step % (every or self.trainer.steps) == 0 else ({}, [])
        )
        line |= metrics
        if len(line) > 1:
            self.mesh.once(lambda: self._log(line, samples))
            progress.show(line)

    def _log(self, line: dict[str, Any], samples: list[dict[str, Any]]) -> None:
        self.folder.append("metrics.jsonl", [line])
        self.folder.append("samples.jsonl", [{"step": line["step"]} | sample for sample in samples])

    def _save_if_due(self, step: int, stop: StopRequest) -> None:
        is_last, signal = step == self.trainer.steps, stop.on_any_rank()
        if step and (is_last or signal or self.mesh.once(lambda: self._save_is_due(step))):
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
        self.checkpoints.save(step, self.trainer.state(), self.config.train.keep)
        self.saved_step, self.saved_at = step, time.monotonic()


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
