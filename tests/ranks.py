"""Jobs on several ranks. They are forked from a process that has done the imports, so start at once."""

import multiprocessing
import os
import pickle
import tempfile
from datetime import timedelta
from pathlib import Path

import tiny

import ringwood
from ringwood.parallel import joining, lifeline
from ringwood.parallel.joining import joined

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    ["ranks", "torch._dynamo", "ringwood.training.pipeline"]
    + [f"transformers.models.{name}.modeling_{name}" for name in tiny.ARCHITECTURES]
)


def start(size, job, *arguments, folder, machines=1, silence=600, timeout=1800):
    work = pickle.dumps((job, arguments))  # multiprocessing would pass each tensor as a file descriptor.
    started = [
        processes.Process(
            target=_rank, args=(rank, size, size // machines, silence, timeout, Path(folder), work)
        )
        for rank in range(size)
    ]
    for process in started:
        process.start()
    return started


def run(size, job, *arguments, **options):
    """What `job(mesh, *arguments)` gives on the first rank."""
    with tempfile.TemporaryDirectory() as folder:
        wait(start(size, job, *arguments, folder=folder, **options))
        outcome = pickle.loads(Path(folder, "outcome").read_bytes())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def wait(started):
    try:
        for process in started:
            process.join(120)
            assert process.exitcode is not None, "a rank hangs"
    finally:
        for process in started:
            process.kill()


def _rank(rank, size, local_size, silence, timeout, folder, work):
    job, arguments = pickle.loads(work)

    def report(outcome):
        if rank == 0:
            (folder / "outcome").write_bytes(pickle.dumps(outcome))

    places = {
        "RANK": rank,
        "WORLD_SIZE": size,
        "LOCAL_RANK": rank % local_size,
        "LOCAL_WORLD_SIZE": local_size,
    }
    os.environ |= {name: str(value) for name, value in places.items()} | {"GLOO_SOCKET_IFNAME": "lo"}
    lifeline.SILENCE = timedelta(seconds=silence)
    joining.COLLECTIVE_TIMEOUT = timedelta(seconds=timeout)
    try:
        with joined((folder / "meeting").as_uri(), report) as mesh:
            report(job(mesh, *arguments))
    except (ringwood.InputError, ringwood.RunError) as error:
        report(error)
