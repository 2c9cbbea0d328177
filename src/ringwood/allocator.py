"""glibc's allocator, told for a while to keep what is freed: fresh pages are ten times slower to fill."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
KEEPING = {M_TRIM_THRESHOLD: -1, M_MMAP_THRESHOLD: 2**31 - 1}
# The thresholds cannot be read. Left alone, they rise to these in a process that frees large blocks.
USUAL = {M_TRIM_THRESHOLD: 2**26, M_MMAP_THRESHOLD: 2**25}

_loan: ContextVar[ExitStack | None] = ContextVar("loan", default=None)


@contextmanager
def borrowed() -> Iterator[None]:
    """Within this, and only so long, `keep_freed_memory` has its effect."""
    with ExitStack() as loan, _loan.set(loan):
        yield


def keep_freed_memory() -> None:
    if (loan := _loan.get()) and platform.libc_ver()[0] == "glibc" and not _is_tuned_by_the_user():
        libc = ctypes.CDLL(None)
        loan.callback(return_freed_memory)
        for setting, value in KEEPING.items():
            libc.mallopt(setting, value)
            loan.callback(libc.mallopt, setting, USUAL[setting])


def return_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _is_tuned_by_the_user() -> bool:
    names = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"}
    return bool(names & os.environ.keys()) or "_threshold=" in os.environ.get("GLIBC_TUNABLES", "")
