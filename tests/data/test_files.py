import gzip
import json
from compression import zstd

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringwood import InputError
from ringwood.config.data import DataConfig
from ringwood.data.files import Source, placed


def read(path, *, paragraphs=False, **settings):
    source = Source("data.train", [str(path)], DataConfig(train=path, **settings))
    records = list(source.records(paragraphs=paragraphs))
    for record in records:
        with placed(record):
            _ = record.value  # A bad record raises here.
    return records


@given(
    records=st.lists(st.fixed_dictionaries({"text": st.text() | st.just("é\u2028中\r\n")}), min_size=1),
    name=st.sampled_from(
        ["a b.jsonl", "array.json", "lines.json", "a.JSONL.gz", "array.json.gz", "a.jsonl.zst"]
    ),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    mark=st.sampled_from(["", "\ufeff"]),
    last_newline=st.booleans(),
)
def test_files_as_people_save_them(tmp_path_factory, records, name, newline, mark, last_newline):
    values, indent = ([records], 2) if name.startswith("array") else (records, None)
    text = "\n".join(json.dumps(value, ensure_ascii=False, indent=indent) for value in values)
    content = (mark + (text + "\n" * last_newline).replace("\n", newline)).encode()
    path = tmp_path_factory.mktemp("files") / name
    path.write_bytes({".gz": gzip.compress, ".zst": zstd.compress}.get(path.suffix, bytes)(content))
    assert [record.value for record in read(path)] == records


def test_blank_lines_part_the_documents_of_plain_text(tmp_path):
    (tmp_path / "a.txt").write_bytes(b" \r\none\r\ntwo\r\n \r\n\r\nthree")
    found = [(record.place[-6:], record.value) for record in read(tmp_path / "a.txt", paragraphs=True)]
    assert found == [("line 2", "one\ntwo"), ("line 6", "three")]


def test_folders_and_globs_are_read_in_order(tmp_path):
    for name in ("b.jsonl", "a.jsonl", ".hidden.jsonl", "README.md"):
        (tmp_path / name).write_text(json.dumps(name))
    for pattern in (tmp_path, tmp_path / "*.jsonl"):
        assert [record.value for record in read(pattern)] == ["a.jsonl", "b.jsonl"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{}\n\n{"a": }\n', r"a\.jsonl, line 3: not valid JSON"),
        ("a.json", b'[\n{},\n{"a": }\n]', r"a\.json, line 3: not valid JSON"),
        ("a.jsonl", b'{}\n{"a": "caf\xe9"}\n', r"line 2: not utf-8 text.*`data\.encoding`"),
        ("a.jsonl.gz", gzip.compress(b"{}\n" * 99, mtime=0)[:-9], "cannot be read"),
        ("a.jsonl.zst", b"{}\n", "cannot be read"),
        ("a.docx", b"", r"not a known kind of file.*`data\.format`"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_another_encoding_is_read_when_named(tmp_path):
    (tmp_path / "a.txt").write_text("café", encoding="cp1252")
    assert read(tmp_path / "a.txt", encoding="cp1252")[0].value == "café"
