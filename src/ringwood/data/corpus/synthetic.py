"""Made-up documents that a model can learn, for trying hardware and layouts.

A document keeps to one topic, which is a ring of words, and goes round that ring from a random place. A few
words are replaced at random. So some words are common, a word follows from its neighbours, and two halves
show their order.
"""

import re
from itertools import compress, islice

import numpy as np
from transformers import PreTrainedTokenizerBase

from ringwood.data.corpus.documents import Documents
from ringwood.data.corpus.masking import spellings
from ringwood.data.examples import Indices
from ringwood.randomness import stream

TOPICS, RING, SENTENCE = 4, 31, 7
NOISE = 0.05
WORDS = TOPICS * RING
DOCUMENTS = {"train": 2048, "eval": 16}
MOST_TOKENS = 2**22


def documents(tokenizer: PreTrainedTokenizerBase, length: int, part: str) -> Documents:
    """Documents of `length` tokens, which depend on no seed: they stand for a file."""
    count = max(min(DOCUMENTS[part], MOST_TOKENS // length), DOCUMENTS["eval"])
    random = stream(f"synthetic {part}")
    topics, places = random.integers([[[TOPICS]], [[RING]]], size=(2, count, 1))
    rings = (stream("synthetic rings").zipf(1.3, (TOPICS, RING)) - 1) % WORDS
    words = rings[topics, (places + np.arange(length)) % RING]
    words = np.where(random.random(words.shape) < NOISE, random.integers(WORDS, size=words.shape), words)
    starts = np.arange(count) * length
    sentences = np.append(starts[:, None] + np.arange(0, length, SENTENCE), words.size)
    return Documents(_whole_words(tokenizer)[words.ravel()], sentences, starts, starts + length)


def _whole_words(tokenizer: PreTrainedTokenizerBase) -> Indices:
    """The first tokens that are words by themselves."""
    is_word = (re.fullmatch(r" [^\W_]+", text) for text in spellings(tokenizer))
    return np.resize(list(islice(compress(range(len(tokenizer)), is_word), WORDS)), WORDS)
