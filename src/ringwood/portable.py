"""Text -> a classifier's or tagger's inputs, and its outputs -> labels.

This file imports nothing of Ringwood's. Training uses it, and every export holds a copy as `predict.py`:

    from predict import Exported
    Exported("path/to/the/export").predict(["some text"])

For ONNX that needs numpy, tokenizers and onnxruntime. For pt2 it needs torch in place of onnxruntime.
"""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

Array = NDArray[Any]


@dataclass(frozen=True)
class Text:
    text: str
    pair: str | None = None
    words: list[str] | None = None
    """To tag. By default the text, split at white space."""
    dense: list[float] = field(default_factory=list)

    @property
    def split(self) -> list[str]:
        return self.text.split() if self.words is None else self.words


@dataclass(frozen=True)
class Encoded:
    tokens: list[int]
    second: int | None
    """Where a pair's second text starts."""
    starts: list[int]
    """The first token of each word to tag."""
    truncated: bool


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

    @classmethod
    def of(cls, about: dict[str, Any]) -> Self:
        return cls(**{each.name: about[each.name] for each in fields(cls) if each.name in about})

    def standardized(self, dense: Sequence[float]) -> Array:
        mean, deviation = np.reshape(self.dense_scale, (-1, 2)).T
        return (np.asarray(dense) - mean) / deviation

    def decode(self, text: Text, encoded: Encoded, scores: Array) -> dict[str, Any]:
        """`scores` has a row for the whole text, and for a tagger then a row for each word."""
        found: dict[str, Any] = {"truncated": True} if encoded.truncated else {}
        if self.task == "classify":
            return self.classes(scores[0]) | found
        tags = [self.tags[index] for index in self._best_path(scores[1:, : len(self.tags)])]
        found = {"tokens": text.split, "prediction": tags + [None] * (len(text.split) - len(tags))} | found
        if self.labels:
            intent = self.classes(scores[0, len(self.tags) :])
            found |= {"intent": intent["prediction"], "scores": intent["scores"]}
        return found

    def classes(self, logits: Array) -> dict[str, Any]:
        logits = logits.astype(float)
        if self.kind == "regression":
            return {"prediction": float(logits[0]) * self.target_scale[1] + self.target_scale[0]}
        if self.kind == "multi":
            chosen: Any = [label for label, logit in zip(self.labels, logits, strict=True) if logit > 0]
            shares = np.exp(-np.logaddexp(0, -logits))
        else:
            chosen, shares = self.labels[logits.argmax()], np.exp(logits - np.logaddexp.reduce(logits))
        return {"prediction": chosen, "scores": dict(zip(self.labels, shares.tolist(), strict=True))}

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
    def __init__(self, tokenizer_json: str, max_length: int, empty: int, *, tagging: bool) -> None:
        self.tokenizer = Tokenizer.from_str(tokenizer_json)
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(max_length)
        self.empty = empty
        self.tagging = tagging
        # Where the tokenizer puts no mark between a pair's texts, a blank line does.
        self.between = "" if self.tokenizer.num_special_tokens_to_add(True) else "\n\n"

    def __call__(self, texts: Sequence[Text]) -> list[Encoded]:
        # A spelt-out [SEP] is text. It is said here, because pickling for a worker loses the setting.
        self.tokenizer.encode_special_tokens = True
        inputs = [
            " ".join(t.split)
            if self.tagging
            else t.text
            if t.pair is None
            else (t.text, self.between + t.pair)
            for t in texts
        ]
        encoded = []
        for text, encoding in zip(texts, self.tokenizer.encode_batch(inputs), strict=True):
            types, is_cut = encoding.type_ids, bool(encoding.overflowing)
            starts = _word_starts(text.split, encoding.offsets, is_cut) if self.tagging else []
            encoded.append(
                Encoded(encoding.ids or [self.empty], types.index(1) if 1 in types else None, starts, is_cut)
            )
        return encoded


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
        self.labelling = own = Labelling.of(about)
        self.batch_size: int = about["batch_size"]
        tokenizer = (folder / "tokenizer.json").read_text(encoding="utf-8")
        self.encode = Encoder(tokenizer, own.max_length, own.empty, tagging=own.task == "tag")
        self.run = _onnx(folder / "model.onnx") if about["runtime"] == "onnx" else _pt2(folder / "model.pt2")

    def predict(self, records: Sequence[str | dict[str, Any]]) -> list[dict[str, Any]]:
        """A record is a text, or has `text` (or `words`, to tag) and any `pair` and `dense`."""
        texts = [Text(each) if isinstance(each, str) else replace(Text(""), **each) for each in records]
        encoded = self.encode(texts)
        return [
            self.labelling.decode(*each)
            for each in zip(texts, encoded, self.scores(texts, encoded), strict=True)
        ]

    def scores(self, texts: Sequence[Text], encoded: Sequence[Encoded]) -> list[Array]:
        order, found = sorted(range(len(texts)), key=lambda index: len(encoded[index].tokens)), {}
        for start in range(0, len(order), self.batch_size):
            batch = order[start : start + self.batch_size]
            outputs = self.run(padded(self.labelling, [texts[i] for i in batch], [encoded[i] for i in batch]))
            for index, rows in zip(batch, outputs, strict=True):
                found[index] = rows[[0, *(token + 1 for token in encoded[index].starts)]]
        return [found[index] for index in range(len(texts))]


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
