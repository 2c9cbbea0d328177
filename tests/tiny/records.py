"""Made-up records of each shape."""

import csv
import json
import random
from pathlib import Path

WORDS = "the a cat dog bird sat ran flew on under near red small old mat tree house good bad".split()  # noqa: SIM905


def sentence(rng, shortest=2, longest=9):
    return " ".join(rng.choices(WORDS, k=rng.randint(shortest, longest)))


def chats(count, seed=0):
    rng = random.Random(seed)
    return [chat(sentence(rng), sentence(rng, 1, 14)) for _ in range(count)]


def chat(*turns):
    return {"messages": [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]}


def pairs(count, seed=0):
    rng = random.Random(seed)
    return [
        {"instruction": sentence(rng), "chosen": f"good {sentence(rng)}", "rejected": f"bad {sentence(rng)}"}
        for _ in range(count)
    ]


def verdicts(count):
    return [each | {"label": index % 3 > 0} for index, each in enumerate(chats(count))]


def prompts(count, seed=0):
    rng = random.Random(seed)
    return [{"question": sentence(rng, 1, 12)} for _ in range(count)]


def documents(count):
    rng = random.Random(0)
    return [{"text": sentence(rng, 3, 30)} for _ in range(count)]


def stories(count):
    """Documents of several sentences, with words of several pieces."""
    rng = random.Random(0)
    return [
        {"text": " ".join(f"{sentence(rng)} {rng.choice(WORDS)}ish." for _ in range(rng.randint(1, 4)))}
        for _ in range(count)
    ]


def labelled(count):
    rng = random.Random(0)
    labels = [("cat", "dog", "bird")[index % 3] for index in range(count)]
    return [
        {
            "text": f"{' '.join(rng.choices(WORDS[5:], k=rng.randint(0, 9)))} {label}",
            "label": label,
            "dense": [rng.random(), 5],
        }
        for label in labels
    ]


def tagged(count, seed=0):
    """Animals are slots, and the intent is the first word."""
    rng = random.Random(seed)
    texts = [
        [rng.choice(["good", "bad"]), *rng.choices([*WORDS[:8], "catfish"], k=rng.randint(1, 8))]
        for _ in range(count)
    ]
    kinds = {"cat": "B-pet", "dog": "B-pet", "bird": "B-wild", "catfish": "B-wild"}
    return [
        {"tokens": words, "tags": [kinds.get(w, "O") for w in words], "label": words[0]} for words in texts
    ]


def write_lines(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def _table(records):
    cells = [[v if isinstance(v, str) else json.dumps(v) for v in record.values()] for record in records]
    return [list(records[0]), *cells]


def write(path, records):
    """In the container that the suffix names."""
    import datasets  # Both are slow to import, and few processes need them.
    import openpyxl

    if path.suffix == ".csv":
        with open(path, "w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=";").writerows(_table(records))
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in _table(records):
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".parquet":
        datasets.Dataset.from_list(records).to_parquet(path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(records, indent=1))
    elif path.suffix == ".jsonl":
        write_lines(path, records)
    else:
        datasets.Dataset.from_list(records).save_to_disk(path)
    return path
