"""A labelling -> the classifier or tagger that makes it, and that network's inputs."""

from dataclasses import replace

import numpy as np
import torch
from pydantic import TypeAdapter, ValidationError
from transformers import AutoModelForTokenClassification

from ringwood.config.schema import Config
from ringwood.errors import InputError
from ringwood.forest.batch import Branch
from ringwood.models import building, proof
from ringwood.models.labellers import Labeller, Tagger
from ringwood.models.loading import ModelSource
from ringwood.models.saving import ABOUT, HEADS, load_heads
from ringwood.portable import Encoded, Encoder, Labelling, Text

PROBLEMS = {
    "single": "single_label_classification",
    "multi": "multi_label_classification",
    "regression": "regression",
}
LENGTH_WITHOUT_A_LIMIT = 8192
# A longer text is cut even so, because one record should not take over a step.
TOKENS_TO_TAG = 2**15
# Texts are scored a part at a time, with about this many scores in a part, however many labels there are.
SCORES_AT_ONCE = 2**22


def load(
    source: ModelSource, labelling: Labelling, dtype: torch.dtype, *, learning: bool, crf: bool = False
) -> Labeller:
    network: Labeller
    if labelling.task == "classify":
        network = scorer = building.scorer(
            source, dtype, trained=learning, labels=labelling.labels, dropout=True
        )
        scorer.model.config.problem_type = PROBLEMS[labelling.kind]
        if labelling.dense_scale:
            scorer.add_dense_head(len(labelling.dense_scale))
    else:
        network = tagger = building.labeller(
            source,
            Tagger,
            AutoModelForTokenClassification,
            dtype,
            labelling.tags if learning else None,
            dropout=True,
        )
        if labelling.labels:
            tagger.add_intent_head(len(labelling.labels))
        if crf if learning else labelling.transitions:
            tagger.add_crf()
        proof.prove(tagger)
    load_heads(network, source.file(HEADS))
    return network


def saved_labelling(source: ModelSource) -> Labelling:
    """Ours from ringwood.json. Any other model's from its config."""
    if "labels" in source.about or source.about.get("task") in ("classify", "tag"):
        return _validated(source)
    length, empty = default_length(source), empty_token(source)
    if source.task == "tag":
        windows = default_windows(length)
        return Labelling(
            "tag", length, tags=source.labels, empty=empty, splits_punctuation=True, windows=windows
        )
    kinds = {problem: kind for kind, problem in PROBLEMS.items()}
    kind = kinds.get(source.config().problem_type, "single" if len(source.labels) > 1 else "regression")
    return Labelling("classify", length, kind, source.labels, takes_pairs=None, empty=empty)


def used_labelling(source: ModelSource, config: Config) -> Labelling:
    """The saved one, with any other lengths that the user asks for."""
    own = saved_labelling(source)
    return replace(
        own, max_length=config.data.max_length or own.max_length, windows=config.tag.windows or own.windows
    )


def _validated(source: ModelSource) -> Labelling:
    try:
        own = TypeAdapter(Labelling).validate_python(source.about)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"`{'.'.join(map(str, first['loc']))}`: {first['msg']}"
    else:
        if not (key := _misfit(own, source)):
            return own
        problem = f"`{key}` does not fit the model"
    raise InputError(
        f"`{source.key}`: the {ABOUT} of {source.name} is damaged, or is another model's ({problem}). "
        "Restore the one that was saved with the model."
    )


def _misfit(own: Labelling, source: ModelSource) -> str | None:
    is_tagger, size = own.task == "tag", len(own.tags)
    scales = [own.target_scale, *own.dense_scale]
    fits = {
        "task": own.task in ("classify", "tag"),
        "kind": own.kind in PROBLEMS,
        "tags": size == (len(source.labels) if is_tagger else 0),
        "labels": is_tagger or len(own.labels) == len(source.labels),
        "max_length": own.max_length >= 2,
        "windows": own.windows >= 1,
        "empty": 0 <= own.empty < source.vocabulary_size,
        "transitions": own.transitions is None or list(map(len, own.transitions)) == [size] * (size + 2),
        "dense_scale or target_scale": all(len(s) == 2 and np.isfinite(s).all() and s[1] > 0 for s in scales),
    }
    return next((key for key, is_right in fits.items() if not is_right), None)


def default_length(source: ModelSource) -> int:
    return source.max_length or LENGTH_WITHOUT_A_LIMIT


def default_windows(max_length: int) -> int:
    return max(TOKENS_TO_TAG // max_length, 1)


def empty_token(source: ModelSource) -> int:
    tokenizer = source.tokenizer
    return next((id for id in (tokenizer.pad_token_id, tokenizer.eos_token_id) if id is not None), 0)


def encoder(source: ModelSource, labelling: Labelling) -> Encoder:
    if not source.tokenizer.is_fast:
        raise InputError(f"`model`: {labelling.task} needs a tokenizer that has a tokenizer.json.")
    return Encoder(source.tokenizer.backend_tokenizer.to_str(), labelling)


def texts_at_once(labelling: Labelling) -> int:
    return max(SCORES_AT_ONCE // (len(labelling.labels) + len(labelling.tags)), 1)


def require_inputs(text: Text, place: str, pairs: bool | None, dense: int) -> None:
    if pairs is not None and pairs != (text.pair is not None):
        raise InputError(
            f"{place}: the model takes "
            f"{'two texts, `text` and `text_pair`' if pairs else 'one text, not a pair'}."
        )
    if len(text.dense) != dense:
        raise InputError(f"{place}: {len(text.dense)} dense features, where the model takes {dense}.")


def branch(network: Labeller, labelling: Labelling, text: Text, encoded: Encoded) -> Branch:
    """A target for the whole text, and one for each word to tag."""
    rows = np.array([len(encoded.tokens) - 1 if network.causal else 0, *encoded.starts])
    features = labelling.standardized(text.dense) if text.dense else None
    return Branch(np.asarray(encoded.tokens, np.int64), rows, np.zeros_like(rows), encoded.second, features)
