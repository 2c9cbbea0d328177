"""Seconds and peak memory of a whole `classify` run, by the number of labels.

Each label has three training records. The steps and the held-out records are fixed, because each record is
scored for every label: a whole epoch's arithmetic is records times labels, whatever the trainer.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path
from string import ascii_lowercase

from timing import watch

RECORDS_FOR_A_LABEL = 3


def write_records(path: Path, labels: int, count: int) -> Path:
    """A text is its label's own word among five common ones."""
    rng = random.Random(0)
    words = ["".join(rng.choices(ascii_lowercase, k=7)) for _ in range(1000 + labels)]
    common, own = words[:1000], words[1000:]
    rng.seed(path.name)
    with open(path, "w") as file:
        for label in (index % labels for index in range(count)):
            text = " ".join([*rng.choices(common, k=5), own[label]])
            file.write(json.dumps({"text": text, "label": f"label_{label}"}) + "\n")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", nargs="*", type=int, default=[3_000, 30_000])
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--held-out", type=int, default=3_000, help="how many records to evaluate on")
    args = parser.parse_args()
    for labels in args.labels:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            settings = {
                "task": "classify",
                "model.architecture": "cnn",
                "data.train": write_records(folder / "train.jsonl", labels, RECORDS_FOR_A_LABEL * labels),
                "data.eval": write_records(folder / "eval.jsonl", labels, args.held_out),
                "data.cache": folder / "cache",
                "train.steps": args.steps,
                "output": folder / "run",
            }
            seconds, memory = watch(["train", *(f"{key}={value}" for key, value in settings.items())])
            size = (folder / "run/evaluation.json").stat().st_size
            print(
                f"{labels:,} labels: {seconds:.0f} s, {memory / 1e9:.2f} GB private, "
                f"evaluation.json {size / 1e6:.1f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
