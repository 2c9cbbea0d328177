"""Ringwood trains text models from one config."""

from ringwood.api import Run, check, evaluate, export, load, prepare, train
from ringwood.config.schema import Config
from ringwood.errors import InputError, RunError

__all__ = [
    "Config",
    "InputError",
    "Run",
    "RunError",
    "check",
    "evaluate",
    "export",
    "load",
    "prepare",
    "train",
]
