"""`predict` beside transformers' text-classification pipeline, on the same model and texts."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import transformers
from timing import seconds
from workloads import banking77

import ringwood


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds banking77/test.csv")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    args = parser.parse_args()

    texts = [row["text"] for row in banking77(args.data, "test")][::6]
    # The pipeline goes first, because Ringwood changes the allocator's settings for the whole process.
    pipeline = transformers.pipeline("text-classification", args.model, device="cpu")
    pipeline(texts[:32])
    theirs = {
        size: len(texts) / seconds(partial(pipeline, batch_size=size), texts) for size in (4, 8, 16, 32, 64)
    }
    their_times = [seconds(pipeline, [text]) for text in texts[:200]]

    model = ringwood.load(args.model, ["train.device=cpu"])
    model.predict(texts[:32])
    ours = len(texts) / seconds(model.predict, texts)
    our_times = [seconds(model.predict, [text]) for text in texts[:200]]

    best = max(theirs, key=theirs.get)
    print(
        f"texts a second: pipeline {theirs[best]:.0f} at batch {best}, Ringwood {ours:.0f}, "
        f"{ours / theirs[best]:.2f}x"
    )
    for side, times in {"pipeline": their_times, "Ringwood": our_times}.items():
        median, tail = np.percentile(times, [50, 99]) * 1000
        print(f"one text, {side}: {median:.1f} ms at the 50th percentile, {tail:.1f} ms at the 99th")


if __name__ == "__main__":
    main()
