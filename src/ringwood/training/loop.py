"""One run from its last checkpoint to its saved model."""

import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ringwood.config.schema import SECONDS_IN, Config
from ringwood.config.stages import model_folder
from ringwood.console import say
from ringwood.errors import Diverged, InputError, RunError, first_line
from ringwood.parallel.mesh import Mesh
from ringwood.parallel.signals import StopRequest
from ringwood.training.checkpoint_files import Damaged
from ringwood.training.checkpoints import Checkpoints
from ringwood.training.exports import refresh_exports
from ringwood.training.folder import Line, RunFolder
from ringwood.training.logbook import Logbook
from ringwood.training.progress import StepProgress, figures
from ringwood.training.rollback import Rollback
from ringwood.training.samples import before_and_after, show_before_and_after
from ringwood.training.selection import Selection
from ringwood.training.trainer import Trainer


class Loop:
    def __init__(self, name: str, trainer: Trainer, stop: StopRequest) -> None:
        self.name = name
        self.trainer = trainer
        self.stop = stop
        self.config = trainer.config
        self.mesh = trainer.mesh
        self.tables: dict[int, dict[str, Any]] = {}
        """Those of the best evaluation so far or, if none is chosen, of the latest; by its step."""
        self.folder = RunFolder(self.config)
        self.logbook = Logbook(self.folder, name, trainer.steps)
        self.checkpoints = Checkpoints(
            self.folder.path, self.mesh, self.mesh.once(lambda: self.folder.fingerprint)
        )
        self.selection = Selection(trainer, [])
        self.saved_step, self.saved_at = 0, time.monotonic()
        self.line: Line = {"step": 0}
        """The metrics of the last finished step."""

    def run(self) -> None:
        if steps := self.mesh.once(self.checkpoints.steps):
            self.saved_step = self.checkpoints.load_first_whole(steps[::-1], self.trainer.state())
            say(f"{self.name}: resuming after step {self.saved_step}")
        with self.logbook.open_trackers:
            self.mesh.once(lambda: self.logbook.start(self.saved_step))
            if self.saved_step:
                self._recover_evaluations()
            self._train()
            self._finish()

    def _recover_evaluations(self) -> None:
        """A failure may have come between a step and its evaluation, and a log may have lost lines."""
        trainer, last = self.trainer, self.saved_step
        history = {line["step"]: line for line in self.mesh.once(lambda: self.folder.read("metrics.jsonl"))}
        older = self.mesh.once(self.checkpoints.steps)[:-1] if trainer.select_by else []
        if lost := [step for step in older if step not in history and self._is_evaluated(step)]:
            for step in lost:
                with suppress(Damaged):
                    self.checkpoints.load(step, trainer.state())
                    history[step] = self._evaluate_again(step)
            self.checkpoints.load(last, trainer.state())
        if self._is_evaluated(last) and not any(key.startswith("eval/") for key in history.get(last, ())):
            history[last] = self._evaluate_again(last)
        self.selection = Selection(trainer, (history[step] for step in sorted(history)))

    def _evaluate_again(self, step: int) -> Line:
        with self.stop.abandoning():
            evaluation = self.trainer.evaluate()
        line = {"step": step} | _defined(evaluation.metrics)
        self.mesh.once(lambda: self.logbook.amend(line, evaluation.samples))
        return line

    def _train(self) -> None:
        rollback = Rollback(self.trainer)
        with StepProgress(self.name, self.trainer.steps) as progress:
            for step in range(self.saved_step + 1 if self.saved_step else 0, self.trainer.steps + 1):
                if self.selection.is_exhausted:
                    say(f"{self.name}: stopped early, after {self.selection.waited} evaluations with no gain")
                    break
                try:
                    with self.stop.abandoning():
                        self._advance(step, rollback, progress)
                    self._save_if_due(step)
                except Diverged as error:
                    self.mesh.once(self.logbook.report)
                    raise self._diverged(step, error) from None
                except BaseException:
                    self._rescue(rollback)
                    raise

    def _advance(self, step: int, rollback: Rollback, progress: StepProgress) -> None:
        """Step 0 trains nothing: it is the first evaluation."""
        if step:
            start = time.perf_counter()
            metrics = self.trainer.step(step)
            rollback.mark()
            self.line = {"step": step} | metrics | {"seconds": time.perf_counter() - start}
        line, samples = self.line, []
        if self._is_evaluated(step):
            evaluation = self.trainer.evaluate()
            line, samples = line | _defined(evaluation.metrics), evaluation.samples
            self.selection.consider(line)
            if self.selection.best_step in (step, None):
                self.tables = {step: evaluation.tables}
        if len(line) > 1:
            self.mesh.once(lambda: self.logbook.log(line, samples))
            progress.show(line)

    def _is_evaluated(self, step: int) -> bool:
        return step == self.trainer.steps or step % self.trainer.eval_every == 0

    def _rescue(self, rollback: Rollback) -> None:
        """After a failure, save the finished steps."""
        step = self.line["step"]
        if step <= self.saved_step or self.stop.is_forced or not self.mesh.all_have_failed():
            return
        if set(self.mesh.gather((step, rollback.undo()))) != {(step, True)}:
            say(f"{self.name}: the failure came halfway through a step's updates. {self._what_is_kept()}.")
            return
        try:
            self.mesh.once(lambda: self.folder.amend(self.line))
            # The model cannot be run now to show that it is sound, so the checkpoint before must stay.
            self._write_checkpoint(step, keep=max(self.config.train.keep, 2))
        except Exception as error:  # The first failure is the one to raise.
            say(f"{self.name}: step {step} could not be saved. {first_line(error)}")
        else:
            say(f"{self.name}: saved step {step}. The same command resumes after it.")

    def _save_if_due(self, step: int) -> None:
        is_last, signal = step == self.trainer.steps or self.selection.is_exhausted, self.stop.on_any_rank()
        is_best = step == self.selection.best_step
        if step and (is_last or is_best or signal or self.mesh.once(lambda: self._save_is_due(step))):
            self._save(step)
        if signal and not is_last:
            raise RunError(
                f"{self.name} stopped on {signal.name}, after step {step}. The same command resumes."
            )

    def _save_is_due(self, step: int) -> bool:
        every = self.config.train.save_every
        if isinstance(every, int):
            return step % every == 0
        return time.monotonic() - self.saved_at >= float(every[:-1]) * SECONDS_IN[every[-1]]

    def _save(self, step: int) -> None:
        self.trainer.require_sound_weights()
        self._write_checkpoint(step, self.config.train.keep)

    def _write_checkpoint(self, step: int, keep: int) -> None:
        self.saved_step = step  # Before it is, because if this save fails, a rescue would only fail again.
        self.checkpoints.save(step, self.trainer.state())
        self.mesh.once(partial(self.checkpoints.prune, keep, self.selection.best_step))
        self.saved_at = time.monotonic()

    def _diverged(self, step: int, error: Diverged) -> RunError:
        return RunError(
            f"{self.name} diverged at step {step}: {error}. {self._what_is_kept()}. Lower `train.lr`, and "
            "pass --restart."
        )

    def _what_is_kept(self) -> str:
        return f"The checkpoint of step {self.saved_step} is kept" if self.saved_step else "Nothing was saved"

    def _finish(self) -> None:
        """Take the best model, test it, and save it."""
        trainer, best = self.trainer, self._take_best()
        with self.stop.abandoning():
            tested = trainer.evaluate("test")
        if tested.metrics:
            say(f"{self.name}  {figures(tested.metrics, 'test/')}")
        tables = tested.tables or self.tables.get(best or self.saved_step, {})
        if not tables and trainer.objective.selects_by:  # That evaluation came before a resume.
            tables = trainer.evaluate().tables
        trainer.save_model(Path(model_folder(self.config)))
        self.mesh.once(partial(refresh_exports, self.config))
        final = {"step": self.saved_step} | _defined(tested.metrics | {"best_step": best})
        self.mesh.once(lambda: self.logbook.finish(final, tables))
        if self.mesh.is_first:
            before, after = before_and_after(samples := self.folder.read("samples.jsonl"))
            if len(before) == len(after):  # Unless the log has lost lines.
                show_before_and_after(samples)

    def _take_best(self) -> int | None:
        """Load the best checkpoint that is whole, and give its step. None if no model is selected."""
        wanted, last = self.selection.best_step, self.saved_step
        if wanted in (None, last):
            return wanted
        ranked = self.selection.ranked(self.mesh.once(self.checkpoints.steps))
        if wanted not in ranked:
            say(f"{self.name}: the checkpoint of step {wanted}, the best, is gone")
        best = self.checkpoints.load_first_whole(list(dict.fromkeys([*ranked, last])), self.trainer.state())
        among = "" if best == wanted else " of those that are left"
        say(f"{self.name}: keeping the model of step {best}, the best by {self.trainer.select_by}{among}")
        return best


def _defined(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if value is not None}


def require_resumable(config: Config, steps: int, mesh: Mesh) -> None:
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
