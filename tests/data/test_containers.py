"""The same records, in each kind of file."""

from dataclasses import replace

import datasets
import numpy as np
import pytest
import tiny

from ringwood import InputError
from ringwood.data.labelled import records_of


@pytest.mark.parametrize("task", tiny.TASKS)
def test_every_container_serves_every_task(config, tmp_path, task):
    records, expected = config(task)["data"]["train"], tiny.shown(config(task))
    names = ["a.csv", "a.xlsx", "a.parquet", "a.json", "a.jsonl", "saved"]
    in_memory = datasets.Dataset.from_list(records)
    for data in [in_memory, *(tiny.write(tmp_path / name, records) for name in names)]:
        assert tiny.shown(config(task, data={"train": data})) == expected, data


def test_a_datasets_classes_keep_their_names(config, tmp_path):
    data = datasets.Dataset.from_list(
        [{"tokens": ["a", "cat"], "ner_tags": [0, 1], "label": n} for n in (0, 1)]
    )
    data = data.cast_column("ner_tags", datasets.List(datasets.ClassLabel(names=["O", "B-pet"])))
    data = data.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    data.to_parquet(tmp_path / "a.parquet")
    datasets.DatasetDict(train=data).save_to_disk(tmp_path / "all")
    for source in (data, tmp_path / "a.parquet", tmp_path / "all/train"):
        labelling = tiny.read(config("tag", data={"train": source})).labelling
        assert (labelling.tags, labelling.labels) == (["B-pet", "O"], ["no", "yes"])
    with pytest.raises(InputError, match=r"several splits.*all/train"):
        tiny.read(config("tag", data={"train": tmp_path / "all"}))


def test_rows_of_a_columnar_file_gain_nothing_from_one_another(config, tmp_path):
    """Fault 16."""
    records = [tiny.chat("a", "cat") | {"tools": [{"name": "f", key: 1}]} for key in "xy"]
    path = tiny.write(tmp_path / "a.parquet", records)
    assert tiny.shown(config("sft", data={"train": path})) == tiny.shown(
        config("sft", data={"train": records})
    )


def test_coatis_lines(config, tmp_path):
    (tmp_path / "a.txt").write_text("问：a cat 回答：sat 回答：on\n")  # noqa: RUF001
    data, model = {"train": tmp_path / "a.txt", "separator": "回答："}, {"chat_template": "verbatim"}  # noqa: RUF001
    assert tiny.shown(config("sft", data=data, model=model)) == [["问：a cat 回答：⟦sat 回答：on<|im_end|>⟧"]]  # noqa: RUF001
    assert tiny.shown(config("ppo", data=data, model=model)) == [["问：a cat 回答："]]  # noqa: RUF001


def test_fasttext_lines(config, tmp_path):
    (tmp_path / "a.txt").write_text("__label__007 a cat\nthe dog __label__b\n")
    records = list(records_of(tiny.read(config("classify", data={"train": tmp_path / "a.txt"})).data.train))
    assert [(each.text.text, each.label) for each in records] == [("a cat", "007"), ("the dog", "b")]


def test_lists_as_numpy_prints_them(config, tmp_path):
    """As pandas writes array cells to CSV."""

    def saved(records):
        printed = [{k: str(np.array(v)) if type(v) is list else v for k, v in r.items()} for r in records]
        return tiny.write(tmp_path / "a.csv", printed)

    words = ["it's", "a", ",", '"cat"', "[1]"] * 9
    for task, records in [
        ("tag", [{"tokens": words, "tags": ["O", "O", "O", "B-pet", "O"] * 9}]),
        ("classify", [{"text": "a", "label": ["x", "y z"] * 20}, {"text": "b", "label": ["x"]}]),
        (
            "classify",
            [
                {"text": "a", "label": [1, 22], "dense": [-0.5, 1e9]},
                {"text": "b", "label": [1], "dense": [1.0, 2.5]},
            ],
        ),
    ]:
        found, expected = (
            [
                replace(each, place="")
                for each in records_of(tiny.read(config(task, data={"train": data})).data.train)
            ]
            for data in (saved(records), records)
        )
        assert found == expected
    with pytest.raises(InputError, match="in place of some items"):
        tiny.read(
            config("classify", data={"train": saved([{"text": "a", "label": "x", "dense": [1] * 2000}])})
        )


def test_words_in_brackets_stay_words(config):
    values = config("tag", data={"train": [{"tokens": "[ . ]", "tags": "O B-mark O"}]})
    (record,) = records_of(tiny.read(values).data.train)
    assert record.text.words == ["[", ".", "]"]
