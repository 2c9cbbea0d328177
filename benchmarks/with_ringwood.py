"""One timed run of `ringwood train`, on its defaults. `run.py` starts it, as it does `with_peer.py`."""

import json
import sys
from functools import partial
from pathlib import Path

from workloads import LORA_RANK, LR

from ringwood import api, cli


def settings(job):
    records = Path(job["output"]).with_name("records.jsonl")
    records.write_text("".join(f"{json.dumps(record)}\n" for record in job["records"]))
    config = {
        "task": job["task"],
        "output": job["output"],
        "model": {"name": job["scorer"] if job["task"] == "reward" else job["model"]},
        "data": {"train": str(records), "max_length": job["max_length"], "cache": f"{job['output']}-cache"},
        "train": {"steps": job["steps"], "batch_size": job["batch_size"], "lr": LR, "device": job["device"]},
    }
    if job["task"] in ("ppo", "grpo"):
        config["rollout"] = {"max_new_tokens": job["new_tokens"], "samples": job["answers"]}
        config["rewards"] = [
            {"model": job["scorer"]} if job["task"] == "ppo" else {"function": "workloads:random_rewards"}
        ]
    if job["lora"]:
        config["model"]["lora"] = {"rank": LORA_RANK}
    return config


def main():
    job = json.loads(Path(sys.argv[1]).read_text())
    config = Path(sys.argv[1]).with_name("config.json")
    config.write_text(json.dumps(settings(job), ensure_ascii=False), encoding="utf-8")
    api.train = partial(counted, api.train, job)
    sys.argv[1:] = ["train", str(config)]
    cli.main()


def counted(train, job, *args, **options):
    import measuring  # Only now, so that torch is imported as the command would import it.

    spans, operations = measuring.watch_steps(job)
    run = train(*args, **options)
    measuring.report(job, spans, operations)
    return run


if __name__ == "__main__":
    main()
