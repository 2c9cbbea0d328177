"""Write `NAME.tar.xz`: tiny finished runs, their inputs, and their models' predictions.

Run it once for each release, with that release's source, tests and libraries:

    PYTHONPATH=RELEASE/src:RELEASE/tests python write.py NAME
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import tiny

import ringwood

# Lengths, vocabularies and the like are left to their defaults, which a resumed run must keep.
RUNS = {
    "sft": ("sft", "chats", {"model": {"name": "llama"}}),
    "dpo": ("dpo", "pairs", {"model": {"name": "llama", "lora": {"rank": 2}}}),
    "ppo": ("ppo", "prompts", {"model": {"name": "llama"}, "rewards": [{"function": "length"}]}),
    "grpo": ("grpo", "prompts", {"model": {"name": "llama"}, "rewards": [{"function": "tiny:vowels"}]}),
    "tag": ("tag", "tagged", {"model": {"name": "bert", "dropout": 0.0}, "tag": {"crf": True}}),
    "cnn": ("classify", "labelled", {"model": tiny.small("cnn") | {"dropout": 0.0}}),
}
TRAIN = {"steps": 4, "batch_size": 4, "lr": 1e-3, "save_every": 2, "select_by": "last", "report": False}


def write_runs():
    zoo = tiny.Zoo(Path("zoo"))
    for family in ("llama", "bert"):
        os.rename(zoo(family, hidden_size=8, num_attention_heads=2, intermediate_size=8), family)
    for name, (task, kind, own) in RUNS.items():
        records = getattr(tiny, kind)(12)
        if name == "cnn":  # A word of its own in each record, so that some are only held out.
            records = [each | {"text": f"{each['text']} no{n}"} for n, each in enumerate(records)]
        data = {"train": tiny.write_lines(f"{name}.jsonl", records), "eval": 0.25}
        config = {"task": task, "output": f"runs/{name}", "data": data, "train": TRAIN} | own
        Path(f"{name}.yaml").write_text(json.dumps(config))
        run = ringwood.train(f"{name}.yaml")
        short = [] if task in ("classify", "tag") else ["rollout.max_new_tokens=5"]
        tiny.write_lines(f"{name}.predictions.jsonl", ringwood.load(run.model, short).predict(records[:3]))


if __name__ == "__main__":
    archive = Path(__file__).with_name(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_runs()
        shutil.make_archive(archive, "xztar", folder)
