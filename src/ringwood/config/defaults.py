"""Where a task's `train` defaults differ from the schema's."""

from typing import Any

SMALL = ("cnn", "bilstm")

LABELLING = {"lr": 5e-5, "warmup": 0.1, "weight_decay": 0.01, "batch_size": 32}
PRE_TRAINING = {"lr": 5e-5, "warmup": 0.01, "weight_decay": 0.01}
OF_TASK: dict[str, dict[str, Any]] = {
    "mlm": PRE_TRAINING,
    "lm": PRE_TRAINING,
    "reward": {"lr": 1e-5},
    "ppo": {"lr": 3e-6, "schedule": "constant"},
    "classify": LABELLING,
    "tag": LABELLING,
}
FROM_SCRATCH = {"lr": 5e-4}
OF_SMALL = {"lr": 4e-3, "batch_size": 64}


def train_defaults(task: str, architecture: Any) -> dict[str, Any]:
    return OF_TASK.get(task, {}) | (
        OF_SMALL if architecture in SMALL else FROM_SCRATCH if architecture else {}
    )
