"""`ringwood prepare` on a large corpus beside its tokenizer alone, and a second start's time to step 1."""

import argparse
import random
import tempfile
import time
from pathlib import Path

from timing import watch
from tokenizers import Tokenizer

TOKENIZER = "google-bert/bert-base-uncased"


def write_corpus(documents: list[str], path: Path, size: float) -> None:
    choose = random.Random(0).choice
    with open(path, "wb") as file:
        while file.tell() < size:
            file.write(f"{choose(documents)}\n\n".encode())


def tokenizer_speed(documents: list[str]) -> float:
    """Bytes a second, on texts already in memory, with the results thrown away."""
    tokenizer, batches = Tokenizer.from_pretrained(TOKENIZER), 40
    start = time.perf_counter()
    for _ in range(batches):
        tokenizer.encode_batch_fast(documents, add_special_tokens=False)
    return batches * sum(len(text.encode()) + 2 for text in documents) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds wikitext-2/wiki.valid.raw")
    parser.add_argument("--gigabytes", type=float, default=1.0)
    args = parser.parse_args()

    text = (args.data / "wikitext-2/wiki.valid.raw").read_text(encoding="utf-8")
    documents = [document for document in text.split("\n \n") if document.strip()]
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(documents, Path(folder, "corpus.txt"), args.gigabytes * 1e9)
        settings = [
            *f"task=mlm output={folder}/run data.train={folder}/corpus.txt data.cache={folder}/cache".split(),
            *f"model.architecture=bert model.tokenizer={TOKENIZER} data.max_length=128".split(),
            "model.settings={num_hidden_layers: 4, hidden_size: 256, num_attention_heads: 4}",
        ]
        before = tokenizer_speed(documents)
        seconds, memory = watch(["prepare", *settings])
        own, alone = args.gigabytes * 1e9 / seconds, (before + tokenizer_speed(documents)) / 2
        print(f"prepare: {seconds:.0f} s, {own / 1e6:.2f} MB/s, {memory / 1e9:.2f} GB of private memory")
        print(f"tokenizer alone: {alone / 1e6:.2f} MB/s; prepare has {own / alone:.0%} of that")
        print(
            f"to the end of step 1: {watch(['train', *settings], Path(folder, 'run/metrics.jsonl'))[0]:.1f} s"
        )


if __name__ == "__main__":
    main()
