import gzip
import struct
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from transformers import AutoTokenizer

import ringwood
from ringwood import InputError
from ringwood.config.data import DataConfig
from ringwood.data import lines
from ringwood.data.corpus import megatron, texts, tokenizing
from ringwood.data.corpus.documents import Documents, running_total
from ringwood.data.corpus.windows import Packed, Passages
from ringwood.data.files import Source

WORDS = tiny.tokenizer("bert")
TEXTS = [story["text"] for story in tiny.stories(9)]
sentence_lengths = st.lists(st.lists(st.integers(0, 12), max_size=5), min_size=1, max_size=6)


def numbered(lengths):
    """Documents whose tokens count up from 0."""
    sentences = running_total(np.array([length for document in lengths for length in document], int))
    return Documents.of(np.arange(sentences[-1]), sentences, running_total(np.array(list(map(len, lengths)))))


def whole(documents):
    return [documents.tokens[a:b].tolist() for a, b in zip(documents.starts, documents.stops, strict=True)]


def read(items, by_sentence=False, **settings):
    settings = DataConfig(train=items, **settings)
    entry = tokenizing.tokenize(
        Source("data.train", settings.train, settings), WORDS, by_sentence=by_sentence
    )
    return tokenizing.open_documents(entry)[0]


@given(sentence_lengths, st.integers(2, 20), st.sampled_from([[], [-1]]))
def test_packing_predicts_every_token_once_from_its_own_document(lengths, limit, opening):
    documents = numbered(lengths)
    rows = Packed(documents, limit, opening, end=-2)
    windows = [rows[row].tokens for row in range(len(rows.lengths))]
    found = [pair for window in windows for tokens in window for pair in pairwise(tokens.tolist())]
    assert found == [pair for tokens in whole(documents) for pair in pairwise([*opening, *tokens, -2])]
    assert all(sum(len(tokens) - 1 for tokens in window) == limit - 1 for window in windows[:-1])


@given(sentence_lengths, st.integers(4, 20), st.booleans())
def test_passages_hold_every_token_once_and_a_short_document_is_one(lengths, limit, by_sentence):
    documents, room = numbered(lengths), limit - 2 - by_sentence
    rows = Passages(documents, limit, by_sentence=by_sentence)
    passages = [np.concatenate(rows[row].tokens).tolist() for row in range(len(rows.lengths))]
    assert [token for passage in passages for token in passage] == documents.tokens.tolist()
    assert all(0 < len(p) <= room and not np.isin(p[1:], documents.starts).any() for p in passages)
    assert all(tokens in passages for tokens in whole(documents) if len(tokens) <= room)
    if by_sentence and np.diff(documents.sentences).max(initial=0) <= room:
        assert all(passage[0] in documents.sentences for passage in passages)


def test_every_container_gives_the_same_documents(tmp_path):
    records = [{"text": text} for text in TEXTS]
    (tmp_path / "a.txt").write_bytes(("\ufeff" + "\r\n \r\n\r\n".join(TEXTS)).encode())
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress("\n\n".join(TEXTS).encode()))
    parquet.write_table(pa.table({"body": TEXTS}), tmp_path / "a.parquet")
    (tmp_path / "many").mkdir()
    for index, record in enumerate(records):
        tiny.write_lines(tmp_path / f"many/{index}.jsonl", [record])

    expected = WORDS(TEXTS, add_special_tokens=False)["input_ids"]
    for items in (records, *(tmp_path / name for name in ("a.txt", "a.txt.gz", "many", "many/*.jsonl"))):
        assert whole(read(items)) == whole(read(items, by_sentence=True)) == expected
    assert whole(read(tmp_path / "a.parquet", columns={"text": "body"})) == expected
    assert len(read(records, by_sentence=True).sentences) - 1 == "".join(TEXTS).count(".")


def test_a_huge_document_is_read_in_pieces_and_stays_one(tmp_path, monkeypatch):
    for module in (lines, texts):
        monkeypatch.setattr(module, "PIECE", 30)
    (tmp_path / "a.txt").write_text("\n".join(TEXTS))
    assert whole(read(tmp_path / "a.txt")) == [WORDS.encode(" ".join(TEXTS), add_special_tokens=False)]


def test_a_special_tokens_spelling_stays_text():
    assert not {WORDS.sep_token_id, WORDS.mask_token_id} & set(read([{"text": "a [SEP] [MASK]"}]).tokens)


def test_tokenizing_goes_on_where_it_was_killed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tokenizing, "BATCH_PIECES", 2)
    (tmp_path / "a.txt").write_text("\n\n".join(TEXTS))

    def record(draft, progress, real=tokenizing._record):
        if progress.records > 4:
            raise KeyboardInterrupt
        real(draft, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tokenizing, "_record", record)
        read(tmp_path / "a.txt")
    expected = WORDS(TEXTS, add_special_tokens=False)["input_ids"]
    assert whole(read(tmp_path / "a.txt")) == expected
    assert f"going on from {sum(map(len, expected[:4]))} tokens" in capsys.readouterr().err


def test_prepare_fills_the_cache_that_training_reads(config, tmp_path, monkeypatch):
    values = config("mlm", data={"cache": tmp_path / "cache"}, parallel={"sequence": 4})
    assert "mlm: data.train: 7 examples" in ringwood.prepare(values)[0]
    monkeypatch.delattr(tokenizing, "_fill")
    assert ringwood.train(values, ["parallel.sequence=1", "data.max_length=16"]).metrics["step"] == 2


def test_a_bad_record_is_named_and_an_empty_one_counted(config, tmp_path):
    path = tiny.write_lines(tmp_path / "a.jsonl", [{"text": "a cat"}, {"text": None}])
    with pytest.raises(InputError, match=r"a\.jsonl, line 2: `text` must be text"):
        ringwood.prepare(config("lm", data={"train": path}))
    tiny.write_lines(path, [{"text": "a cat"}, {"text": " "}])
    assert "1 record dropped: no text" in ringwood.prepare(config("lm", data={"train": path}))[1]
    tiny.write_lines(path, [])
    with pytest.raises(InputError, match="has no text"):
        ringwood.prepare(config("lm", data={"train": path}))


def test_a_mix_follows_its_weights_and_goes_through_each_ingredient(config, tmp_path):
    paths = [
        tiny.write_lines(tmp_path / f"{word}.jsonl", [{"text": f"{word} " * (n + 1)} for n in range(count)])
        for word, count in [("cat", 4), ("dog", 36)]
    ]
    data = tiny.trainer(config("mlm", data={"train": paths, "weights": [3, 1]})).objective.data
    batches = [[WORDS.decode(example.tokens[0]) for example in data.batch(step, 8)] for step in range(1, 19)]
    assert {sum("cat" in text for text in batch) for batch in batches} == {6}
    assert Counter(Counter(text for batch in batches for text in batch).values()) == {27: 4, 1: 36}


def write_megatron(prefix, documents, code=8, kind="<u2"):
    """From the format's description."""
    sentences = [sentence for document in documents for sentence in document]
    counts = list(map(len, sentences))
    prefix.with_suffix(".bin").write_bytes(np.concatenate(sentences).astype(kind).tobytes())
    prefix.with_suffix(".idx").write_bytes(
        b"MMIDIDX\0\0"
        + struct.pack("<QBQQ", 1, code, len(sentences), len(documents) + 1)
        + np.array(counts, "<i4").tobytes()
        + (np.cumsum([0, *counts[:-1]]) * np.dtype(kind).itemsize).astype("<i8").tobytes()
        + np.cumsum([0, *map(len, documents)]).astype("<i8").tobytes()
    )


DOCUMENTS = [[[5, 6, 7], [8, 9]], [[10]], [[11, 12], [13], [14, 15, 16, 3]]]


@pytest.mark.parametrize(
    ("code", "kind"), [(1, "u1"), (2, "i1"), (3, "<i2"), (4, "<i4"), (5, "<i8"), (8, "<u2")]
)
def test_a_megatron_file_reads_back_exactly(tmp_path, code, kind):
    write_megatron(tmp_path / "a", DOCUMENTS, code, kind)
    rows = Passages(megatron.read(tmp_path / "a.idx"), 99, by_sentence=True)
    assert [[sentence.tolist() for sentence in rows[row].tokens] for row in range(3)] == DOCUMENTS


@pytest.mark.parametrize(("suffix", "keep"), [(".bin", -2), (".idx", -8), (".idx", 20)])
def test_a_truncated_one_is_refused(tmp_path, suffix, keep):
    write_megatron(tmp_path / "a", DOCUMENTS)
    path = tmp_path / f"a{suffix}"
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=rf"a\{suffix}.*(truncated|lacks the MMIDIDX header)"):
        megatron.read(tmp_path / "a.idx")


@pytest.mark.parametrize(("task", "architecture"), [("mlm", "bert"), ("lm", "gpt2")])
def test_a_megatron_prefix_trains_with_a_vocab_txt(config, tmp_path, task, architecture):
    write_megatron(tmp_path / "a", DOCUMENTS)
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS.convert_ids_to_tokens(range(len(WORDS)))) + "\n")
    model = {"architecture": architecture, "tokenizer": tmp_path / "vocab.txt", "settings": tiny.SIZES}
    values = config(task, data={"train": tmp_path / "a"}) | {"model": model}
    assert AutoTokenizer.from_pretrained(ringwood.train(values).model).encode("The cat") == WORDS.encode(
        "the cat"
    )
    write_megatron(tmp_path / "a", [[[5, 9999]]])
    with pytest.raises(InputError, match="holds the token 9999"):
        ringwood.prepare(values)


@pytest.mark.parametrize(("task", "architecture"), [("mlm", "bert"), ("lm", "gpt2")])
def test_a_tokenizer_trained_on_the_corpus_is_the_same_each_time(config, tmp_path, task, architecture):
    model = {"architecture": architecture, "tokenizer": "train", "settings": tiny.SIZES | {"vocab_size": 290}}
    runs = [
        ringwood.train(
            config(task, data={"cache": tmp_path / name}, output=tmp_path / name) | {"model": model}
        )
        for name in "ab"
    ]
    first, second = (AutoTokenizer.from_pretrained(run.model) for run in runs)
    assert (len(first), first.get_vocab()) == (290, second.get_vocab())
    assert first.decode(first.encode("the café 猫"), skip_special_tokens=True) == "the café 猫"
