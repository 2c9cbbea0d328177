"""`--nproc`: a job on several processes of this machine, through the elastic launcher's process layer.

The job and its outcome travel in a private folder, where the processes also meet. torchrun's rendezvous is
left out because its store listens on every network interface.
"""

import logging
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, RunProcsResult, start_processes

from ringwood.errors import InputError, RunError, first_line
from ringwood.parallel.joining import joined
from ringwood.parallel.mesh import Mesh
from ringwood.parallel.signals import STOP_SIGNALS, handling, heeded_signals


def launch[T](job: Callable[[Mesh], T], processes: int) -> T:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise InputError("torchrun has already started the processes. Leave out --nproc.")
    with tempfile.TemporaryDirectory(prefix="ringwood-") as scratch:
        folder = Path(scratch)
        (folder / "job").write_bytes(_pickled(job))
        exits = [failure.exitcode for failure in _run(folder, processes).failures.values()]
        outcome = pickle.loads((folder / "outcome").read_bytes()) if (folder / "outcome").exists() else None
    if isinstance(outcome, InputError | RunError):
        raise outcome
    if exits or outcome is None:
        raise RunError("A process of the run failed.")
    return outcome


def _pickled(job: Callable[[Mesh], Any]) -> bytes:
    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if getattr(value, "__module__", None) == "__main__":
                raise pickle.PicklingError(f"{value!r} is defined in the main script")
            return NotImplemented

    with tempfile.SpooledTemporaryFile() as file:
        try:
            Pickler(file).dump(job)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(
                f"With `nproc`, other processes must be able to import each reward: {first_line(error)}. "
                "Move it to a module, or name it as `file.py:name`."
            ) from None
        file.seek(0)
        return file.read()


def _run(folder: Path, processes: int) -> RunProcsResult:
    ranks = range(processes)
    shared = {"WORLD_SIZE": str(processes), "LOCAL_WORLD_SIZE": str(processes)}
    shared["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    heeded = heeded_signals()
    # torch's handlers, set as it starts the processes, would allow a save only 30 seconds.
    with handling([*STOP_SIGNALS, signal.SIGQUIT], signal.SIG_DFL), _quiet_launcher():
        context = start_processes(
            "ringwood",
            sys.executable,
            dict.fromkeys(ranks, ("-P", "-m", __name__, str(folder))),
            {rank: shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in ranks},
            DefaultLogsSpecs(str(folder)),
        )
        try:
            with handling(STOP_SIGNALS, partial(_forward, list(context.pids().values()), heeded)):
                result = context.wait(period=0.1)
        finally:
            context.close()
    assert result is not None
    _require_no_kill(result)
    return result


@contextmanager
def _quiet_launcher() -> Iterator[None]:
    logger = logging.getLogger("torch.distributed.elastic")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _forward(processes: list[int], heeded: list[signal.Signals], number: int, frame: object) -> None:
    for process in processes if number in heeded else ():
        with suppress(ProcessLookupError):
            os.kill(process, number)


def _require_no_kill(result: RunProcsResult) -> None:
    """The survivors know only that a process is gone. The launcher knows which, and how."""
    for rank, failure in result.failures.items():
        if failure.exitcode < 0 and -failure.exitcode not in STOP_SIGNALS:
            cause = ", as happens when memory runs out" if -failure.exitcode == signal.SIGKILL else ""
            raise RunError(
                f"Rank {rank} was killed by {failure.signal_name()}{cause}. The same command resumes."
            )


def _work(folder: Path) -> None:
    def report(outcome: Any) -> None:
        if os.environ["RANK"] == "0":
            (folder / "outcome").write_bytes(pickle.dumps(outcome))

    try:
        with joined((folder / "meeting").as_uri(), report) as mesh:
            report(pickle.loads((folder / "job").read_bytes())(mesh))
    except (InputError, RunError) as error:
        report(error)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The launcher speaks for all: no traceback from each.
    _work(Path(sys.argv[1]))
