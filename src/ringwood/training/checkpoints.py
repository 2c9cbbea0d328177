"""Checkpoints: whole or absent, versioned, and readable on any layout.

One holds weights, optimizer state and, for DPO and KTO, the reference's log-probabilities. The data's
position and every random stream follow from the step.
"""

import json
import os
import shutil
import warnings
from pathlib import Path
from typing import Any

import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import CheckpointException

from ringwood.errors import InputError, first_line, not_written, require_format
from ringwood.parallel.mesh import Mesh

FORMAT = 1


class Checkpoints:
    def __init__(self, run: Path, mesh: Mesh) -> None:
        self.folder = run / "checkpoints"
        self.draft = run / ".checkpoint.partial"
        self.mesh = mesh

    def steps(self) -> list[int]:
        names = (path.name.removeprefix("step-") for path in self.folder.glob("step-*"))
        return sorted(int(name) for name in names if name.isdigit())

    def save(self, step: int, state: dict[str, Any], keep: int, best: int | None) -> None:
        """The last `keep` are kept, and the best."""
        self.mesh.once(self._discard_draft)
        try:
            with warnings.catch_warnings(action="ignore"):  # It warns of being used in one process.
                dcp.save(state, checkpoint_id=self.draft)
        except CheckpointException as error:
            self.mesh.once(self._discard_draft)
            raise not_written(self._path(step), _cause(error)) from None
        self.mesh.once(lambda: self._commit(step, keep, best))

    def load(self, step: int, state: dict[str, Any]) -> None:
        """Fill the tensors of `state` in place."""
        path = self._path(step)
        try:
            require_format(path, json.loads((path / "ringwood.json").read_text())["format"], FORMAT)
            with warnings.catch_warnings(action="ignore"):
                dcp.load(state, checkpoint_id=path)
        except (CheckpointException, OSError, json.JSONDecodeError) as error:
            raise InputError(
                f"{path} cannot be read: {_cause(error)}. Delete it to resume from the checkpoint before it."
            ) from None

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:06}"

    def _commit(self, step: int, keep: int, best: int | None) -> None:
        try:
            with open(self.draft / "ringwood.json", "w") as file:
                json.dump({"format": FORMAT, "step": step}, file)
                file.flush()
                os.fsync(file.fileno())
            self.folder.mkdir(exist_ok=True)
            self.draft.rename(self._path(step))
        except OSError as error:
            self._discard_draft()
            raise not_written(self._path(step), _cause(error)) from None
        for old in set(self.steps()[:-keep]) - {best}:
            self._path(old).rename(self.draft)  # So that a half-deleted one is never among the whole.
            self._discard_draft()

    def _discard_draft(self) -> None:
        shutil.rmtree(self.draft, ignore_errors=True)


def _cause(error: BaseException) -> str:
    if isinstance(error, CheckpointException):
        error, _ = next(iter(error.failures.values()))
    return first_line(error.__context__ if isinstance(error.__context__, OSError) else error)
