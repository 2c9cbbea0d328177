"""How soon a mistake is reported, and how `prepare` and `check` grow with their input."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median

from timing import watch
from workloads import WORKLOADS, records


def seconds_to_exit(status: int, *arguments: str) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "ringwood", *arguments], capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def settings(task: str, rows: list[dict], count: int, folder: str, last: str = "") -> list[str]:
    """For a file of `count` records, which go round `rows`."""
    with open(path := Path(folder, f"{task}-{count}.jsonl"), "w") as file:
        file.writelines(islice(cycle(f"{json.dumps(row)}\n" for row in rows), count))
        file.write(last)
    own = {"task": task, "model.name": WORKLOADS[task].model, "data.train": path}
    own |= {"output": f"{folder}/run", "data.cache": folder} | ({"data.eval": 0.01} if count > 1 else {})
    return [f"{key}={value}" for key, value in own.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("--counts", nargs="*", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--megabytes", nargs="*", type=int, default=[5, 50], help="of one huge record")
    args = parser.parse_args()
    tickets = records("classify", args.data, 0, 10_000)
    chats = [{"instruction": row["text"], "output": row["label"].replace("_", " ")} for row in tickets]

    with tempfile.TemporaryDirectory() as folder:
        broken = settings("sft", records("sft", args.data, 0, 1000), 9_999, folder, '{"prompt": null}\n')
        for what, status, command in (
            ("--help", 0, ["--help"]),
            ("a misspelt key", 2, ["train", *broken, "train.bach_size=2"]),
            ("the last of 10,000 records is bad", 2, ["train", *broken]),
        ):
            print(f"{what}: {median(seconds_to_exit(status, *command) for _ in range(3)):.2f} s", flush=True)
        for megabytes in args.megabytes:
            words = " ".join(row["text"] for row in tickets) * (2 * megabytes)
            huge = {"instruction": "Go on.", "output": words[: megabytes * 10**6]}
            show(f"sft, one record of {megabytes} MB", "prepare", settings("sft", [huge], 1, folder))
        for task, rows in (("sft", chats), ("classify", tickets)):
            for count, command in product(args.counts, ("prepare", "check")):
                # The check finds the tokens in the cache.
                show(f"{task}, {count:,} records", command, settings(task, rows, count, folder))


def show(what: str, command: str, arguments: list[str]) -> None:
    seconds, memory = watch([command, *arguments])
    print(f"{command}, {what}: {seconds:.0f} s, {memory / 1e9:.2f} GB private", flush=True)


if __name__ == "__main__":
    main()
