"""The folder for what is slow to make: tokens, trained tokenizers, and the digests of large files."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import transformers

from ringwood import portable
from ringwood.config.data import DataConfig
from ringwood.errors import InputError
from ringwood.hashing import digest, digest_files

LARGE_FILE = 2**24


def entry(settings: DataConfig, *inputs: Any) -> Path:
    """Where the result of these inputs belongs. This package's own code is always one of them."""
    return _folder(settings) / digest([inputs, transformers.__version__, _code()])


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """`path`, which `make` fills if it is not there. It appears whole or not at all."""
    if not path.exists():
        with writing(path), tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
            draft = Path(scratch, "entry")
            draft.mkdir()
            make(draft)
            draft.rename(path)
    return path


def remembered[T](path: Path, find: Callable[[], T]) -> T:
    """A JSON value that is slow to find."""
    made(path, lambda draft: (draft / "value.json").write_text(json.dumps(find())))
    return json.loads((path / "value.json").read_text())


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        if not path.exists():  # Otherwise another run made the same entry first.
            raise InputError(
                f"cannot write to the cache, {path.parent}: {error}. Set `data.cache` to another folder."
            ) from None


def content(path: Path, settings: DataConfig) -> str:
    """A file's digest. A large file is read again only once the file system says that it has changed."""
    status = path.stat()
    if status.st_size < LARGE_FILE:
        return digest_files([path])
    stamp = [path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    known = _folder(settings) / digest(["digest", *stamp])
    return remembered(known, lambda: digest_files([path]))


def _folder(settings: DataConfig) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ringwood")
    return Path(settings.cache or usual)


@cache
def _code() -> str:
    return digest_files([*sorted(Path(__file__).parent.rglob("*.py")), Path(portable.__file__)])
