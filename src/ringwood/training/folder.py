"""A run's folder: who may write to it, whether it is finished, and its logs."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ringwood.config import yaml_text
from ringwood.config.schema import Config
from ringwood.console import say
from ringwood.errors import InputError, first_line, not_written, require_format
from ringwood.training.identity import differences, identity, resolved

FORMAT = 2
LOGS = ("metrics.jsonl", "samples.jsonl")
# run.json marks the folder as ours. It is moved last, so that an interrupted restart can be repeated.
ENTRIES = (
    "model",
    "adapter",
    "checkpoints",
    "onnx",
    "onnx-int8",
    "pt2",
    "config.yaml",
    "evaluation.json",
    "errors.jsonl",
    "report.html",
    "tensorboard",
    "wandb",
    *LOGS,
    "run.json",
)


class RunFolder:
    """Only the first rank writes to it."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.path = Path(config.output)
        self.length = {
            "steps": config.train.steps,
            "epochs": config.train.epochs,
            "patience": config.train.patience,
        }

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. If no run starts in it, it is left as it was found."""
        new = [folder for folder in (self.path, *self.path.parents) if not os.path.exists(folder)]
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"`output`: another run is using {self.path}. Stop it, or choose another folder."
            ) from None
        except OSError as error:
            raise InputError(f"`output`: cannot write to {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            with suppress(OSError):
                os.remove(lock.lock_file)
            lock.release()
            with suppress(OSError):
                for folder in new:
                    folder.rmdir()

    @property
    def is_held(self) -> bool:
        return (self.path / ".lock").exists()

    @property
    def is_started(self) -> bool:
        return (self.path / "run.json").exists()

    @property
    def is_finished(self) -> bool:
        return self.is_started and self._state()["finished"] == self.length and (self.path / "model").exists()

    def as_begun(self) -> Config:
        """The config, with the defaults that this folder's run began with. Format 1 had the first."""
        if not self.is_started:
            return self.config
        return self.config.model_copy(update={"defaults": self._state().get("defaults", 1)})

    def require_same_run(self) -> None:
        """Refuse to mix this config's results with anything else's."""
        if not self.is_started:
            if foreign := [name for name in ENTRIES if (self.path / name).exists()]:
                raise InputError(
                    f"`output`: {self.path} is not a Ringwood run, and its {foreign[0]} would be "
                    "overwritten. Choose another folder, or pass --restart to move it aside."
                )
        elif changes := differences(self._state()["identity"], json.loads(json.dumps(identity(self.config)))):
            raise InputError(
                f"{self.path} holds a run with other settings or data:\n  " + "\n  ".join(changes) + "\n"
                "Undo the change to resume it, choose another `output`, or pass --restart to move it aside."
            )

    def move_aside(self) -> None:
        if entries := [self.path / name for name in ENTRIES if (self.path / name).exists()]:
            names = (self.path.with_name(f"{self.path.name}.old-{number}") for number in count(1))
            aside = next(name for name in names if not name.exists())
            aside.mkdir()
            for entry in entries:
                shutil.move(entry, aside)
            say(f"Moved the old run to {aside}")

    def start(self, step: int) -> None:
        """Begin after `step`, forgetting what was logged past it: those steps will be run again."""
        self._write_state(
            {
                "format": FORMAT,
                "defaults": self.config.defaults,
                "identity": identity(self.config),
                "finished": None,
            }
        )
        for name in ("evaluation.json", "errors.jsonl"):
            (self.path / name).unlink(missing_ok=True)
        self.replace("config.yaml", yaml_text.dump(resolved(self.config)))
        for name in LOGS:
            if (self.path / name).exists():
                kept = [line for line in self.read(name) if step and line["step"] <= step]
                self.replace(
                    name, _json_lines({k: v for k, v in line.items() if not _is_final(k)} for line in kept)
                )

    def finish(self, final: dict[str, float], tables: dict[str, Any]) -> None:
        """`final` joins the last line of metrics."""
        if final:
            *lines, last = self.read("metrics.jsonl")
            self.replace("metrics.jsonl", _json_lines([*lines, last | final]))
        if tables:
            self.replace("errors.jsonl", _json_lines(tables["errors"]))
            others = {name: table for name, table in tables.items() if name != "errors"}
            self.replace("evaluation.json", json.dumps(others, ensure_ascii=False) + "\n")
        self._write_state(self._state() | {"finished": self.length})

    def append(self, name: str, lines: list[dict[str, Any]]) -> None:
        if lines:
            self._write(name, _json_lines(lines), "a")

    def read(self, name: str) -> list[dict[str, Any]]:
        """A log's lines, less a last one that a kill cut short."""
        path = self.path / name
        return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []

    def evaluations(self, until: int) -> list[dict[str, Any]]:
        lines = (line for line in self.read("metrics.jsonl") if line["step"] <= until)
        return [line for line in lines if any(name.startswith("eval/") for name in line)]

    def last_metrics(self) -> dict[str, float]:
        """The last line, with the evaluation of the model that was kept."""
        lines = self.read("metrics.jsonl")
        kept = next(line for line in lines if line["step"] == lines[-1].get("best_step", lines[-1]["step"]))
        return lines[-1] | {name: value for name, value in kept.items() if name.startswith("eval/")}

    def _state(self) -> dict[str, Any]:
        try:
            state = json.loads((self.path / "run.json").read_bytes())
            version = state["format"]
        except ValueError, KeyError, TypeError:
            raise InputError(
                f"{self.path}/run.json is not Ringwood's. Choose another `output`, or pass --restart."
            ) from None
        require_format(self.path, version, FORMAT)
        return state

    def _write_state(self, state: dict[str, Any]) -> None:
        self.replace("run.json", json.dumps(state, indent=2) + "\n")

    def replace(self, name: str, text: str) -> None:
        self._write(f".{name}.partial", text, "w")
        (self.path / f".{name}.partial").replace(self.path / name)

    def _write(self, name: str, text: str, mode: str) -> None:
        try:
            with open(self.path / name, mode, encoding="utf-8") as file:
                file.write(text)
                if mode == "w":
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            raise not_written(self.path / name, first_line(error)) from None


def _is_final(key: str) -> bool:
    return key.startswith("test/") or key == "best_step"


def _json_lines(lines: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
