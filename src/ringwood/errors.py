"""The failures that Ringwood can explain. Anything else is a bug, and keeps its traceback."""

import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class InputError(ValueError):
    """The user's mistake: the message says where it is, what is wrong and what to do."""


class RunError(RuntimeError):
    """A run that could not go on, though its inputs were sound."""


class Diverged(RunError):
    """A loss, gradient or output is no longer finite."""


class Abandoned(BaseException):
    """Interrupts a function that keeps a run from stopping. No `except Exception` in it can catch this."""


def explained(error: BaseException, rank: int) -> InputError | RunError:
    """A rank's failure, in a form that can be sent to the others."""
    if isinstance(error, InputError | RunError):
        return error
    if isinstance(error, KeyboardInterrupt | Abandoned):
        return RunError(str(error) or "Interrupted.")
    return RunError(f"Rank {rank} failed.\n{''.join(traceback.format_exception(error)).rstrip()}")


def not_written(what: object, cause: str) -> RunError:
    return RunError(
        f"Cannot write {what}: {cause}. If the disk is full, free some space. "
        "Earlier checkpoints are whole, and the same command resumes."
    )


def exit_status(error: InputError | RunError) -> int:
    return 2 if isinstance(error, InputError) else 1


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    nearest = get_close_matches(word, list(choices), n=1)
    return f" Did you mean `{nearest[0]}`?" if nearest else ""


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote in one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise InputError(f"This needs {', '.join(missing)}. Run: pip install 'ringwood[{extra}]'")


def require_format(what: object, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(f"{what} has format {version}, from a later Ringwood. Upgrade to open it.")
