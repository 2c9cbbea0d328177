"""Too old a library is named at the start, and not by whatever first fails in it."""

from importlib.metadata import version

from packaging.version import Version

from ringwood.errors import InputError

OLDEST = {"torch": (2, 11), "transformers": (5, 17)}


def require_supported_versions() -> None:
    for name, (major, minor) in OLDEST.items():
        if Version(version(name)).release < (major, minor):
            raise InputError(
                f"Ringwood needs {name} {major}.{minor} or later, and this is {version(name)}. "
                f"Run: pip install --upgrade {name}"
            )
