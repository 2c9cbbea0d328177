"""Time Ringwood beside its peers, back to back, and print seconds, ratio and peak memory.

docs/speed.md gives the method, and the public sources of the data.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from workloads import WORKLOADS, Peer, records

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Timing:
    steps: float
    whole: float
    gigabytes: float


def measure(script: str, job: dict, env: dict[str, str]) -> Timing:
    """Run one side in a process of its own, so that the peak memory is its alone."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "job.json").write_text(json.dumps({**job, "output": str(folder / "run")}))
        start = time.perf_counter()
        with open(folder / "out", "w") as out, open(folder / "err", "w") as err:
            command = [sys.executable, HERE / script, folder / "job.json"]
            process = subprocess.Popen(command, env=os.environ | env, stdout=out, stderr=err)
            _, status, usage = os.wait4(process.pid, 0)
        whole = time.perf_counter() - start
        if status:
            sys.exit(f"{script} failed:\n{(folder / 'err').read_text()[-4000:]}")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Timing(float((folder / "out").read_text().split()[-1]), whole, peak_bytes / 1e9)


def measure_peer(job: dict, peer: Peer) -> Timing:
    release = Path(sys.prefix, "peers", f"trl-{peer.release}")
    if peer.release and not release.exists():
        install = ["pip", "install", "-q", "--no-deps", "--target", release, f"trl=={peer.release}"]
        subprocess.run([sys.executable, "-m", *install], check=True)
    env = {"PYTHONPATH": str(release), "THP_MEM_ALLOC_ENABLE": str(int(peer.huge_pages))}
    return measure("with_peer.py", {**job, "micro_batch": peer.micro_batch}, env)


def save_scorer(model: str, folder: str) -> None:
    """The model with a fresh score head, saved once so that both sides start from the same weights."""
    script = (
        "import sys, transformers as t; t.set_seed(0); name, folder = sys.argv[1:];"
        "t.AutoModelForSequenceClassification.from_pretrained(name, num_labels=1).save_pretrained(folder);"
        "t.AutoTokenizer.from_pretrained(name).save_pretrained(folder)"
    )
    subprocess.run([sys.executable, "-c", script, model, folder], check=True, capture_output=True)


def show(task: str, side: str, timings: list[Timing], ratio: float | None = None) -> None:
    print(
        f"{task:9}{side:42}{median(t.steps for t in timings):8.1f} s steps"
        f"{median(t.whole for t in timings):8.1f} s in all"
        f"{max(t.gigabytes for t in timings):7.2f} GB" + (f"{ratio:7.2f}x" if ratio else ""),
        flush=True,
    )


def compare(job: dict, repeats: int) -> None:
    peer = WORKLOADS[job["task"]].tuned
    pairs = [(measure_peer(job, peer), measure("with_ringwood.py", job, {})) for _ in range(repeats)]
    ratio = median(theirs.steps / ours.steps for theirs, ours in pairs)
    show(job["task"], str(peer), [theirs for theirs, _ in pairs])
    show(job["task"], "Ringwood", [ours for _, ours in pairs], ratio)


def tune(job: dict, micro_batches: list[int]) -> None:
    for release in WORKLOADS[job["task"]].releases:
        for peer in (Peer(release, size, pages) for size in micro_batches for pages in (True, False)):
            show(job["task"], str(peer), [measure_peer(job, peer)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("--tasks", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--model", help="instead of the workload's own")
    parser.add_argument("--steps", type=int, help="instead of the workload's own")
    parser.add_argument("--start", type=int, default=0, help="the first record to use")
    parser.add_argument("--repeats", type=int, default=1, help="pairs of runs; the median is shown")
    parser.add_argument(
        "--tune", nargs="+", type=int, metavar="N", help="time only the peer, at these micro-batches"
    )
    parser.add_argument("--lora", action="store_true", help="time only Ringwood, with LoRA")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scorer:
        for task in args.tasks:
            workload = WORKLOADS[task]
            model, steps = args.model or workload.model, args.steps or workload.steps
            if task in ("reward", "ppo"):
                save_scorer(model, scorer)
            job = {
                "task": task,
                "model": model,
                "scorer": scorer,
                "steps": steps,
                "batch_size": workload.batch_size,
                "max_length": workload.max_length,
                "answers": workload.answers,
                "new_tokens": workload.new_tokens,
                "lora": args.lora,
                "records": records(task, args.data, args.start, steps * workload.batch_size),
            }
            if args.tune:
                tune(job, args.tune)
            elif args.lora:
                show(task, "Ringwood, LoRA", [measure("with_ringwood.py", job, {})])
            else:
                compare(job, args.repeats)


if __name__ == "__main__":
    main()
