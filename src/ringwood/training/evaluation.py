"""`ringwood eval`: the evaluation of training, on a finished model."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from ringwood.console import say
from ringwood.inference.opening import open_config
from ringwood.models.loading import quiet_transformers
from ringwood.parallel.mesh import Mesh
from ringwood.training.trainer import Trainer


def evaluate_model(model: str | PathLike[str], data: Any, overrides: Sequence[str]) -> dict[str, Any]:
    with quiet_transformers():
        trainer = Trainer(open_config(model, data, overrides, as_trained=True), Mesh(), learning=False)
    for note in trainer.objective.data.train.notes:
        say(note)
    found = trainer.evaluate("train")
    figures = {name.removeprefix("train/"): value for name, value in found.metrics.items()}
    return figures | {name: table for name, table in found.tables.items() if name != "errors"}
