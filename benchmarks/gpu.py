"""The benchmark on a GPU, with no network: a random model of a billion weights, and made-up records.

The peer is TRL, which has `ppo` only up to 1.12. Without TRL it is transformers' Trainer, for `sft` alone.
"""

import argparse
import random
import tempfile
from dataclasses import replace
from pathlib import Path

import run
from workloads import LAST_TRL_WITH_PPO, TRL, WORKLOADS, Peer

WORDS = 32_000
# Records a step, and the peer's micro-batch.
SIZES = {"sft": (64, 8), "reward": (32, 4), "dpo": (32, 4), "grpo": (8, 16), "ppo": (32, 8)}


def records(task: str, count: int, longest: int) -> list[dict]:
    rng = random.Random(0)

    def turn(role: str) -> list[dict]:
        length = min(int(rng.lognormvariate(0, 0.8) * longest / 4) + 1, longest)
        return [{"role": role, "content": " ".join(f"w{rng.randrange(WORDS)}" for _ in range(length))}]

    answers = {"sft": ["completion"], "reward": ["chosen", "rejected"], "dpo": ["chosen", "rejected"]}
    return [
        {"prompt": turn("user")} | {name: turn("assistant") for name in answers.get(task, [])}
        for _ in range(count)
    ]


def has_peer(task: str, without_trl: bool) -> bool:
    if without_trl:
        return task == "sft"
    return task != "ppo" or TRL == LAST_TRL_WITH_PPO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--micro-batch", type=int, help="the peer's")
    parser.add_argument("--without-trl", action="store_true", default=not TRL)
    parser.add_argument("--rehearse", action="store_true", help="with a tiny model on the CPU")
    args = parser.parse_args()
    device, layers, width, longest = ("cpu", 2, 128, 12) if args.rehearse else ("cuda", 16, 2048, 480)

    with tempfile.TemporaryDirectory() as scratch:
        model = str(Path(scratch, "random"))
        run.helper("make", model, str(layers), str(width), str(WORDS))
        for task in args.tasks:
            if not has_peer(task, args.without_trl):
                print(f"{task}: skipped, because it has no peer here")
                continue
            batch_size, micro_batch = SIZES[task]
            workload = replace(WORKLOADS[task], model=model, batch_size=batch_size, steps=5)
            own = records(task, workload.steps * batch_size, longest)
            job = run.job_for(task, workload, own, scratch, device=device, warm_up=2)
            release = None if args.without_trl else TRL
            run.compare(job, Peer(release, args.micro_batch or micro_batch, huge_pages=False), repeats=1)

        import generating  # Last, since it keeps the GPU's memory.

        chats = [record["prompt"] for record in records("grpo", generating.BATCH, longest)]
        generating.compare(model, chats, device, repeats=3)


if __name__ == "__main__":
    main()
