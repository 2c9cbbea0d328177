"""The schema's defaults in Ringwood 0.1, frozen. They apply under `defaults: 1`, whatever today's are."""

from typing import Any

from ringwood.config.block import Block
from ringwood.config.schema import Config, applies

ON_POLICY = {"passes": 1, "minibatches": 1, "clip": 0.2}
# By the block's name. Settings that were empty by default, and still are, are left out.
FIRST: dict[str, dict[str, Any]] = {
    "": {"seed": 0},
    "model": {"dtype": "float32", "dropout": None, "chat_template": None},
    "lora": {"rank": 16, "alpha": None},
    "data": {
        "max_length": None, "overlong": "truncate", "bad_records": "error", "header": True,
        "encoding": "utf-8",
    },
    "train": {
        "batch_size": 16, "lr": 2e-5, "warmup": 0, "schedule": "linear", "weight_decay": 0.0, "clip": 1.0,
        "shuffle": True, "precision": "auto", "select_by": None,
    },
    "mlm": {"mask": 0.15, "span": 3, "sentence_order": False},
    "classify": {"kind": "auto", "smoothing": 0.1},
    "tag": {"crf": False, "intent": True, "intent_weight": 1.0, "tag_weight": 1.0},
    "rollout": {"max_new_tokens": 64, "temperature": 1.0, "top_k": None, "top_p": 1.0, "samples": 1},
    "rewards": {"weight": 1.0},
    "dpo": {"loss": "sigmoid", "beta": None, "margin": 0.5, "smoothing": 0.0},
    "kto": {"beta": 0.1, "good_weight": 1.0, "bad_weight": 1.0},
    "grpo": ON_POLICY | {"variant": "grpo", "kl_coef": 0.0, "overlong_buffer": 0, "drop_cut_off": False},
    "ppo": ON_POLICY | {
        "kl_coef": 0.1, "value_clip": 0.2, "gamma": 1.0, "lam": 0.95, "whiten": True,
        "unfinished_penalty": 0.0,
    },
    "ptx": {"coef": 0.2},
}  # fmt: skip


def default_of(block: Block, name: str, key: str, defaults: int) -> Any:
    """The default of `key` in `block`, which is called `name`."""
    current = type(block).model_fields[key].default
    return FIRST.get(name, {}).get(key, current) if defaults == 1 else current


def with_defaults(config: Config, defaults: int) -> Config:
    """The config, with these defaults wherever it leaves a setting open."""

    def filled(block: Any, name: str) -> Any:
        if name == "rewards" and isinstance(block, list):
            return [filled(item, name) for item in block]
        if not isinstance(block, Block):
            return block
        update = {}
        for key, value in block:
            is_default = value == type(block).model_fields[key].default
            is_open = is_default and (value is None or key not in block.model_fields_set)
            new = filled(default_of(block, name, key, defaults) if is_open else value, key)
            if new != value and (name or applies(key, config.task)):
                update[key] = new
        return block.model_copy(update=update)

    return filled(config, "").model_copy(update={"defaults": defaults})
