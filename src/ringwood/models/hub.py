"""A model's optional files on the hub. One that cannot be fetched may still exist."""

from pathlib import Path

from huggingface_hub import get_cached_repo_tree, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import CachedRepoTreeNotFoundError, EntryNotFoundError, LocalEntryNotFoundError


def download(repo: str, name: str, revision: str | None, *, expected: bool) -> tuple[Path | None, bool]:
    """The file if there is one, and whether that answer can be relied on."""
    try:
        return Path(hf_hub_download(repo, name, revision=revision)), True
    except LocalEntryNotFoundError:
        if try_to_load_from_cache(repo, name, revision=revision) is not None:  # The hub once said so.
            return None, True
        try:
            return None, all(file.path != name for file in get_cached_repo_tree(repo, revision=revision))
        except CachedRepoTreeNotFoundError:
            return None, not expected
    except EntryNotFoundError:
        return None, True
