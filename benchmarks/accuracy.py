"""Test accuracy on banking77 and SNIPS, and the whole run's time. docs/classification.md has the figures."""

import argparse
import random
import re
import tempfile
import time
from pathlib import Path

import workloads

import ringwood

SHOWN = ("test/accuracy", "test/slot_f1", "test/frame_accuracy")


def banking77(data: Path, model: dict, **train: float) -> dict:
    files = {"train": data / "banking77/train.csv", "test": data / "banking77/test.csv"}
    return {"task": "classify", "model": model, "data": files, "train": train}


def snips(data: Path, model: dict, **train: float) -> dict:
    files = {"train": data / "snips/train", "eval": data / "snips/dev", "test": data / "snips/test"}
    return {"task": "tag", "model": model, "data": files, "train": train, "tag": {"crf": True}}


RUNS = {
    "banking77-cnn": lambda data: banking77(data, {"architecture": "cnn"}),
    "banking77-encoder": lambda data: banking77(
        data, {"name": "sentence-transformers/all-MiniLM-L12-v2"}, lr=1.5e-4, epochs=5
    ),
    "snips-encoder": lambda data: snips(
        data, {"name": "sentence-transformers/all-MiniLM-L6-v2"}, lr=3e-4, epochs=4
    ),
}


def with_fasttext(data: Path, folder: Path) -> dict:
    """With the settings of fastText's own tutorial, and punctuation split off."""
    import fasttext

    for part in ("train", "test"):
        rows = [
            (row["label"], re.findall(r"\w+|\S", row["text"].lower()))
            for row in workloads.banking77(data, part)
        ]
        random.Random(0).shuffle(rows)
        (folder / part).write_text("".join(f"__label__{label} {' '.join(words)}\n" for label, words in rows))
    model = fasttext.train_supervised(
        str(folder / "train"), lr=1.0, epoch=25, wordNgrams=2, thread=2, verbose=0
    )
    return {"test/accuracy": model.test(str(folder / "test"))[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds banking77/ and snips/")
    parser.add_argument("runs", nargs="+", choices=[*RUNS, "banking77-fasttext"])
    args = parser.parse_args()
    for name in args.runs:
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            if name in RUNS:
                metrics = ringwood.train(RUNS[name](args.data) | {"output": f"{folder}/run"}).metrics
            else:
                metrics = with_fasttext(args.data, Path(folder))
            figures = ", ".join(f"{key} {metrics[key]:.4f}" for key in SHOWN if key in metrics)
            print(f"{name}: {figures}, {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
