"""Time Ringwood beside its peers, back to back, and print seconds, ratio and peak memory.

docs/speed.md gives the method, and the public sources of the data.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median

from sides import Side, Timing, back_to_back, together
from workloads import TRL, WORKLOADS, Peer, Workload, chosen

HERE = Path(__file__).parent
# In seconds. The peer is about half as fast, so both sides finish their steps at about the same time.
PEER_TURN, OWN_TURN = 1.0, 0.5


def peer_side(job: dict, peer: Peer) -> Side:
    release = Path(sys.prefix, "peers", f"trl-{peer.release}")
    if peer.release and not release.exists() and peer.release != TRL:
        install = ["pip", "install", "-q", "--no-deps", "--target", release, f"trl=={peer.release}"]
        subprocess.run([sys.executable, "-m", *install], check=True)
    env = {
        "PYTHONPATH": str(release),
        "THP_MEM_ALLOC_ENABLE": str(int(peer.huge_pages)),
    }
    own = {"micro_batch": peer.micro_batch, "with_trl": bool(peer.release)}
    return Side("with_peer.py", job | own, env, PEER_TURN)


def helper(*arguments: str) -> str:
    """In a process of its own, because a child's peak memory starts from its parent's."""
    command = [sys.executable, HERE / "helpers.py", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def show(task: str, side: str, timings: list[Timing], remark: str = "") -> None:
    print(
        f"{task:9}{side:42}{median(t.steps for t in timings):8.1f} s steps"
        f"{median(t.whole for t in timings):8.1f} s in all"
        f"{max(t.gigabytes for t in timings):7.2f} GB  {remark}",
        flush=True,
    )


def compare(job: dict, peer: Peer, repeats: int, order: Callable[..., list[Timing]] = back_to_back) -> None:
    pairs = [order(peer_side(job, peer), Side("with_ringwood.py", job, {}, OWN_TURN)) for _ in range(repeats)]
    ratios = [theirs.steps / ours.steps for theirs, ours in pairs]
    speed, limit = (
        median(ours.operations / ours.steps for _, ours in pairs),
        float(helper("limit", job["device"])),
    )
    remark = (
        f"{median(ratios):.2f}x ({', '.join(f'{ratio:.2f}' for ratio in ratios)}), "
        f"{speed / 1e9:,.0f} GFLOP/s, {speed / limit:.0%} of a large product's"
    )
    show(job["task"], str(peer), [theirs for theirs, _ in pairs])
    show(job["task"], "Ringwood", [ours for _, ours in pairs], remark)


def tune(job: dict, micro_batches: list[int]) -> None:
    release = WORKLOADS[job["task"]].tuned.release
    for peer in (Peer(release, size, pages) for size in micro_batches for pages in (True, False)):
        show(job["task"], str(peer), back_to_back(peer_side(job, peer)))


def job_for(task: str, workload: Workload, records: list[dict], scratch: str, **more: object) -> dict:
    """The model is copied to a folder, so that neither side waits for the hub."""
    model, scorer = Path(scratch, task, "model"), Path(scratch, task, "scorer")
    helper("copy", workload.model, task, str(model), str(scorer))
    sizes = {
        name: getattr(workload, name)
        for name in ("steps", "batch_size", "max_length", "answers", "new_tokens")
    }
    usual = {"device": "cpu", "warm_up": 0, "lora": False}
    return (
        {"task": task, "model": str(model), "scorer": str(scorer), "records": records} | sizes | usual | more
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("--tasks", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--model", help="instead of the workload's own")
    parser.add_argument("--steps", type=int, help="instead of the workload's own")
    parser.add_argument("--start", type=int, default=0, help="the first record to use")
    parser.add_argument("--lengths", choices=["usual", "short", "long"], default="usual")
    parser.add_argument("--lora", action="store_true", help="on both sides")
    parser.add_argument("--micro-batch", type=int, help="the peer's, instead of its best on the usual work")
    parser.add_argument("--small-pages", action="store_true", help="for the peer")
    parser.add_argument(
        "--in-turns", action="store_true", help="on a noisy machine, with memory for both sides"
    )
    parser.add_argument("--repeats", type=int, default=1, help="pairs of runs; the median is shown")
    parser.add_argument(
        "--tune", nargs="+", type=int, metavar="N", help="time only the peer, at these micro-batches"
    )
    args = parser.parse_args()

    for task in args.tasks:
        usual = WORKLOADS[task]
        workload = replace(usual, model=args.model or usual.model, steps=args.steps or usual.steps)
        records = chosen(task, args.data, args.start, workload.steps * workload.batch_size, args.lengths)
        with tempfile.TemporaryDirectory() as scratch:
            job = job_for(task, workload, records, scratch, lora=args.lora)
            if args.tune:
                tune(job, args.tune)
            else:
                size = args.micro_batch or usual.tuned.micro_batch
                peer = replace(usual.tuned, micro_batch=size, huge_pages=not args.small_pages)
                compare(job, peer, args.repeats, together if args.in_turns else back_to_back)


if __name__ == "__main__":
    main()
