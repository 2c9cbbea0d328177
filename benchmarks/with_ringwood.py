"""One timed run of Ringwood, on its defaults. `run.py` starts it, as it does `with_peer.py`."""

import json
import sys
from pathlib import Path

from workloads import LR, random_rewards

import ringwood


def main():
    job = json.loads(Path(sys.argv[1]).read_text())
    config = {
        "task": job["task"],
        "output": job["output"],
        "model": {"name": job["scorer"] if job["task"] == "reward" else job["model"]},
        "data": {"train": job["records"], "max_length": job["max_length"]},
        "train": {"steps": job["steps"], "batch_size": job["batch_size"], "lr": LR, "device": "cpu"},
    }
    if job["task"] in ("ppo", "grpo"):
        config["rollout"] = {"max_new_tokens": job["new_tokens"], "samples": job["answers"]}
        config["rewards"] = [
            {"model": job["scorer"]} if job["task"] == "ppo" else {"function": random_rewards}
        ]
    if job["lora"]:
        config["model"]["lora"] = {}
    run = ringwood.train(config)
    lines = (run.folder / "metrics.jsonl").read_text().splitlines()
    print(sum(json.loads(line)["seconds"] for line in lines))


if __name__ == "__main__":
    main()
