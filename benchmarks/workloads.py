"""The work that both sides do: the same records, models, precision and updates."""

import csv
import gzip
import json
import random
import re
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

LR = 1e-5
LORA_RANK = 16
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRL, LAST_TRL_WITH_PPO = version("trl") if find_spec("trl") else None, "1.12.0"


@dataclass(frozen=True)
class Peer:
    release: str | None
    """Of TRL. None is transformers' Trainer, with records grouped by length."""
    micro_batch: int
    huge_pages: bool = True

    def __str__(self) -> str:
        name = f"TRL {self.release}" if self.release else "Trainer"
        return f"{name}, micro-batch {self.micro_batch}{', huge pages' * self.huge_pages}"


@dataclass(frozen=True)
class Workload:
    batch_size: int
    tuned: Peer
    model: str = DECODER
    steps: int = 2
    max_length: int = 1024
    answers: int = 1
    new_tokens: int = 64


WORKLOADS = {
    "sft": Workload(16, Peer(TRL, 1)),
    "reward": Workload(8, Peer(TRL, 1)),
    "ppo": Workload(16, Peer(LAST_TRL_WITH_PPO, 4)),
    "dpo": Workload(8, Peer(TRL, 1)),
    "grpo": Workload(2, Peer(TRL, 8), answers=8, new_tokens=96),
    "mlm": Workload(16, Peer(None, 2), "google-bert/bert-base-uncased", max_length=512),
    "classify": Workload(32, Peer(None, 32), "distilbert/distilbert-base-uncased", 20, 512),
}


def chosen(task: str, data: Path, start: int, count: int, lengths: str) -> list[dict]:
    """The next records or, of the next many, those that are shorter or longer than nine in ten."""
    if lengths == "usual":
        return records(task, data, start, count)
    many = [each for each in records(task, data, start, 10 * count) if fits(each)]
    order = sorted(range(len(many)), key=lambda index: len(str(many[index])), reverse=lengths == "long")
    return [many[index] for index in sorted(order[:count])]


def fits(record: dict) -> bool:
    """Surely within `max_length`. The two sides cut a longer record in different ways."""
    return len(str(record.get("chosen", record))) < 3500


def records(task: str, data: Path, start: int, count: int) -> list[dict]:
    """Records in the peer's shapes, which Ringwood also reads."""
    if task == "classify":
        rows = banking77(data, "train")
        random.Random(0).shuffle(rows)
        return rows[start : start + count]
    if task == "grpo":
        with open(data / "gsm8k/test.jsonl", encoding="utf-8") as lines:
            questions = [json.loads(line)["question"] for line in islice(lines, start, start + count)]
        return [{"prompt": [{"role": "user", "content": question}]} for question in questions]
    if task == "mlm":
        with open(data / "wikitext-2/wiki.valid.raw", encoding="utf-8") as lines:
            paragraphs = (line.strip() for line in lines if line.strip()[:1] not in ("", "="))
            return [{"text": text} for text in islice(paragraphs, start, start + count)]
    if task == "sft":
        with open(data / "dolly/train.jsonl", encoding="utf-8") as lines:
            return [instruction(json.loads(line)) for line in islice(lines, start, start + count)]
    with gzip.open(data / "hh-rlhf/pairs.jsonl.gz", "rt", encoding="utf-8") as lines:
        pairs = [json.loads(line) for line in islice(lines, start, start + count)]
    if task in ("reward", "dpo"):
        return [{side: turns(text) for side, text in pair.items()} for pair in pairs]
    return [{"prompt": turns(pair["chosen"])[:-1]} for pair in pairs]


def banking77(data: Path, part: str) -> list[dict]:
    with open(data / f"banking77/{part}.csv", encoding="utf-8", newline="") as file:
        return [{"text": row["text"], "label": row["category"]} for row in csv.DictReader(file)]


def random_rewards(completions: list, **columns: list) -> list[float]:
    return [random.random() for _ in completions]


def instruction(record: dict) -> dict:
    question = "\n\n".join(filter(None, [record["instruction"], record["input"]]))
    return {
        "prompt": [{"role": "user", "content": question}],
        "completion": [{"role": "assistant", "content": record["output"]}],
    }


def turns(transcript: str) -> list[dict]:
    parts = re.split(r"\n\n(Human|Assistant): ?", transcript)[1:]
    return [
        {"role": "user" if speaker == "Human" else "assistant", "content": text}
        for speaker, text in zip(parts[::2], parts[1::2], strict=True)
    ]
