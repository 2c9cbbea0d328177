"""Bad records, and files that are far too large."""

import gzip

import pytest
import tiny

from ringwood import InputError
from ringwood.config import yaml_text
from ringwood.data import limits


@pytest.mark.parametrize("task", tiny.TASKS)
def test_bad_records_are_summed_up_and_skipped_only_on_request(config, tmp_path, task):
    path = tiny.write(tmp_path / "a.jsonl", config(task)["data"]["train"])
    path.write_text(path.read_text() + '{"a": \n{"other": 1}\nnull\n{}\n' + "[" * 99 + "]" * 99)
    with pytest.raises(
        InputError, match=r"(?s)line 8: not valid JSON.*line 9: .*`other`.*and 2 more.*bad_records=skip"
    ):
        tiny.read(config(task, data={"train": path}))
    assert (
        tiny.read(config(task, data={"train": path, "bad_records": "skip"}))
        .data.train.notes[0]
        .startswith("5 records skipped")
    )
    assert tiny.shown(config(task, data={"train": path, "bad_records": "skip"})) == tiny.shown(config(task))


def test_input_past_a_limit_is_refused(config, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FROM", 10**5)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"\n" * 10**7))
    with pytest.raises(InputError, match="unpacks to over 500 times"):
        tiny.read(config("lm", data={"train": tmp_path / "a.txt.gz"}))
    monkeypatch.setattr(limits, "LINE", 1000)
    with pytest.raises(InputError, match="line 1: it has over 1,000 characters"):
        tiny.read(config("lm", data={"train": tiny.write(tmp_path / "a.jsonl", [{"text": "a" * 1000}])}))
    levels = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 99}]\n" for n in range(9))
    for text in (f"a0: &a0 x\n{levels}", "a: &a [*a]", "a: " + "[" * 5000):
        with pytest.raises(InputError):
            yaml_text.parse(text, "a.yaml")
