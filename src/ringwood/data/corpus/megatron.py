"""Megatron's indexed data sets, read in place: `.bin` holds the tokens, and `.idx` says where they are."""

import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
from transformers import PreTrainedTokenizerBase

from ringwood.data.corpus.documents import Documents, running_total
from ringwood.errors import InputError

HEADER = struct.Struct("<9sQBQQ")
MAGIC = b"MMIDIDX\0\0"
TOKEN_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}


def read(index: Path) -> Documents:
    data = index.with_suffix(".bin")
    with index.open("rb") as file:
        header = file.read(HEADER.size)
        if len(header) < HEADER.size or not header.startswith(MAGIC):
            raise InputError(f"{index} is not a Megatron index: it lacks the MMIDIDX header.")
        _, version, code, sentences, documents = HEADER.unpack(header)
        if version != 1 or code not in TOKEN_TYPES:
            raise InputError(
                f"{index} has version {version} and type {code}; expected version 1 and integers."
            )
        _require_size(index, HEADER.size + 12 * sentences + 8 * documents)
        counts, offsets = np.fromfile(file, "<i4", sentences), np.fromfile(file, "<i8", sentences)
        first_sentences = np.fromfile(file, "<i8", documents)

    kind, edges = np.dtype(TOKEN_TYPES[code]), running_total(counts)
    is_ordered = (counts >= 0).all() and (np.diff(first_sentences) >= 0).all()
    is_complete = first_sentences[:1].tolist() == [0] and first_sentences[-1] == sentences
    if not (is_ordered and is_complete and np.array_equal(offsets, edges[:-1] * kind.itemsize)):
        raise InputError(f"{index} is damaged: its counts and offsets disagree. Make it again.")
    _require_size(data, int(edges[-1]) * kind.itemsize)
    return Documents.of(
        np.memmap(data, kind, "r") if edges[-1] else np.zeros(0, kind), edges, first_sentences
    )


def without_end_marks(documents: Documents, tokenizer: PreTrainedTokenizerBase) -> Documents:
    """Megatron's `--append-eod` writes the mark that is added here in any case."""
    ends = {tokenizer.eos_token_id, tokenizer.sep_token_id} - {None}
    stops = documents.stops - np.isin(documents.tokens[documents.stops - 1], list(ends))
    has_text = stops > documents.starts
    return replace(documents, starts=documents.starts[has_text], stops=stops[has_text])


def require_vocabulary(documents: Documents, size: int, index: Path) -> None:
    lowest, highest = documents.tokens.min(initial=0), documents.tokens.max(initial=0)
    if lowest < 0 or highest >= size:
        raise InputError(
            f"{index.with_suffix('.bin')} holds the token {lowest if lowest < 0 else highest}, but the "
            f"tokenizer has {size:,}. Set `model.tokenizer` to the vocabulary that the file was made with."
        )


def _require_size(path: Path, expected: int) -> None:
    if (size := path.stat().st_size) != expected:
        raise InputError(
            f"{path} has {size:,} bytes, and its index describes {expected:,}. "
            f"It is {'truncated' if size < expected else 'not the indexed file'}: copy it again."
        )
