"""BERT's corruption of a passage: whole words in short spans, and two halves that may change places."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from transformers import PreTrainedTokenizerBase

from ringwood.config.tasks import MLMConfig
from ringwood.data.examples import Indices

# Of the chosen pieces, these shares become [MASK] and a random piece. The rest stay.
MASKED, REPLACED = 0.8, 0.1
# A letter, a digit or some bytes of one. In Chinese and Japanese, which have no spaces, a piece is a word.
IN_A_WORD = re.compile(r"[^\W_\u3040-\u30ff\u3400-\u9fff]|\ufffd")


@dataclass(frozen=True)
class Masked:
    tokens: Indices
    rows: Indices
    labels: Indices
    second: int | None
    """Where the second half starts, in a pair."""
    swapped: bool


class Masker:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, settings: MLMConfig) -> None:
        self.settings = settings
        self.cls, self.sep, self.mask = (
            tokenizer.cls_token_id,
            tokenizer.sep_token_id,
            tokenizer.mask_token_id,
        )
        self.ordinary = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.all_special_ids)
        texts = list(spellings(tokenizer))
        self.joins_left = np.array([bool(IN_A_WORD.fullmatch(text[:1])) for text in texts])
        self.joins_right = np.array([text == " " or bool(IN_A_WORD.fullmatch(text[-1:])) for text in texts])
        odds = 1 / np.arange(1, settings.span + 1)
        self.span_odds = odds / odds.sum()

    def __call__(self, sentences: Sequence[Indices], random: np.random.Generator) -> Masked:
        words = np.concatenate(sentences)
        chosen = self._choose(words, random)
        fate, shown = random.random(len(words)), words.copy()
        shown[chosen & (fate < MASKED)] = self.mask
        replaced = chosen & (fate >= 1 - REPLACED)
        shown[replaced] = random.choice(self.ordinary, replaced.sum())

        halves, swapped = [np.arange(len(words))], False
        if self.settings.sentence_order:
            # Between sentences, where there are several.
            cuts = np.cumsum(list(map(len, sentences)))[:-1] if len(sentences) > 1 else halves[0][1:]
            swapped = bool(random.random() < 0.5)
            halves = np.split(halves[0], [random.choice(cuts) if len(cuts) else 1])[:: -1 if swapped else 1]
        tokens = np.concatenate([[self.cls], *(np.append(shown[half], self.sep) for half in halves)])
        rows = np.flatnonzero(np.concatenate([[False], *(np.append(chosen[half], False) for half in halves)]))
        labels = np.concatenate([words[half][chosen[half]] for half in halves])
        return Masked(tokens, rows, labels, len(halves[0]) + 2 if len(halves) > 1 else None, swapped)

    def _choose(self, pieces: Indices, random: np.random.Generator) -> np.ndarray:
        """Spans of whole words, in random order, until the share is reached."""
        joined = self.joins_right[pieces[:-1]] & self.joins_left[pieces[1:]]
        edges = [0, *(np.flatnonzero(~joined) + 1).tolist(), len(pieces)]
        count = len(edges) - 1
        # Rounded at random, so that short passages get their share too.
        left = max(int(self.settings.mask * len(pieces) + random.random()), 1)
        firsts = random.permutation(count).tolist()
        sizes = (random.choice(len(self.span_odds), count, p=self.span_odds) + 1).tolist()
        chosen = np.zeros(len(pieces), bool)
        for first, size in zip(firsts, sizes, strict=True):
            start = edges[first]
            stop = max(edge for edge in edges[first : first + size + 1] if edge - start <= left)
            if not chosen[start:stop].any():
                chosen[start:stop] = True
                left -= stop - start
            if not left:
                break
        if not chosen.any():  # Every word has more pieces than the share allows.
            chosen[edges[firsts[0]] : edges[firsts[0] + 1]] = True
        return chosen


def spellings(tokenizer: PreTrainedTokenizerBase) -> Iterator[str]:
    """Each token's text as it reads after another: with a space before it if it starts a word."""
    specials = set(tokenizer.all_special_tokens)
    for token in tokenizer.convert_ids_to_tokens(range(len(tokenizer))):
        yield (
            "" if token is None or token in specials else tokenizer.convert_tokens_to_string(["a", token])[1:]
        )
