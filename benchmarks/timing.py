"""Timing a call or a command, and reading a run's own figures."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


def seconds(work, *arguments) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def watch(command: list[str], until: Path | None = None) -> tuple[float, int]:
    """The seconds to a command's end, or to a file's first appearance, and its processes' private memory."""
    start, most = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "ringwood", *command], stdout=subprocess.DEVNULL)
    while process.poll() is None and not (until and until.exists()):
        with suppress(psutil.NoSuchProcess):
            memories = [each.memory_info() for each in (process, *process.children(recursive=True))]
            most = max(most, sum(memory.rss - memory.shared for memory in memories))
        time.sleep(0.1)
    if process.poll() is None:
        process.kill()
    elif process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - start, most


def logged(run) -> list[dict]:
    return [json.loads(line) for line in (run.folder / "metrics.jsonl").read_text().splitlines()]
