"""A run's checkpoints: whole or absent, and readable on any layout.

One holds weights, optimizer state and, for DPO and KTO, the reference's log-probabilities. The data's
position and every random stream follow from the step.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ringwood.console import say
from ringwood.errors import InputError, RunError, first_line, not_written
from ringwood.parallel.mesh import Mesh
from ringwood.training import checkpoint_files
from ringwood.training.checkpoint_files import OWN_FILE, Damaged
from ringwood.training.entries import discard, unused


class Checkpoints:
    def __init__(self, run: Path, mesh: Mesh, fingerprint: str = "") -> None:
        """The run's `fingerprint` is needed to save and to load."""
        self.fingerprint = fingerprint
        self.folder = run / "checkpoints"
        self.draft = run / ".checkpoint.partial"
        self.mesh = mesh

    def steps(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d{6}|[1-9]\d{6,})", path.name) for path in self.folder.glob("step-*"))
        return sorted(int(name[1]) for name in names if name and _own_files(self.folder / name[0]))

    def save(self, step: int, state: dict[str, Any]) -> None:
        self.mesh.once(partial(discard, self.draft))
        try:
            checkpoint_files.write(self.draft, step, self.fingerprint, state, self.mesh)
            self.mesh.once(partial(self._commit, step))
        except RunError:
            self.mesh.once(partial(discard, self.draft))
            raise

    def prune(self, keep: int, best: int | None) -> None:
        """The last `keep` stay, and the best. So do links, and files that the user has added."""
        for old in map(self._path, set(self.steps()[:-keep]) - {best}):
            if not old.is_symlink():
                with suppress(OSError):
                    for file in _own_files(old):
                        file.unlink()
                    old.rmdir()

    def load(self, step: int, state: dict[str, Any]) -> None:
        checkpoint_files.read(self._path(step), step, self.fingerprint, state, self.mesh)

    def load_first_whole(self, steps: Sequence[int], state: dict[str, Any]) -> int:
        """Fill the tensors of `state` in place, from the first of `steps` that is whole. Returns its step."""
        faults: dict[int, str] = {}
        for step in steps:
            try:
                self.load(step, state)
            except Damaged as error:
                faults[step] = f"{self._path(step)} is damaged: {error}."
                continue
            # Only now: if none could be read, the fault might not be theirs.
            for damaged, fault in faults.items():
                aside = self.mesh.once(partial(self._move_aside, damaged))
                say(f"{fault} It is now {aside.name}, and the checkpoint of step {step} is used instead.")
            return step
        raise InputError(
            "\n".join(faults.values()) + "\nThere is no whole checkpoint to go on from. Restore one from a "
            "copy, or pass --restart to move the run aside."
        )

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:06}"

    def _commit(self, step: int) -> None:
        if os.path.lexists(self._path(step)):  # What the user had added to one that was pruned.
            self._move_aside(step)
        try:
            self.folder.mkdir(exist_ok=True)
            self.draft.rename(self._path(step))
        except OSError as error:
            raise not_written(self._path(step), first_line(error)) from None

    def _move_aside(self, step: int) -> Path:
        try:
            return self._path(step).rename(unused(self.folder / f"damaged-step-{step:06}"))
        except OSError as error:
            raise not_written(self.folder, first_line(error)) from None


def _own_files(checkpoint: Path) -> list[Path]:
    return [path for path in checkpoint.glob("*") if OWN_FILE.fullmatch(path.name)]
