"""`run.json`: what a resume is compared with, and whether the run is finished."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ringwood.config import yaml_text
from ringwood.errors import InputError, require_format
from ringwood.training.identity import PRESENT

FORMAT = 2


class RunState(BaseModel):
    format: int = FORMAT
    defaults: Literal[1, 2] = 1
    identity: dict[str, Any]
    fingerprint: str | None = None
    """Of the identity, as it was first recorded. Checkpoints carry it too."""
    finished: dict[str, int | float | None] | None = None
    """The length at which it finished."""
    metrics: dict[str, int | float] = {}
    """The result, for when metrics.jsonl is lost."""
    model: dict[str, int] = {"config.json": 0}
    """The sizes of the saved model's files."""


def read_state(run: Path) -> RunState:
    try:
        values = json.loads((run / "run.json").read_bytes())
        require_format(run, values["format"], FORMAT)
        state = RunState.model_validate(values)
    except InputError:
        raise
    except OSError, ValueError, KeyError, TypeError, RecursionError:
        raise InputError(
            f"{run}/run.json is damaged, or is not Ringwood's. Restore it from a copy, choose another "
            "`output`, or pass --restart to move the run aside."
        ) from None
    if state.format == 1:
        state.identity |= dict.fromkeys(_first_blocks(run, state), PRESENT)
    state.identity["defaults"] = state.defaults
    return state


def _first_blocks(run: Path, state: RunState) -> set[str]:
    """Format 1 left out every default, and so had no trace of `model.lora: {}`."""
    keys = state.identity
    blocks = {block for block in ("model.lora", "ptx") if any(key.startswith(f"{block}.") for key in keys)}
    return blocks | ({"model.lora"} if _had_lora(run) else set())


def _had_lora(run: Path) -> bool:
    if (run / "adapter").exists():
        return True
    try:
        return yaml_text.parse((run / "config.yaml").read_bytes(), "")["model"]["lora"] is not None
    except OSError, InputError, KeyError, TypeError:
        return False
