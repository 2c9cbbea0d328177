"""A labelling -> the classifier or tagger that makes it, and that network's inputs."""

import numpy as np
import torch
from transformers import AutoModelForTokenClassification

from ringwood.errors import InputError
from ringwood.forest.batch import Branch
from ringwood.models import building, proof
from ringwood.models.labellers import Labeller, Tagger
from ringwood.models.loading import ModelSource
from ringwood.models.saving import HEADS, load_heads
from ringwood.portable import Encoded, Encoder, Labelling, Text

PROBLEMS = {
    "single": "single_label_classification",
    "multi": "multi_label_classification",
    "regression": "regression",
}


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
    if "labels" in source.about:
        return Labelling.of(source.about)
    length, empty = min(source.max_length or 512, 8192), empty_token(source)
    if source.task == "tag":
        return Labelling("tag", length, tags=source.labels, empty=empty)
    kinds = {problem: kind for kind, problem in PROBLEMS.items()}
    kind = kinds.get(source.config().problem_type, "single" if len(source.labels) > 1 else "regression")
    return Labelling("classify", length, kind, source.labels, takes_pairs=None, empty=empty)


def empty_token(source: ModelSource) -> int:
    tokenizer = source.tokenizer
    return next((id for id in (tokenizer.pad_token_id, tokenizer.eos_token_id) if id is not None), 0)


def encoder(source: ModelSource, max_length: int, task: str) -> Encoder:
    if not source.tokenizer.is_fast:
        raise InputError(f"`model`: {task} needs a tokenizer that has a tokenizer.json.")
    return Encoder(
        source.tokenizer.backend_tokenizer.to_str(), max_length, empty_token(source), tagging=task == "tag"
    )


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
