"""A run's folder: who may write to it, whether it is finished, and its logs."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ringwood.config import yaml_text
from ringwood.config.first_defaults import with_defaults
from ringwood.config.paths import movable
from ringwood.config.schema import Config
from ringwood.console import say
from ringwood.errors import InputError, first_line, not_written
from ringwood.hashing import digest
from ringwood.training.entries import ENTRIES, FILES, FOLDERS, LOCK, LOGS, discard, unused
from ringwood.training.identity import changes_since, identity, loaded_files, resolved
from ringwood.training.run_state import RunState, read_state

type Line = dict[str, Any]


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
        lock = FileLock(self.path / LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if (self.path / LOCK).is_symlink():
                discard(self.path / LOCK)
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
        return (self.path / LOCK).exists()

    @property
    def is_started(self) -> bool:
        return (self.path / "run.json").is_file()

    @property
    def is_finished(self) -> bool:
        """A run whose model has lost a file is not: it saves the model again, from its checkpoint."""
        if not self.is_started:
            return False
        state, sizes = read_state(self.path), self._model_sizes()
        weights = {name: size for name, size in state.model.items() if name.endswith(".safetensors")}
        return (
            state.finished == self.length
            and all(sizes.get(name) for name in state.model)
            and all(sizes[name] == size for name, size in weights.items())
            and any(name.startswith("model") for name in sizes)
        )

    def as_begun(self, *, restart: bool = False) -> Config:
        """The config, with the defaults that this folder's run began with, unless it names others."""
        inherits = self.is_started and not restart and "defaults" not in self.config.model_fields_set
        return with_defaults(self.config, (read_state(self.path) if inherits else self.config).defaults)

    @cached_property
    def fingerprint(self) -> str:
        """It tells this run's checkpoints from another's, as after one folder is copied over another."""
        return (self.is_started and read_state(self.path).fingerprint) or digest(identity(self.config))

    def require_same_run(self) -> None:
        """Refuse to mix this config's results with anything else's."""
        if not self.is_started:
            if foreign := self._entries():
                raise InputError(
                    f"`output`: {self.path} is not a Ringwood run, as it has no run.json, and its "
                    f"{foreign[0].name} would be overwritten. Choose another folder, or pass --restart to "
                    "move it aside."
                )
        elif changes := changes_since(read_state(self.path).identity, self.config):
            raise InputError(
                f"{self.path} holds a run with other settings or data:\n  " + "\n  ".join(changes) + "\n"
                "Undo the change to resume it, choose another `output`, or pass --restart to move it aside."
            )

    def require_own_entries(self) -> None:
        """A linked file is replaced before it is written to. A linked folder would be written through."""
        for entry in self._entries():
            if entry.name in FOLDERS and not entry.is_dir(follow_symlinks=False):
                raise InputError(
                    f"{entry} is {'a link' if entry.is_symlink() else 'no folder'}, and a run writes only "
                    "within its own folder. Put a real folder in its place, or remove it."
                )
            if entry.name in FILES and not (entry.is_file() or entry.is_symlink()):
                raise InputError(f"{entry} is no file, and the run writes one of that name. Move it away.")

    def move_aside(self) -> None:
        if entries := self._entries():
            names = (Path(f"{self.path}.old-{number}") for number in count(1))
            aside = next(name for name in names if not os.path.lexists(name))
            try:
                aside.mkdir()
                for entry in entries:
                    shutil.move(entry, aside)
            except OSError as error:
                raise InputError(
                    f"--restart cannot move the old run to {aside}: {first_line(error)}. Choose another "
                    "`output`."
                ) from None
            say(f"Moved the old run to {aside}")

    def start(self, step: int) -> None:
        """Begin after `step`, forgetting what was logged past it: those steps will be run again."""
        settings = identity(self.config)
        self._write_state(
            RunState(defaults=self.config.defaults, identity=settings, fingerprint=self.fingerprint)
        )
        for name in ("evaluation.json", "errors.jsonl"):
            (self.path / name).unlink(missing_ok=True)
        self.replace("config.yaml", yaml_text.dump(movable(resolved(self.config), self.path)))
        for name in (name for name in LOGS if os.path.lexists(self.path / name)):
            lines = self._parsed(name)
            if None in lines and not (self.path / name).is_symlink():
                copy = shutil.copyfile(self.path / name, unused(self.path / f".{name}.damaged"))
                say(f"Damaged lines are left out of {name}. The file as it was is now {copy}")
            kept = [line for line in lines if line and step and line["step"] <= step]
            self.replace(
                name, _json_lines({k: v for k, v in line.items() if not _is_final(k)} for line in kept)
            )

    def finish(self, final: Line, tables: dict[str, Any]) -> None:
        """`final` joins its step's line of metrics."""
        self.amend(final)
        if tables:
            self.replace("errors.jsonl", _json_lines(tables["errors"]))
            others = {name: table for name, table in tables.items() if name != "errors"}
            self.replace("evaluation.json", json.dumps(others, ensure_ascii=False) + "\n")
        result = {"finished": self.length, "metrics": self.last_metrics(), "model": self._model_sizes()}
        self._write_state(read_state(self.path).model_copy(update=result))

    def append(self, name: str, lines: list[Line]) -> None:
        if lines:
            self._write(name, _json_lines(lines), "a")

    def amend(self, line: Line) -> None:
        """Add figures to a step's line of metrics, which may be missing."""
        lines = {each["step"]: each for each in self.read("metrics.jsonl")}
        lines[line["step"]] = lines.get(line["step"], {}) | line
        self.replace("metrics.jsonl", _json_lines(lines[step] for step in sorted(lines)))

    def read(self, name: str) -> list[Line]:
        """A log's lines, less any that are damaged, and a last one that a kill cut short."""
        return list(filter(None, self._parsed(name)))

    def last_metrics(self) -> dict[str, float]:
        """The last line, with the evaluation of the model that was kept."""
        if self.is_started and (recorded := read_state(self.path).metrics):
            return recorded
        lines = {line["step"]: line for line in self.read("metrics.jsonl")}
        if not lines:
            say(f"{self.path} has lost its metrics.jsonl. `ringwood eval` measures its model again.")
            return {}
        last = lines[max(lines)]
        kept = lines.get(last.get("best_step"), last)
        return last | {name: value for name, value in kept.items() if name.startswith("eval/")}

    def replace(self, name: str, text: str) -> None:
        draft = f".{name}.partial"
        discard(self.path / draft)
        self._write(draft, text, "x")
        (self.path / draft).replace(self.path / name)

    def _entries(self) -> list[Path]:
        return [self.path / name for name in ENTRIES if os.path.lexists(self.path / name)]

    def _model_sizes(self) -> dict[str, int]:
        model = self.path / "model"
        return {path.name: path.stat().st_size for path in loaded_files(model)} if model.is_dir() else {}

    def _parsed(self, name: str) -> list[Line | None]:
        path = self.path / name
        return [_line(text, name) for text in path.read_bytes().split(b"\n")[:-1]] if path.is_file() else []

    def _write_state(self, state: RunState) -> None:
        self.replace("run.json", json.dumps(dict(state), indent=2) + "\n")

    def _write(self, name: str, text: str, mode: str) -> None:
        try:
            with open(self.path / name, mode, encoding="utf-8") as file:
                file.write(text)
                if mode == "x":
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            raise not_written(self.path / name, first_line(error)) from None


def _line(text: bytes, log: str) -> Line | None:
    try:
        line = json.loads(text)
    except ValueError, RecursionError:
        return None
    match log, line:
        case "metrics.jsonl", {"step": int()}:
            return line if all(isinstance(value, int | float | None) for value in line.values()) else None
        case "samples.jsonl", {"step": int(), "prompt": _, "answer": _, "reward": _}:
            return line
        case "errors.jsonl", dict():
            return line
    return None


def _is_final(key: str) -> bool:
    return key.startswith("test/") or key == "best_step"


def _json_lines(lines: Iterable[Line]) -> str:
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
