"""What the training texts' words give: how a tagger splits, the small models' vocabulary, and its vectors."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

from ringwood.data.lines import UNREADABLE, open_text
from ringwood.errors import InputError, first_line
from ringwood.portable import LONGEST_WHOLE_WORD, cuts_in, joints

SPECIALS = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
MOST_WORDS, MOST_WHOLE_WORDS = 100_000, 1000
# Files of vectors list common words first. This many join the vocabulary even if training never shows them.
WORDS_FROM_VECTORS = 20_000
# A word, with any combining marks; or one other character. Chinese and Japanese go character by character.
WORD = r"[[\w\p{M}]&&[^\p{Han}\p{Hiragana}\p{Katakana}]]+|\S"
IDENTIFIER = re.compile(r"\d|.@.|://")


def word_tokenizer(
    texts: Iterable[str], vectors: str | None, *, at_spaces: bool, min_count: int | None = 1
) -> PreTrainedTokenizerBase:
    """`min_count` is None for a run that began when every word was kept."""
    normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    splitter = pre_tokenizers.Split(Regex(r"\S+" if at_spaces else WORD), "removed", invert=True)
    split = (
        [word for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(text))] for text in texts
    )
    if min_count is None:
        common = [word for word, _ in Counter(chain.from_iterable(split)).most_common()]
    else:
        common = _shareable(Counter(chain.from_iterable(map(set, split))), min_count)
    words = [*SPECIALS.values(), *common[:MOST_WORDS]]
    if vectors:
        words += [word.lower() for word, _ in islice(_entries(vectors), WORDS_FROM_VECTORS)]
    core = Tokenizer(models.WordLevel({word: id for id, word in enumerate(dict.fromkeys(words))}, "[UNK]"))
    core.normalizer, core.pre_tokenizer = normalizer, splitter
    core.post_processor = processors.TemplateProcessing(
        "[CLS] $A", "[CLS] $A [SEP] $B:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    return PreTrainedTokenizerFast(tokenizer_object=core, **SPECIALS)


def splitting(counts: Counter[str], known_inner_marks: str) -> dict[str, Any]:
    """How to split raw text into words like these.

    A mark stays at a word's edge only if more different words have it there than it stands alone: a
    frequent `U.S.` says nothing of `Berlin.`.
    """
    inner, attached = set(known_inner_marks), Counter[str]()
    for word, count in counts.items():
        if not any(map(str.isalnum, word)):
            attached.subtract(dict.fromkeys(word, count))
            continue
        for _, marks, is_inside in joints(word):
            if is_inside:
                inner |= marks
            else:
                attached.update(marks)
    inside, edge = "".join(sorted(inner)), "".join(sorted(+attached))
    short = (word for word in _shareable(counts, 1) if len(word) <= LONGEST_WHOLE_WORD)
    # In raw text, a word such as `'s` hangs on the one before, where its mark is at no edge.
    whole = (word for word in short if len(cuts_in(word, inside, edge if word[:1].isalnum() else "")) > 2)
    return {"inner_marks": inside, "edge_marks": edge, "whole_words": list(islice(whole, MOST_WHOLE_WORDS))}


def _shareable(counts: Counter[str], min_count: int) -> list[str]:
    """The commonest first. A vocabulary travels with its model, so it holds no identifier of one record, and
    ties are alphabetical: in the order first seen, rare words would spell out their texts."""
    kept = (
        w for w, count in counts.items() if count >= min_count and (count > 1 or not IDENTIFIER.search(w))
    )
    return sorted(kept, key=lambda word: (-counts[word], word))


def vector_width(path: str) -> int:
    return len(next(_entries(path), ("", ""))[1].split())


def read_vectors(path: str, vocabulary: dict[str, int]) -> dict[int, np.ndarray]:
    """By token. Of several spellings of a word, the file's first is taken."""
    found, width = {}, vector_width(path)
    for word, numbers in _entries(path):
        if (token := vocabulary.get(word.lower())) is not None and token not in found:
            try:
                found[token] = np.array(numbers.split(), np.float32).reshape(width)
            except ValueError:
                raise InputError(
                    f"`model.vectors`: in {path}, `{word}` is not followed by {width} numbers."
                ) from None
    if not found or not width:
        raise InputError(f"`model.vectors`: {path} has no vectors. Each line is a word and then its numbers.")
    return found


def _entries(path: str) -> Iterator[tuple[str, str]]:
    """GloVe's text format, or word2vec's and fastText's, which start with a line of two counts."""
    try:
        with open_text(Path(path), "utf-8-sig") as file:
            for number, line in enumerate(file):
                word, _, numbers = line.rstrip().partition(" ")
                if numbers and (number or not (word + numbers).isdecimal()):
                    yield word, numbers
    except (UnicodeError, *UNREADABLE) as error:
        raise InputError(f"`model.vectors`: cannot read {path} as text: {first_line(error)}.") from None
