"""What a run writes in its folder. Nothing else there is Ringwood's to touch."""

import os
import shutil
from itertools import chain, count
from pathlib import Path

from ringwood.config.paths import CHECK_FOLDER

LOGS = ("metrics.jsonl", "samples.jsonl")
EXPORTS = ("onnx", "onnx-int8", "pt2")
FOLDERS = ("model", "adapter", "checkpoints", *EXPORTS, "tensorboard", "wandb")
# run.json marks the folder as ours. It is moved last, so that an interrupted restart can be repeated.
FILES = ("config.yaml", "evaluation.json", "errors.jsonl", "report.html", *LOGS, "run.json")
ENTRIES = (*FOLDERS, *FILES)
LOCK = ".ringwood-lock"
STAND_IN = f"{CHECK_FOLDER}/model"


def is_entry(path: Path, run: Path) -> bool:
    """Whether `path` is, or lies in, something that a run in the folder `run` writes."""
    return path != run and path.is_relative_to(run) and path.relative_to(run).parts[0] in ENTRIES


def unused(path: Path) -> Path:
    """`path` or, if that is taken, `path-2`, `path-3` ..."""
    names = chain([path], (path.with_name(f"{path.name}-{number}") for number in count(2)))
    return next(name for name in names if not os.path.lexists(name))


def discard(draft: Path) -> None:
    """Remove a draft of ours. If a link has its name, the link goes, and what it points to stays."""
    if draft.is_dir(follow_symlinks=False):
        shutil.rmtree(draft, ignore_errors=True)
    else:
        draft.unlink(missing_ok=True)
