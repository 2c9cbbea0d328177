"""A trained model -> a folder that plain transformers loads."""

import json
import shutil
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

FORMAT = 1
SAMPLING_KEYS = ("temperature", "top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff")


def save_model(
    model: PreTrainedModel,
    weights: dict[str, Tensor],
    tokenizer: PreTrainedTokenizerBase,
    folder: Path,
    about: dict[str, Any],
) -> None:
    """The folder appears whole or not at all."""
    draft = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    if model.can_generate():
        _drop_unused_sampling_keys(model.generation_config)
    model.save_pretrained(draft, state_dict=weights)
    tokenizer.save_pretrained(draft)
    (draft / "ringwood.json").write_text(json.dumps({"format": FORMAT, **about}, indent=2) + "\n")
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)


def _drop_unused_sampling_keys(config: GenerationConfig) -> None:
    """transformers loads a generation config that has these without `do_sample`, but refuses to save it."""
    if not config.do_sample:
        for key in SAMPLING_KEYS:
            setattr(config, key, None)
