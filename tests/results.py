"""What a run ends with, to compare with a run that nothing interrupted."""

from pathlib import Path

import jobs
import ranks
import tiny
from safetensors.torch import load_file

import ringwood


def result(values):
    folder = Path(values["output"])
    lines = [line | {"seconds": 0} for line in tiny.read_lines(folder / "metrics.jsonl")]
    return {"metrics": lines, "weights": load_file(folder / "model/model.safetensors")}


def unbroken(values, size=1):
    values = values | {"output": values["output"] + "-unbroken"}
    ranks.run(size, jobs.train, values) if size > 1 else ringwood.train(values)
    return result(values)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
