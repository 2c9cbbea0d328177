"""Text -> documents of tokens in the cache: on all cores, in bounded memory, and resumably."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from itertools import chain, islice
from pathlib import Path

import numpy as np
from filelock import FileLock
from tokenizers import Encoding, Tokenizer
from transformers import PreTrainedTokenizerBase

from ringwood.console import Heartbeat, say
from ringwood.data import cache
from ringwood.data.corpus.documents import Documents, running_total
from ringwood.data.corpus.texts import pieces, text_of, text_or_nothing
from ringwood.data.files import Record, Source
from ringwood.data.messages import BadRecord
from ringwood.data.survey import Tally, survey
from ringwood.errors import InputError

# A batch ends at either limit. Between batches, all the work so far survives a kill.
BATCH_CHARACTERS = 2**21
BATCH_PIECES = 2**14

SENTENCE = np.dtype([("tokens", "<i4"), ("opens", "?")])


@dataclass
class Progress:
    """What the files hold for certain. A killed run may have left more after it."""

    records: int = 0
    sentences: int = 0
    tokens: int = 0
    token_type: str = "<u2"


@dataclass
class Batch:
    texts: list[str] = field(default_factory=list)
    opens: list[bool] = field(default_factory=list)
    """Whether each text starts a document."""
    records: int = 0
    characters: int = 0


def tokenize(source: Source, tokenizer: PreTrainedTokenizerBase, *, by_sentence: bool) -> Path:
    """The cache entry for this corpus. It does not depend on `max_length`."""
    core = bare_tokenizer(tokenizer)
    reading = source.settings.reading
    entry = cache.entry(source.settings, source.identity(), reading, core.to_str(), by_sentence)
    if not entry.exists():
        draft = entry.with_suffix(".partial")
        with cache.writing(entry), FileLock(entry.with_suffix(".lock")):
            if not entry.exists():
                draft.mkdir(exist_ok=True)
                _fill(draft, source, core, by_sentence)
                draft.rename(entry)
    return entry


def open_documents(entry: Path) -> tuple[Documents, list[str]]:
    progress, sentences = _progress(entry), np.fromfile(entry / "sentences", SENTENCE)
    tokens = np.memmap(entry / "tokens", progress.token_type, "r") if progress.tokens else np.zeros(0, int)
    first_sentences = np.append(np.flatnonzero(sentences["opens"]), len(sentences))
    documents = Documents.of(tokens, running_total(sentences["tokens"]), first_sentences)
    return documents, json.loads((entry / "notes.json").read_text())


def bare_tokenizer(tokenizer: PreTrainedTokenizerBase) -> Tokenizer:
    """One that cuts and pads nothing, and reads a special token's spelling as ordinary text."""
    if not tokenizer.is_fast:
        raise InputError("`model.tokenizer`: this task needs a tokenizer that has a tokenizer.json.")
    core = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    core.no_truncation()
    core.no_padding()
    core.encode_special_tokens = True
    return core


def _fill(draft: Path, source: Source, core: Tokenizer, by_sentence: bool) -> None:
    if not (draft / "progress.json").exists():
        (draft / "notes.json").write_text(json.dumps(_check_records(source)))
        _record(draft, Progress(token_type="<u2" if core.get_vocab_size() <= 2**16 else "<i4"))
    progress, heartbeat = _progress(draft), Heartbeat()
    if progress.records:
        say(f"{source.key}: going on from {progress.tokens:,} tokens")
    with open(draft / "tokens", "ab") as tokens, open(draft / "sentences", "ab") as sentences:
        tokens.truncate(progress.tokens * np.dtype(progress.token_type).itemsize)
        sentences.truncate(progress.sentences * SENTENCE.itemsize)
        for batch, encodings in _encoded(_batches(source, progress.records, by_sentence), core):
            counts = list(map(len, encodings))
            ids = chain.from_iterable(encoding.ids for encoding in encodings)
            tokens.write(np.fromiter(ids, progress.token_type, sum(counts)).tobytes())
            sentences.write(np.rec.fromarrays([counts, batch.opens], SENTENCE).tobytes())
            for file in (tokens, sentences):
                file.flush()
                os.fsync(file.fileno())
            progress.records += batch.records
            progress.sentences += len(counts)
            progress.tokens += sum(counts)
            _record(draft, progress)
            heartbeat.say(f"{source.key}: {progress.tokens:,} tokens")


def _check_records(source: Source) -> list[str]:
    """Refuse a bad record before hours go into the ones before it. Returns what is worth reporting."""
    tally = Tally()

    def parse(record: Record) -> None:
        try:
            if not text_of(record, source).strip():
                tally.add(record.place, "dropped: no text")
        except BadRecord as error:
            tally.add(f"{record.place}: {error}", "skipped")
            raise

    survey(source, parse, paragraphs=True, shape="{text}")
    return tally.lines()


def _batches(source: Source, done: int, by_sentence: bool) -> Iterator[Batch]:
    batch = Batch()
    for record in islice(source.records(paragraphs=True), done, None):
        text, opens = text_or_nothing(record, source), not record.continues
        for piece in pieces(text, by_sentence=by_sentence) if text.strip() else ():
            batch.texts.append(piece)
            batch.opens.append(opens)
            opens = False
        batch.records += 1
        batch.characters += len(text)
        if batch.characters >= BATCH_CHARACTERS or len(batch.texts) >= BATCH_PIECES:
            yield batch
            batch = Batch()
    yield batch


def _encoded(batches: Iterator[Batch], core: Tokenizer) -> Iterator[tuple[Batch, list[Encoding]]]:
    """The tokenizer's own threads work on the next batch while this one is read and written."""

    def encode(batch: Batch) -> tuple[Batch, list[Encoding]]:
        return batch, core.encode_batch_fast(batch.texts, add_special_tokens=False)

    with ThreadPoolExecutor(2) as pool:
        current = pool.submit(encode, next(batches))
        for batch in batches:
            following = pool.submit(encode, batch)
            yield current.result()
            current = following
        yield current.result()


def _progress(folder: Path) -> Progress:
    return Progress(**json.loads((folder / "progress.json").read_text()))


def _record(draft: Path, progress: Progress) -> None:
    (draft / "progress.new").write_text(json.dumps(asdict(progress)))
    (draft / "progress.new").replace(draft / "progress.json")
