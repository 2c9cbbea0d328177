"""A hub name, a folder or an architecture -> a tokenizer, a config and weights."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers.models import WordLevel
from transformers import (
    CONFIG_MAPPING,
    AutoConfig,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from ringwood.config.model import ModelConfig
from ringwood.config.schema import Config
from ringwood.errors import InputError, did_you_mean, first_line
from ringwood.models import hub
from ringwood.models.about import ABOUT, read_about, saved_heads
from ringwood.models.positions import extend, reserved_positions
from ringwood.models.saving import HEADS, MARK, read_heads
from ringwood.randomness import torch_seed

DROPOUT_KEY = re.compile(r"dropout|pdrop|layerdrop|drop_path")
POSITIONS = "max_position_embeddings"
# In a config.json these may name a kernel on the hub, which is code. None leaves the choice to transformers.
NO_KERNELS = {"attn_implementation": None, "experts_implementation": None}


@dataclass(frozen=True)
class ModelSource:
    """Where a model comes from. Its tokenizer and config are quick to read; its weights wait."""

    key: str
    """The config key to name in errors."""
    settings: ModelConfig
    seed: int
    own_tokenizer: PreTrainedTokenizerBase | None = None
    """One that was made for this run, and not loaded by name."""
    wanted_length: int | None = None
    """A model from scratch gets at least this many positions."""

    @classmethod
    def named(cls, key: str, name: str | None, config: Config) -> ModelSource:
        """A model that serves the one being trained, and takes none of its settings."""
        return cls(key, ModelConfig(name=name, trust_remote_code=config.model.trust_remote_code), config.seed)

    def saved_at(self, folder: Path) -> ModelSource:
        """What was trained from this model, as its user would name it."""
        settings = ModelConfig(name=str(folder), trust_remote_code=self.settings.trust_remote_code)
        return ModelSource(self.key, settings, self.seed)

    @property
    def name(self) -> str:
        return self.settings.name or str(self.settings.architecture)

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        if self.own_tokenizer is not None:
            return self.own_tokenizer
        name = self.settings.tokenizer or self.name
        with self._loading(f"the tokenizer of {name}", name):
            tokenizer = AutoTokenizer.from_pretrained(name, **self._hub_options(name))
        # Where the files are missing, transformers builds a tokenizer that knows only its special tokens.
        # A small model's own vocabulary of words may be that short.
        is_of_words = tokenizer.is_fast and isinstance(tokenizer.backend_tokenizer.model, WordLevel)
        if len(tokenizer) <= len(tokenizer.all_special_ids) and not is_of_words:
            raise InputError(f"`{self.key}`: {name} has no tokenizer files. Name one in `model.tokenizer`.")
        return tokenizer

    def require_own_vocabulary(self) -> None:
        """A pretrained model's rows stand for its own tokens. Another tokenizer may only add to those."""
        if not (self.settings.name and self.settings.tokenizer):
            return
        given, rows = self.tokenizer, self.vocabulary_size
        alone = replace(
            self, settings=self.settings.model_copy(update={"tokenizer": None}), own_tokenizer=None
        )
        try:
            fault = _other_meaning(given, alone.tokenizer)
        except InputError:  # Only the size can tell, then. Tables are often padded a little.
            is_short = rows - len(given) > max(rows // 10, 128)
            fault = f"it has {len(given):,} tokens, and the model {rows:,}" if is_short else None
        if fault:
            raise InputError(
                f"`model.tokenizer`: {self.settings.tokenizer} does not belong to {self.name}: {fault}. Use "
                "the model's own tokenizer, or train from scratch with `model.architecture`."
            )

    @cached_property
    def about(self) -> dict[str, Any]:
        """Its ringwood.json, if it has one."""
        return read_about(self._find(ABOUT, expected=hasattr(self.config(), MARK)))

    @property
    def has_lost_about(self) -> bool:
        """As when another library has loaded one of our models and saved it again."""
        return not self.about and bool(hasattr(self.config(), MARK) or self.file(HEADS))

    def file(self, name: str) -> Path | None:
        """One that only Ringwood's models have, from the model's folder or from the hub."""
        needed = saved_heads(self.about) if name == HEADS else {}
        path = self._find(name, expected=bool(needed))
        shapes = {key: weight.shape for key, weight in read_heads(path).items()} if path and needed else {}
        if lost := [key.partition(".")[0] for key, shape in needed.items() if shapes.get(key) != shape]:
            raise InputError(
                f"`{self.key}`: the {name} of {self.name} is {'not its own' if path else 'missing'}, so its "
                f"{lost[0]} head would be random. Copy or download the whole folder again."
            )
        return path

    def _find(self, name: str, *, expected: bool) -> Path | None:
        """If the hub cannot be asked, a file that is not `expected` is taken to be absent."""
        if not self.settings.name:
            return None
        if os.path.isdir(self.name):
            return own if (own := Path(self.name, name)).exists() else None
        with self._loading(self.name, self.name):
            path, is_known = hub.download(self.name, name, self.settings.revision, expected=expected)
        if not is_known:
            raise InputError(
                f"`{self.key}`: the {name} of {self.name} is not in the cache, and the hub cannot be "
                f"reached. Run this once online, or `hf download {self.name}`."
            )
        return path

    @property
    def labels(self) -> list[str]:
        return [str(label) for _, label in sorted((self.config().id2label or {}).items())]

    @cached_property
    def task(self) -> str:
        """What it was trained for or, to judge by its class, could have been."""
        name = "".join(self.config().architectures or [])
        if "SequenceClassification" in name:
            usual = "classify" if len(self.labels) > 1 or not self.tokenizer.chat_template else "reward"
        else:
            usual = "tag" if "TokenClassification" in name else "mlm" if "MaskedLM" in name else "sft"
        return self.about.get("task", usual)

    @cached_property
    def max_length(self) -> int | None:
        config = self.config().get_text_config()
        positions = getattr(config, POSITIONS, None)
        return positions and positions - reserved_positions(config)

    def positions_for(self, length: int) -> int:
        """The `max_position_embeddings` that takes this many tokens."""
        return length + reserved_positions(self.config().get_text_config())

    @cached_property
    def vocabulary_size(self) -> int:
        return self.config().get_text_config().vocab_size

    def config(self, *, dropout: bool = True) -> PreTrainedConfig:
        config = self._read_config({})
        known = {*config.to_dict(), *config.attribute_map}
        for key in self.settings.settings.keys() - known:
            raise InputError(
                f"`model.settings`: {config.model_type} has no `{key}`.{did_you_mean(key, known)}"
            )
        if changes := {
            config.attribute_map.get(key, key): value for key, value in self.settings.settings.items()
        }:
            config = self._read_config(changes)
        # In the config, because some models, such as OPT, have dropout but no Dropout module.
        if (rate := self.dropout_rate(dropout)) is not None:
            config.get_text_config().update(dict.fromkeys(dropouts(config), rate))
        return config

    def dropout_rate(self, dropout: bool) -> float | None:
        """None leaves the model its own."""
        return self.settings.dropout if dropout else 0.0

    def _read_config(self, changes: dict[str, Any]) -> PreTrainedConfig:
        if self.settings.name:
            with self._loading(self.name, self.name):
                return AutoConfig.from_pretrained(
                    self.name, **self._hub_options(self.name), **NO_KERNELS | changes
                )
        if self.name not in CONFIG_MAPPING:
            hint = did_you_mean(self.name, CONFIG_MAPPING.keys())
            raise InputError(f"`model.architecture`: transformers has no `{self.name}`.{hint}")
        ids = {key: getattr(self.tokenizer, key) for key in ("bos_token_id", "eos_token_id", "pad_token_id")}
        if ids["pad_token_id"] in (ids["bos_token_id"], ids["eos_token_id"]):
            ids["pad_token_id"] = None  # A pad token's embedding starts at zero and is never trained.
        with self._loading(f"{self.name} with `model.settings`", self.name):
            config = AutoConfig.for_model(self.name, **{"vocab_size": len(self.tokenizer)} | ids | changes)
            key = config.attribute_map.get(POSITIONS, POSITIONS)
            if self.wanted_length and hasattr(config, key) and key not in changes:
                setattr(
                    config, key, max(getattr(config, key), self.wanted_length + reserved_positions(config))
                )
            return config

    def weights(
        self, auto: Any, config: PreTrainedConfig, dtype: torch.dtype
    ) -> tuple[PreTrainedModel, list[str]]:
        """The model, and the names of the weights that its files lack."""
        self._refuse_adapter()
        torch.manual_seed(torch_seed("new weights", self.seed))
        missing: list[str] = []
        with self._loading(self.name, self.name):
            if self.settings.architecture:
                model = auto.from_config(config, dtype=torch.float32).to(dtype)
            else:
                model, missing = self._pretrained(auto, config, dtype)
                original = self._read_config({})
                if missing and getattr(original, POSITIONS, None) != getattr(config, POSITIONS, None):
                    missing = extend(model, self._pretrained(auto, original, dtype)[0], missing)
                    self.tokenizer.model_max_length = self.max_length
        if len(self.tokenizer) > (rows := model.get_input_embeddings().num_embeddings):
            raise InputError(
                f"`{self.key}`: the tokenizer has {len(self.tokenizer):,} tokens, but {self.name} "
                f"embeds only {rows:,}. Use the model's own tokenizer."
            )
        return model, missing

    def _refuse_adapter(self) -> None:
        """transformers would follow an adapter's config to another model, and import what it names."""
        if self._find("adapter_config.json", expected=False):
            raise InputError(
                f"`{self.key}`: {self.name} holds a peft adapter. Name a merged model, such as a run's "
                "model/ or what peft's `merge_and_unload` gives."
            )

    def _pretrained(
        self, auto: Any, config: PreTrainedConfig, dtype: torch.dtype
    ) -> tuple[PreTrainedModel, list[str]]:
        model, report = auto.from_pretrained(
            self.name,
            config=config,
            dtype=dtype,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            weights_only=True,
            use_kernels=False,  # They are code from the hub, and would replace layers after the proof.
            **self._hub_options(self.name),
        )
        return model, sorted([*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])])

    def _hub_options(self, name: str) -> dict[str, Any]:
        revision = self.settings.revision if name == self.settings.name else None
        return {"revision": revision, "trust_remote_code": self.settings.trust_remote_code}

    @contextmanager
    def _loading(self, what: str, name: str) -> Iterator[None]:
        if os.path.isabs(name) and not os.path.isdir(name):
            raise InputError(
                f"`{self.key}`: there is no folder {name}. Train that model first, or mend the path."
            )
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # The hub, safetensors and each config have errors of their own.
            if isinstance(error, OSError) and not os.path.isdir(name):
                raise InputError(
                    f"`{self.key}`: {name} is not a folder, and the hub did not give it. Check the name, "
                    f"your network and, for a private model, `hf auth login`. ({first_line(error):.200})"
                ) from error
            raise InputError(
                f"`{self.key}`: cannot load {what}: {' '.join(str(error).split())[:400]}"
            ) from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Its load reports and progress bars would bury ours. What matters in them is checked above."""
    logging = transformers.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _other_meaning(given: PreTrainedTokenizerBase, own: PreTrainedTokenizerBase) -> str | None:
    """An id that stands for another word. Added tokens are often renamed, so they do not count."""
    words = {id: word for word, id in own.get_vocab().items()}
    added = given.added_tokens_decoder.keys() | own.added_tokens_decoder.keys()
    differing = [(id, word) for word, id in given.get_vocab().items() if words.get(id, word) != word]
    id, word = min(((id, word) for id, word in differing if id not in added), default=(None, None))
    return None if id is None else f"its token {id} is {word!r}, and the model's is {words[id]!r}"


def dropouts(config: PreTrainedConfig) -> dict[str, float]:
    values = config.get_text_config().to_dict()
    return {
        key: value for key, value in values.items() if DROPOUT_KEY.search(key) and type(value) in (int, float)
    }
