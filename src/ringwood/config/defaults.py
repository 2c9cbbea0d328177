"""Where a task's defaults differ from the schema's."""

from typing import Any

SMALL = ("cnn", "bilstm")

LABELLING = {"lr": 5e-5, "warmup": 0.1, "weight_decay": 0.01, "batch_size": 32}
PRE_TRAINING = {"lr": 5e-5, "warmup": 0.01, "weight_decay": 0.01}
OF_TASK: dict[str, dict[str, Any]] = {
    "sft": {"lr": 2e-5},
    "mlm": PRE_TRAINING,
    "lm": PRE_TRAINING,
    "reward": {"lr": 1e-5},
    "ppo": {"lr": 3e-6, "schedule": "constant"},
    "dpo": {"lr": 2e-6},
    "kto": {"lr": 2e-6},
    "grpo": {"lr": 3e-6, "schedule": "constant", "batch_size": 8},
    "classify": LABELLING,
    "tag": LABELLING,
}
FROM_SCRATCH = {"lr": 5e-4}
LORA_PACE = 10
OF_SMALL = {"lr": 4e-3, "batch_size": 64}


def defaults(task: str, model: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By block."""
    train = dict(OF_TASK.get(task, {}))
    if architecture := model.get("architecture"):
        train |= OF_SMALL if architecture in SMALL else FROM_SCRATCH
    elif model.get("lora") is not None and train:
        train["lr"] = round(train["lr"] * LORA_PACE, 10)
    return {"train": train} | ({"rollout": {"samples": 8}} if task == "grpo" else {})
