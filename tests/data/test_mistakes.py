"""Files as people really have them: in other containers, damaged, or far too large."""

import contextlib
import csv
import gzip
import json
import shutil
from types import SimpleNamespace

import datasets
import openpyxl
import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

import ringwood
from ringwood import InputError
from ringwood.config import yaml_text
from ringwood.config.stages import load_stages
from ringwood.data import limits
from ringwood.data.labelled import records_of
from ringwood.models.runner import Runner
from ringwood.parallel.mesh import Mesh
from ringwood.training.trainer import read_data

TASKS = ["mlm", "lm", "sft", "reward", "dpo", "kto", "ppo", "grpo", "classify", "tag"]


def read(values):
    (config,) = load_stages(values).values()
    return read_data(Runner(config, Mesh()))[0]


def shown(values):
    objective = read(values)
    return [objective.show(example) for example in objective.data.train.first(None)]


def table(records):
    cells = [[v if isinstance(v, str) else json.dumps(v) for v in record.values()] for record in records]
    return [list(records[0]), *cells]


def write(path, records):
    if path.suffix == ".csv":
        with open(path, "w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=";").writerows(table(records))
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in table(records):
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".parquet":
        datasets.Dataset.from_list(records).to_parquet(path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(records, indent=1))
    elif path.suffix == ".jsonl":
        tiny.write_lines(path, records)
    else:
        datasets.Dataset.from_list(records).save_to_disk(path)
    return path


@pytest.mark.parametrize("task", TASKS)
def test_every_container_serves_every_task(config, tmp_path, task):
    records, expected = config(task)["data"]["train"], shown(config(task))
    names = ["a.csv", "a.xlsx", "a.parquet", "a.json", "a.jsonl", "saved"]
    in_memory = datasets.Dataset.from_list(records)
    for data in [in_memory, *(write(tmp_path / name, records) for name in names)]:
        assert shown(config(task, data={"train": data})) == expected, data


def test_a_datasets_classes_keep_their_names(config, tmp_path):
    data = datasets.Dataset.from_list(
        [{"tokens": ["a", "cat"], "ner_tags": [0, 1], "label": n} for n in (0, 1)]
    )
    data = data.cast_column("ner_tags", datasets.List(datasets.ClassLabel(names=["O", "B-pet"])))
    data = data.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    data.to_parquet(tmp_path / "a.parquet")
    datasets.DatasetDict(train=data).save_to_disk(tmp_path / "all")
    for source in (data, tmp_path / "a.parquet", tmp_path / "all/train"):
        labelling = read(config("tag", data={"train": source})).labelling
        assert (labelling.tags, labelling.labels) == (["B-pet", "O"], ["no", "yes"])
    with pytest.raises(InputError, match=r"several splits.*all/train"):
        read(config("tag", data={"train": tmp_path / "all"}))


def test_rows_of_a_columnar_file_gain_nothing_from_one_another(config, tmp_path):
    """Fault 16."""
    records = [tiny.chat("a", "cat") | {"tools": [{"name": "f", key: 1}]} for key in "xy"]
    path = write(tmp_path / "a.parquet", records)
    assert shown(config("sft", data={"train": path})) == shown(config("sft", data={"train": records}))


def test_coatis_lines(config, tmp_path):
    (tmp_path / "a.txt").write_text("问：a cat 回答：sat 回答：on\n")  # noqa: RUF001
    data, model = {"train": tmp_path / "a.txt", "separator": "回答："}, {"chat_template": "verbatim"}  # noqa: RUF001
    assert shown(config("sft", data=data, model=model)) == [["问：a cat 回答：⟦sat 回答：on<|im_end|>⟧"]]  # noqa: RUF001
    assert shown(config("ppo", data=data, model=model)) == [["问：a cat 回答："]]  # noqa: RUF001


def test_fasttext_lines(config, tmp_path):
    (tmp_path / "a.txt").write_text("__label__007 a cat\nthe dog __label__b\n")
    records = list(records_of(read(config("classify", data={"train": tmp_path / "a.txt"})).data.train))
    assert [(each.text.text, each.label) for each in records] == [("a cat", "007"), ("the dog", "b")]


@pytest.mark.parametrize("task", TASKS)
def test_bad_records_are_summed_up_and_skipped_only_on_request(config, tmp_path, task):
    path = write(tmp_path / "a.jsonl", config(task)["data"]["train"])
    path.write_text(path.read_text() + '{"a": \n{"other": 1}\nnull\n{}\n' + "[" * 99 + "]" * 99)
    with pytest.raises(
        InputError, match=r"(?s)line 8: not valid JSON.*line 9: .*`other`.*and 2 more.*bad_records=skip"
    ):
        read(config(task, data={"train": path}))
    assert (
        read(config(task, data={"train": path, "bad_records": "skip"}))
        .data.train.notes[0]
        .startswith("5 records skipped")
    )
    assert shown(config(task, data={"train": path, "bad_records": "skip"})) == shown(config(task))


def test_input_past_a_limit_is_refused(config, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FROM", 10**5)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"\n" * 10**7))
    with pytest.raises(InputError, match="unpacks to over 500 times"):
        read(config("lm", data={"train": tmp_path / "a.txt.gz"}))
    monkeypatch.setattr(limits, "LINE", 1000)
    with pytest.raises(InputError, match="line 1: it has over 1,000 characters"):
        read(config("lm", data={"train": write(tmp_path / "a.jsonl", [{"text": "a" * 1000}])}))
    levels = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 99}]\n" for n in range(9))
    for text in (f"a0: &a0 x\n{levels}", "a: &a [*a]", "a: " + "[" * 5000):
        with pytest.raises(InputError):
            yaml_text.parse(text, "a.yaml")


def damaged(data, edits):
    data = bytearray(data)
    for place, size, insert in edits:
        data[place % len(data) : place % len(data) + size] = insert
        data = data or bytearray(b" ")
    return bytes(data)


PIECES = [
    b"",
    b'"',
    b"\n",
    b",",
    b";",
    b"\xff",
    b"\0",
    b"null",
    b"[]",
    b"{}",
    b"1e999",
    b"\\ud800",
    b": ",
    b"- ",
    b"&a",
    b"!!int ",
]
edits = st.lists(
    st.tuples(st.integers(0, 10**4), st.integers(0, 9), st.sampled_from(PIECES)), min_size=1, max_size=3
)
junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 9)
    | st.floats()
    | st.sampled_from(["", " ", "a", "user", "[1", "\ud800", "1:2:a"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["role", "content", "tool_calls", "a"]), inner)
    ),
    max_leaves=4,
)


def use(values):
    with contextlib.suppress(InputError):
        objective = read(values)
        assert all(objective.show(example) for example in objective.data.train.first(None))


@settings(max_examples=150)
@given(st.sampled_from(TASKS), st.sampled_from(["a.csv", "a.json", "a.jsonl", "a.xlsx", "a.parquet"]), edits)
def test_a_damaged_file_gives_a_result_or_an_input_error(zoo, tmp_path_factory, task, name, edits):
    folder = tmp_path_factory.mktemp("damaged")
    values = tiny.settings(task, zoo, folder / "run")
    path = write(folder / name, values["data"]["train"][:3])
    path.write_bytes(damaged(path.read_bytes(), edits))
    use(values | {"data": {"train": path}})


@settings(max_examples=200)
@given(st.sampled_from(TASKS), st.data())
def test_so_does_a_record_with_any_value_in_any_field(zoo, tmp_path_factory, task, data):
    folder = tmp_path_factory.mktemp("junk")
    values = tiny.settings(task, zoo, folder / "run")
    first, *others = values["data"]["train"][:3]
    name = data.draw(
        st.sampled_from([*first, "tools", "system", "history", "prompt", "text_pair", "label_weight"])
    )
    use(values | {"data": {"train": write(folder / "a.jsonl", [first | {name: data.draw(junk)}, *others])}})


@settings(max_examples=300)
@given(st.sampled_from(["demo/pipeline.yaml", "bert_synthetic.yaml", "gsm8k.yaml"]), edits, junk, st.data())
def test_and_a_damaged_config(tmp_path_factory, pytestconfig, name, edits, value, data):
    example, path = pytestconfig.rootpath / "examples" / name, tmp_path_factory.mktemp("config") / "a.yaml"
    path.write_bytes(damaged(example.read_bytes(), edits))
    key = data.draw(
        st.sampled_from(
            [
                "task",
                "stages",
                "model",
                "model.lora",
                "model.architecture",
                "data.train",
                "data.columns",
                "rewards",
                "rewards.0.function",
                "ptx.data",
                "train",
            ]
        )
    )
    for config, overrides in [(path, []), (example, [f"{key}={json.dumps(value)}"])]:
        with contextlib.suppress(InputError):
            assert load_stages(config, overrides)


def test_the_check_describes_the_data(config):
    records = [each | {"id": "x"} for each in tiny.labelled(9)]
    (report,) = ringwood.check(config("classify", data={"train": records, "eval": records[:2]}))
    expected = [
        "9 examples from {text, label, dense}, without id",
        "99%",
        "2 of them are also in",
        "cat 3",
        "to finish",
    ]
    assert [text for text in expected if text not in str(report)] == []


def test_a_wrong_name_an_unwritable_folder_and_a_small_disk(config, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="is not a folder, and the hub did not give it"):
        ringwood.check(config("sft", model={"name": "nobody/nothing"}))
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write to"):
        ringwood.check(config("sft", output=tmp_path / "file/run"))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="checkpoints need"):
        ringwood.train(config("sft"))
