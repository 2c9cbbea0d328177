"""One checkpoint's files, in PyTorch's distributed format: written with checksums, and read as data.

PyTorch's index is a pickle, so ours is the only code that opens it. Its tensors are read with `weights_only`.
"""

import io
import json
import os
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any, override

import torch
import torch.distributed.checkpoint as dcp

from ringwood.errors import InputError, first_line, not_written, require_format
from ringwood.hashing import digest_file
from ringwood.parallel.mesh import Mesh

FORMAT = 2
ABOUT, INDEX = "ringwood.json", ".metadata"
OWN_FILE = re.compile(r"ringwood\.json|\.metadata|__\d+_\d+\.distcp")
# All that an index of tensors is made of. BytesStorageMetadata is not here: such an item is another pickle.
INDEX_PARTS = {
    "torch": {"Size", *(name for name, value in vars(torch).items() if isinstance(value, torch.dtype))},
    "torch.serialization": {"_get_layout"},
    "torch.distributed.checkpoint.filesystem": {"_StorageInfo"},
    "torch.distributed.checkpoint.metadata": {
        "ChunkStorageMetadata", "Metadata", "MetadataIndex", "StorageMeta", "TensorProperties",
        "TensorStorageMetadata", "_MEM_FORMAT_ENCODING",
    },
}  # fmt: skip


class Damaged(InputError):
    """Why a checkpoint cannot be used."""


def write(folder: Path, step: int, run: str, state: dict[str, Any], mesh: Mesh) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):  # It warns of being used in one process.
            dcp.save(state, storage_writer=_Writer(folder, mesh))
    except dcp.CheckpointException as error:
        raise not_written(f"the checkpoint of step {step}", _cause(error)) from None
    names = mesh.once(lambda: sorted(os.listdir(folder)))
    parts = mesh.gather({name: digest_file(folder / name) for name in names[mesh.rank :: mesh.size]})
    checksums = {name: checksum for part in parts for name, checksum in part.items()}
    mesh.once(lambda: _write_about(folder, {"format": FORMAT, "run": run, "step": step, "sha256": checksums}))


def read(folder: Path, step: int, run: str, state: dict[str, Any], mesh: Mesh) -> None:
    """Fill the tensors of `state` in place, or raise Damaged on every rank."""
    mesh.together(lambda: _verify_share(folder, step, run, mesh))
    try:
        with warnings.catch_warnings(action="ignore"):
            dcp.load(state, storage_reader=_Reader(folder, mesh))
    except dcp.CheckpointException as error:
        is_other = (cause := _cause(error)).startswith(("Size mismatch", "Missing key"))
        raise Damaged(
            f"it does not fit the model that these data now give ({cause})" if is_other else cause
        ) from None


class _Writer(dcp.FileSystemWriter):
    def __init__(self, folder: Path, mesh: Mesh) -> None:
        super().__init__(folder)
        self.mesh = mesh

    @override
    def write_data(self, plan: dcp.SavePlan, planner: dcp.SavePlanner) -> Any:
        with _then_waiting(self.mesh):
            return super().write_data(plan, planner)


class _Reader(dcp.FileSystemReader):
    def __init__(self, folder: Path, mesh: Mesh) -> None:
        super().__init__(folder)
        self.index = _read_index(folder)
        self.mesh = mesh

    @override
    def read_metadata(self, *arguments: Any, **keywords: Any) -> dcp.Metadata:
        return self.index

    @override
    def read_data(self, plan: dcp.LoadPlan, planner: dcp.LoadPlanner) -> Any:
        with _then_waiting(self.mesh):
            return super().read_data(plan, planner)


@contextmanager
def _then_waiting(mesh: Mesh) -> Iterator[None]:
    """PyTorch's next collective has a time-out, which one rank's slow disk could trip."""
    try:
        yield
    finally:
        mesh.wait()


class _IndexUnpickler(pickle.Unpickler):
    @override
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "pathlib":  # Where it was first written, which nothing reads.
            return PurePath
        if name not in INDEX_PARTS.get(module, ()):
            raise pickle.UnpicklingError(f"{INDEX} asks to run {f'{module}.{name}'!r:.80}")
        return super().find_class(module, name)


def _read_index(folder: Path) -> dcp.Metadata:
    return _IndexUnpickler(io.BytesIO(_plain_file(folder, INDEX).read_bytes())).load()


def _verify_share(folder: Path, step: int, run: str, mesh: Mesh) -> None:
    """Each rank checks some of the files."""
    try:
        about = json.loads(_plain_file(folder, ABOUT).read_bytes())
        require_format(folder, about["format"], FORMAT)
        if about["step"] != step:
            raise Damaged(f"its {ABOUT} is of another step")
        if about["format"] > 1 and about["run"] != run:
            raise Damaged("it was written by a run with other settings or data")
        items = list(_read_index(folder).storage_data.values())
        for name in sorted({INDEX, *(item.relative_path for item in items)})[mesh.rank :: mesh.size]:
            path = _plain_file(folder, name)
            if about["format"] == 1:
                is_whole = all(_has_right_crcs(path, item) for item in items if item.relative_path == name)
            else:
                is_whole = digest_file(path) == about["sha256"][name]
            if not is_whole:
                raise Damaged(f"{name} does not match its checksum")
    except InputError:
        raise
    except Exception as error:  # Damaged bytes can make a parser raise anything.
        raise Damaged(first_line(error)) from None


def _has_right_crcs(path: Path, item: Any) -> bool:
    """Format 1 has no checksums of its own, but each tensor in it is a zip archive."""
    with path.open("rb") as file:
        file.seek(item.offset)
        with zipfile.ZipFile(io.BytesIO(file.read(item.length))) as archive:
            return archive.testzip() is None


def _plain_file(folder: Path, name: str) -> Path:
    if not (OWN_FILE.fullmatch(name) and (folder / name).is_file()):
        raise Damaged(f"{name!r:.80} is missing")
    return folder / name


def _write_about(folder: Path, about: dict[str, Any]) -> None:
    try:
        with open(folder / ABOUT, "w") as file:
            json.dump(about, file)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise not_written(f"the checkpoint of step {about['step']}", first_line(error)) from None


def _cause(failure: dcp.CheckpointException) -> str:
    error, _ = next(iter(failure.failures.values()))
    return first_line(error.__context__ if isinstance(error.__context__, OSError) else error)
