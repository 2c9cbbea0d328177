"""Folders that are replaced whole or not at all, and keep what their user has added."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from ringwood.errors import first_line, not_written


@contextmanager
def written_whole(folder: Path, ours: re.Pattern[str]) -> Iterator[Path]:
    """A draft to fill, which then takes the folder's place.

    Of the old entries, those go that the draft replaces, and those whose names are `ours`: an old shard
    could be loaded by mistake. All others stay.
    """
    draft, old = (folder.with_name(f".{folder.name}.{state}") for state in ("partial", "old"))
    try:
        _settle(old, folder, ours)  # An earlier attempt may have been killed half way.
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        yield draft
        if folder.is_symlink():
            folder.unlink()  # What it points to may be another run's.
        elif folder.exists():
            folder.rename(old)
        try:
            draft.rename(folder)
        finally:
            _settle(old, folder, ours)
    except (OSError, SafetensorError) as error:
        raise not_written(folder, first_line(error)) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _settle(old: Path, folder: Path, ours: re.Pattern[str]) -> None:
    """Finish a replacement, or undo it if the new folder is not in place. It can be repeated."""
    if old.is_symlink():
        old.unlink()
    elif old.exists() and not folder.exists():
        old.rename(folder)
    elif old.exists():
        for entry in list(old.iterdir()):
            if not ((folder / entry.name).exists() or ours.fullmatch(entry.name)):
                entry.rename(folder / entry.name)
        shutil.rmtree(old)
