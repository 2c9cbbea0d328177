"""Configs that train in a moment."""

import sys
from typing import get_args

import pytest

from ringwood.config.schema import Task
from tiny.records import chats, documents, labelled, pairs, prompts, stories, tagged, verdicts

TASKS = get_args(Task)
needs_onnx = pytest.mark.skipif(sys.version_info >= (3, 15), reason="onnxruntime has no build for it")


def small(architecture):
    sizes = {"filters": 12, "widths": [1, 2, 3]} if architecture == "cnn" else {"units": 8, "layers": 2}
    return {"name": None, "architecture": architecture, "settings": sizes | {"embedding_size": 16}}


def vowels(completions, **columns):
    """A reward function."""
    return [sum(map(text.count, "aeiou")) / 4 for text in completions]


def settings(task, zoo, output, **changes):
    """A config that trains in a moment. A change to a block is merged into it."""
    records = {
        "mlm": stories,
        "lm": documents,
        "sft": chats,
        "reward": pairs,
        "dpo": pairs,
        "kto": verdicts,
        "ppo": prompts,
        "grpo": prompts,
        "classify": labelled,
        "tag": tagged,
    }[task](7)
    values = {
        "task": task,
        "output": str(output),
        "model": {"name": zoo()},
        "data": {"train": records},
        "train": {"steps": 2, "batch_size": 4, "lr": 1e-3, "device": "cpu", "report": False},
    }
    if task in ("mlm", "classify", "tag"):
        values["model"] = {"name": zoo("bert"), "dropout": 0.0}
    if task in ("ppo", "grpo"):
        values |= {"rollout": {"max_new_tokens": 6}, "rewards": [{"function": "tiny:vowels"}]}
    return merged(values, changes)


# BERT's key biases have a gradient of zero. In float32, Adam scales its rounding noise up to the whole rate.
WIDE = {"train": {"precision": "float64"}}
LORA_AND_PTX = WIDE | {"model": {"lora": {"rank": 2}}, "ptx": {"data": documents(5), "batch_size": 1}}
GROUPS = {"rollout": {"samples": 3, "stop": "a"}}

# Every kind of run. Each must pass the layout test and the resume test.
VARIANTS = {
    "mlm": lambda zoo: ("mlm", {"model": {"name": zoo("modernbert")}}),
    "mlm with order": lambda zoo: (
        "mlm",
        {"mlm": {"sentence_order": True}, "data": {"max_length": 64}} | WIDE,
    ),
    "classify": lambda zoo: ("classify", {"classify": {"class_weights": "balanced"}} | WIDE),
    "classify with cnn": lambda zoo: ("classify", {"model": small("cnn")}),
    "tag": lambda zoo: ("tag", {"tag": {"crf": True}} | WIDE),
    "tag with bilstm": lambda zoo: ("tag", {"model": small("bilstm"), "tag": {"crf": True}} | WIDE),
    "lm": lambda zoo: ("lm", {"data": {"max_length": 20}}),
    "sft": lambda zoo: ("sft", {"model": {"name": zoo("mistral")}, "ptx": {"data": documents(5)}}),
    "reward": lambda zoo: ("reward", {}),
    "ppo": lambda zoo: (
        "ppo",
        {
            "train": {"precision": "float64"},
            "rollout": {"samples": 2, "stop": "a"},
            "rewards": [{"function": "tiny:vowels"}, {"model": zoo(labels=1)}],
            "ppo": {"passes": 2, "minibatches": 2},
            "ptx": {"data": documents(5), "batch_size": 3},
        },
    ),
    "dpo": lambda zoo: ("dpo", {}),
    "dpo with lora and ptx": lambda zoo: ("dpo", LORA_AND_PTX),
    "kto": lambda zoo: ("kto", WIDE),
    "kto with lora and ptx": lambda zoo: ("kto", LORA_AND_PTX),
    "grpo": lambda zoo: ("grpo", GROUPS | WIDE),
    "grpo with lora and ptx": lambda zoo: (
        "grpo",
        GROUPS | LORA_AND_PTX | {"grpo": {"kl_coef": 0.1, "passes": 2}},
    ),
}


def variant(name, zoo, output, **changes):
    """One of VARIANTS, with held-out data, a short last step and several micro-batches."""
    task, own = VARIANTS[name](zoo)
    values = settings(
        task, zoo, output, train={"micro_tokens": 40}, data={"eval": settings(task, zoo, "")["data"]["train"]}
    )
    return merged(merged(values, own), changes)


def merged(values, changes):
    return values | {
        key: values.get(key, {}) | value if isinstance(value, dict) else value
        for key, value in changes.items()
    }
