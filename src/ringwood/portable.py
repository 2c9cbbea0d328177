"""Text -> a classifier's or tagger's inputs, and its outputs -> labels.

This file imports nothing of Ringwood's. Training uses it, and every export holds a copy as `predict.py`:

    from predict import Exported
    Exported("path/to/the/export").predict(["some text"])

For ONNX that needs numpy, tokenizers and onnxruntime. For pt2 it needs torch in place of onnxruntime.
"""

import json
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

Array = NDArray[Any]

# Far more than any real text has. What lies past this many characters for each token is not tokenized.
CHARACTERS_IN_A_TOKEN = 64
# Words as BERT's tokenizer has them. Byte-level and SentencePiece tokenizers have none of their own: to them
# `(Berlin`, or a Chinese sentence, may be one piece.
WORDS = pre_tokenizers.Sequence(
    [
        pre_tokenizers.Split(Regex(r"\p{Han}|\p{Hiragana}+|[\p{Katakana}ー]+"), "isolated"),
        pre_tokenizers.BertPreTokenizer(),
    ]
)
# Among the marks that stay inside a word, this stands for any Chinese or Japanese character.
UNSPACED = "字"
LONGEST_WHOLE_WORD = 8
# The keys of a record for an export -> the fields of its `Text`.
INPUTS = {
    "text": "text", "text_pair": "pair", "pair": "pair", "tokens": "words", "words": "words",
    "dense": "dense",
}  # fmt: skip


@dataclass(frozen=True)
class Text:
    text: str
    pair: str | None = None
    words: list[str] | None = None
    """To tag. By default the encoder finds them in the text."""
    dense: list[float] = field(default_factory=list)

    @property
    def split(self) -> list[str]:
        return self.text.split() if self.words is None else self.words


@dataclass(frozen=True)
class Encoded:
    """A text's tokens or, of a long text to tag, one window's."""

    tokens: list[int]
    second: int | None
    """Where a pair's second text starts."""
    starts: list[int]
    """The first token of each word to tag."""
    truncated: bool
    """The text goes on."""


@dataclass(frozen=True)
class Labelling:
    """What a model's inputs and outputs mean. It is saved in ringwood.json."""

    task: str
    max_length: int
    kind: str = "single"
    """single, multi or regression."""
    labels: list[str] = field(default_factory=list)
    """The classes. A tagger has some if it also predicts an intent."""
    tags: list[str] = field(default_factory=list)
    transitions: list[list[float]] | None = None
    """A CRF's score from each tag to each, then a row for starting and one for ending."""
    takes_pairs: bool | None = False
    """None where that is not known, and either is let through."""
    dense_scale: list[list[float]] = field(default_factory=list)
    """Each dense feature's mean and deviation."""
    target_scale: Sequence[float] = (0.0, 1.0)
    """The same for a regression, whose model gives standard scores."""
    empty: int = 0
    """The token that stands for a text that has none."""
    splits_punctuation: bool = False
    """Otherwise a text to tag is split at white space alone."""
    inner_marks: str = ""
    """Punctuation that is not split off inside a word, as in `8:20`."""
    edge_marks: str = ""
    """The same at a word's start or end, as in `#tag`."""
    whole_words: list[str] = field(default_factory=list)
    """Exceptions to those, such as `Dr.`."""
    windows: int = 1
    """The most stretches of `max_length` tokens in which a text is tagged."""

    @classmethod
    def of(cls, about: dict[str, Any]) -> Self:
        return cls(**{each.name: about[each.name] for each in fields(cls) if each.name in about})

    def standardized(self, dense: Sequence[float]) -> Array:
        mean, deviation = np.reshape(self.dense_scale, (-1, 2)).T
        return (np.asarray(dense) - mean) / deviation

    def predict(
        self, encoder: Encoder, texts: Sequence[Text], run: Callable[[list[Text], list[Encoded]], list[Array]]
    ) -> list[dict[str, Any]]:
        """`run` gives the model's scores for each window."""
        texts = list(map(encoder.with_words, texts))
        windows = encoder.in_windows(texts)
        owners = [text for text, own in zip(texts, windows, strict=True) for _ in own]
        scores = iter(run(owners, [window for own in windows for window in own]))
        answers = [
            self.decode(text, own, list(islice(scores, len(own))))
            for text, own in zip(texts, windows, strict=True)
        ]
        for answer in answers:
            if "scores" in answer:
                answer["scores"] = dict(zip(self.labels, answer["scores"].tolist(), strict=True))
        return answers

    def decode(self, text: Text, windows: Sequence[Encoded], scores: Sequence[Array]) -> dict[str, Any]:
        """A window's scores have a row for the whole, and for a tagger then a row for each word."""
        found: dict[str, Any] = {"truncated": True} if windows[-1].truncated else {}
        whole = scores[0][0, len(self.tags) :][: len(self.labels)]
        if self.task == "classify":
            return self.classes(whole) | found
        tags = [self.tags[index] for own in scores for index in self._best_path(own[1:, : len(self.tags)])]
        found = {"tokens": text.split, "prediction": tags + [None] * (len(text.split) - len(tags))} | found
        if self.labels:
            intent = self.classes(whole)
            found |= {"intent": intent["prediction"], "scores": intent["scores"]}
        return found

    def classes(self, logits: Array) -> dict[str, Any]:
        logits = logits.astype(float)
        if self.kind == "regression":
            return {"prediction": float(logits[0]) * self.target_scale[1] + self.target_scale[0]}
        if self.kind == "multi":
            chosen = [self.labels[index] for index in np.flatnonzero(logits > 0)]
            return {"prediction": chosen, "scores": np.exp(-np.logaddexp(0, -logits))}
        odds = np.exp(logits - logits.max())
        return {"prediction": self.labels[logits.argmax()], "scores": odds / odds.sum()}

    def _best_path(self, emissions: Array) -> list[int]:
        if self.transitions is None or not len(emissions):
            return emissions.argmax(1).tolist()
        table = np.asarray(self.transitions)
        best, sources = table[-2] + emissions[0], []
        for emission in emissions[1:]:
            candidates = best[:, None] + table[:-2]
            sources.append(candidates.argmax(0))
            best = candidates.max(0) + emission
        path = [int((best + table[-1]).argmax())]
        for source in reversed(sources):
            path.append(int(source[path[-1]]))
        return path[::-1]


class Encoder:
    def __init__(self, tokenizer_json: str, labelling: Labelling) -> None:
        self.labelling = labelling
        self.tokenizer = Tokenizer.from_str(tokenizer_json)
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(labelling.max_length)
        self.whole_words = set(labelling.whole_words)
        self.most_characters = labelling.max_length * CHARACTERS_IN_A_TOKEN
        # Where the tokenizer puts no mark between a pair's texts, a blank line does.
        self.between = "" if self.tokenizer.num_special_tokens_to_add(True) else "\n\n"

    def __call__(self, texts: Sequence[Text]) -> list[Encoded]:
        """Each text's first window."""
        # A spelt-out [SEP] is text. It is said here, because pickling for a worker loses the setting.
        self.tokenizer.encode_special_tokens = True
        texts = list(map(self.with_words, texts))
        kept = list(map(self.clipped, texts))
        inputs = [each.text if each.pair is None else (each.text, self.between + each.pair) for each in kept]
        encoded = []
        for text, own, encoding in zip(texts, kept, self.tokenizer.encode_batch(inputs), strict=True):
            types, is_cut = encoding.type_ids, bool(encoding.overflowing)
            if self.labelling.task == "tag":
                is_cut |= len(own.text) == self.most_characters
                starts = _word_starts(own.split, encoding.offsets, is_cut)
                is_cut |= len(starts) < len(text.split)
            else:
                starts, is_cut = [], is_cut or own != text
            second = types.index(1) if 1 in types else None
            encoded.append(Encoded(encoding.ids or [self.labelling.empty], second, starts, is_cut))
        return encoded

    def in_windows(self, texts: Sequence[Text]) -> list[list[Encoded]]:
        """Each window starts at the first word that the one before had no room for."""
        texts = list(map(self.with_words, texts))
        found = [[first] for first in self(texts)]
        for text, windows in zip(texts, found, strict=True):
            done = len(windows[0].starts)
            while len(windows) < self.labelling.windows and windows[-1].starts and done < len(text.split):
                windows += self([replace(text, words=text.split[done:])])
                done += len(windows[-1].starts)
        return found

    def clipped(self, text: Text) -> Text:
        """As much as one window could hold, so that a huge text costs no more than a long one."""
        most = self.most_characters
        if self.labelling.task != "tag":
            return Text(text.text[:most], text.pair and text.pair[:most], text.words, text.dense)
        words = text.split[: self.labelling.max_length]
        return Text(" ".join(words)[:most], words=words)

    def with_words(self, text: Text) -> Text:
        if self.labelling.task != "tag" or text.words is not None:
            return text
        return replace(text, words=[text.text[start:end] for start, end in self.word_spans(text.text)])

    def word_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where each word starts and ends, in characters."""
        if not self.labelling.splits_punctuation:
            yield from (run.span() for run in re.finditer(r"\S+", text))
            return
        for run in re.finditer(r"\S{1,10000}", text):
            if (run[0].isascii() and run[0].isalnum()) or self._is_known_word(run[0]):
                yield run.span()
            else:
                cuts = cuts_in(
                    run[0], self.labelling.inner_marks, self.labelling.edge_marks, self.whole_words
                )
                yield from pairwise(run.start() + cut for cut in cuts)

    def _is_known_word(self, word: str) -> bool:
        """A vocabulary of whole words keeps those that it was trained on, such as `u.s.`."""
        model, normalizer = self.tokenizer.model, self.tokenizer.normalizer
        return (
            isinstance(model, models.WordLevel)
            and model.token_to_id(normalizer.normalize_str(word) if normalizer else word) is not None
        )


def joints(run: str) -> Iterator[tuple[int, set[str], bool]]:
    """Where BERT would cut a run of characters, the marks there, and whether that is inside a word."""
    pieces = WORDS.pre_tokenize_str(run)
    core = [start for piece, (start, _) in pieces if not _is_mark(piece)] or [0]
    for (left, _), (right, (start, _)) in pairwise(pieces):
        yield start, set(filter(_is_mark, (left, right))) or {UNSPACED}, core[0] < start <= core[-1]


def cuts_in(run: str, inner_marks: str, edge_marks: str, whole_words: Collection[str] = ()) -> list[int]:
    """Where its words start, and where the last ends."""
    found = list(joints(run))
    cuts = {
        at for at, marks, is_inside in found if not marks <= set(inner_marks if is_inside else edge_marks)
    }
    places = [0, *(at for at, _, _ in found), len(run)]
    for index, start in enumerate(places):
        for end in places[index + 2 : index + LONGEST_WHOLE_WORD + 1]:
            if run[start:end] in whole_words:
                cuts.difference_update(range(start + 1, end))
    return [0, *sorted(cuts), len(run)]


def _is_mark(piece: str) -> bool:
    return len(piece) == 1 and not piece.isalnum()


def _word_starts(words: list[str], offsets: list[tuple[int, int]], is_cut: bool) -> list[int]:
    """A word of which the tokenizer keeps nothing, such as a zero-width space, is read at the next token."""
    starts, character, token = [], 0, 0
    for word in words:
        while token < len(offsets) and offsets[token][1] <= character:
            token += 1
        if token == len(offsets) and is_cut:
            break
        starts.append(max(min(token, len(offsets) - 1), 0))
        character += len(word) + 1
    return starts


def padded(labelling: Labelling, texts: Sequence[Text], encoded: Sequence[Encoded]) -> dict[str, Array]:
    """An exported model's inputs."""
    slots = np.arange(max(len(each.tokens) for each in encoded))
    mask = slots < np.array([[len(each.tokens)] for each in encoded])
    tokens = np.full(mask.shape, labelling.empty, np.int64)
    tokens[mask] = [token for each in encoded for token in each.tokens]
    inputs = {"input_ids": tokens, "attention_mask": mask.astype(np.int64)}
    if labelling.takes_pairs:
        seconds = np.array([[each.second or len(slots)] for each in encoded])
        inputs["token_type_ids"] = (slots >= seconds).astype(np.int64)
    if labelling.dense_scale:
        inputs["dense"] = np.array([labelling.standardized(text.dense) for text in texts], np.float32)
    return inputs


class Exported:
    def __init__(self, folder: str | Path) -> None:
        folder = Path(folder)
        about = json.loads((folder / "ringwood.json").read_text(encoding="utf-8"))
        self.labelling = Labelling.of(about)
        self.batch_size: int = about["batch_size"]
        tokenizer = (folder / "tokenizer.json").read_text(encoding="utf-8")
        self.encode = Encoder(tokenizer, self.labelling)
        self.run = _onnx(folder / "model.onnx") if about["runtime"] == "onnx" else _pt2(folder / "model.pt2")

    def predict(self, records: Sequence[Any]) -> list[dict[str, Any]]:
        """A record is a text, two texts, or has `text` (or `tokens`) and any `text_pair` and `dense`."""
        return self.labelling.predict(self.encode, list(map(_text, records)), self.scores)

    def scores(self, texts: Sequence[Text], encoded: Sequence[Encoded]) -> list[Array]:
        order, found = sorted(range(len(texts)), key=lambda index: len(encoded[index].tokens)), {}
        for start in range(0, len(order), self.batch_size):
            batch = order[start : start + self.batch_size]
            outputs = self.run(padded(self.labelling, [texts[i] for i in batch], [encoded[i] for i in batch]))
            for index, rows in zip(batch, outputs, strict=True):
                found[index] = rows[[0, *(token + 1 for token in encoded[index].starts)]]
        return [found[index] for index in range(len(texts))]


def _text(record: Any) -> Text:
    match record:
        case str(text):
            return Text(text)
        case [str(text), str(pair)]:
            return Text(text, pair)
        case dict() if record and record.keys() <= INPUTS.keys():
            return replace(Text(""), **{INPUTS[key]: value for key, value in record.items()})
    raise ValueError(
        f"A record is a text, two texts, or a dict of some of {', '.join(INPUTS)}: {record!r:.80}"
    )


def _onnx(path: Path) -> Callable[[dict[str, Array]], Array]:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: session.run(None, {name: inputs[name] for name in names})[0]


def _pt2(path: Path) -> Callable[[dict[str, Array]], Array]:
    import torch

    module = torch.export.load(path).module()
    return lambda inputs: module(**{name: torch.from_numpy(a) for name, a in inputs.items()}).detach().numpy()


if __name__ == "__main__":
    for result in Exported(Path(__file__).parent).predict([line.rstrip("\n") for line in sys.stdin]):
        print(json.dumps(result, ensure_ascii=False))
