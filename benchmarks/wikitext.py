"""Does `mlm` learn? A small BERT from scratch beside a unigram model, and DistilBERT's continued training."""

import argparse
from pathlib import Path

import numpy as np
from timing import logged
from transformers import AutoTokenizer

import ringwood

SMALL = {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 512}
RUNS = {
    "scratch": {
        "model": {"architecture": "bert", "tokenizer": "train", "settings": SMALL | {"vocab_size": 4096}},
        "train": {"steps": 1500, "batch_size": 32, "lr": 2e-3, "warmup": 0.05},
        "length": 48,
    },
    "continued": {
        "model": {"name": "distilbert/distilbert-base-uncased"},
        "train": {"steps": 30, "batch_size": 8},
        "length": 128,
    },
}


def unigram_loss(model: Path, train: str, test: str) -> float:
    """With add-one smoothing, under the run's own tokenizer."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    seen, unseen = (
        tokenizer(text.split("\n \n"), add_special_tokens=False)["input_ids"] for text in (train, test)
    )
    counts = np.bincount(np.concatenate(seen).astype(int), minlength=len(tokenizer)) + 1
    return -np.log(counts / counts.sum())[np.concatenate(unseen).astype(int)].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds wikitext-2/wiki.*.raw")
    parser.add_argument("run", choices=RUNS)
    parser.add_argument("--output", type=Path, default=Path("runs/wikitext"))
    args = parser.parse_args()

    files = [args.data / f"wikitext-2/wiki.{part}.raw" for part in ("valid", "test")]
    train, test = (path.read_text(encoding="utf-8") for path in files)
    own = dict(RUNS[args.run])
    # DistilBERT is slow enough to be judged on every tenth section.
    held_out = files[1] if args.run == "scratch" else [{"text": text} for text in test.split("\n \n")[::10]]
    data = {"train": files[0], "eval": held_out, "max_length": own.pop("length")}
    run = ringwood.train({"task": "mlm", "output": args.output / args.run, "data": data, **own})
    first = logged(run)[0]
    print(f"test loss {first['eval/loss']:.3f} before, {run.metrics['eval/loss']:.3f} after")
    print(f"unigram loss {unigram_loss(run.model, train, test):.3f}")


if __name__ == "__main__":
    main()
