"""Joining the other processes that a launcher started, be it torchrun or ours."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta

import psutil
import torch
import torch.distributed as dist

from ringwood.console import console, show_error
from ringwood.errors import InputError
from ringwood.parallel.lifeline import Lifeline, Report
from ringwood.parallel.mesh import Mesh

# Tensors are exchanged in step, so a wait this long is a hang. It is PyTorch's own default.
COLLECTIVE_TIMEOUT = timedelta(minutes=30)
# `Mesh.gather` may wait for one rank's slow work. The lifeline notices if all ranks are waiting in it.
GATHER_TIMEOUT = timedelta(days=365)


@contextmanager
def joined(meeting: str = "env://", report: Report = show_error) -> Iterator[Mesh]:
    """This process's place among the others. Without a launcher, it is a mesh of one."""
    mesh = _from_environment()
    if mesh.size == 1:
        yield mesh
        return
    console.quiet = not mesh.is_first
    _take_share_of_cores(mesh)
    if mesh.local_size == mesh.size:
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    if not dist.is_initialized():  # It stays, for a script that trains several times.
        _connect(mesh, meeting)
    mesh = replace(mesh, group=dist.new_group(backend="gloo", timeout=GATHER_TIMEOUT))
    with Lifeline(mesh, report):
        yield mesh


def _from_environment() -> Mesh:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Mesh()
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    if missing := [name for name in names if name not in os.environ]:
        raise InputError(f"WORLD_SIZE is set, but {missing[0]} is not. Start Ringwood with torchrun.")
    rank, size, local_rank, local_size = (int(os.environ[name]) for name in names)
    return Mesh(rank, size, local_rank, local_size)


def _connect(mesh: Mesh, meeting: str) -> None:
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, meeting, COLLECTIVE_TIMEOUT, mesh.size, mesh.rank)


def _take_share_of_cores(mesh: Mesh) -> None:
    """torchrun gives each process one thread. The launcher's own environment shows if the user chose that."""
    with suppress(psutil.Error):
        if "OMP_NUM_THREADS" in psutil.Process(os.getppid()).environ():
            return
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    cores = min(allowed, psutil.cpu_count(logical=False) or allowed)
    torch.set_num_threads(max(cores // mesh.local_size, 1))
