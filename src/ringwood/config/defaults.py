"""Where a task's `train` defaults differ from the schema's."""

from typing import Any

PRE_TRAINING = {"lr": 5e-5, "warmup": 0.01, "weight_decay": 0.01}
OF_TASK: dict[str, dict[str, Any]] = {
    "mlm": PRE_TRAINING,
    "lm": PRE_TRAINING,
    "reward": {"lr": 1e-5},
    "ppo": {"lr": 3e-6, "schedule": "constant"},
}
FROM_SCRATCH = {"lr": 5e-4}


def train_defaults(task: str, architecture: Any) -> dict[str, Any]:
    return OF_TASK.get(task, {}) | (FROM_SCRATCH if architecture else {})
