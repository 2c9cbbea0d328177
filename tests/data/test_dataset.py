import pytest
import tiny

from ringwood import InputError
from ringwood.data import store

LONG = "cat" + " dog" * 199


def data(values):
    return tiny.read(values).data


@pytest.mark.parametrize(
    ("task", "long"),
    [
        ("sft", tiny.chat(LONG, "sat")),
        ("reward", {"prompt": LONG, "chosen": "good", "rejected": "bad"}),
        ("ppo", {"prompt": LONG}),
    ],
)
def test_a_prompt_that_leaves_no_room_is_counted_and_none_left_is_an_error(config, tmp_path, task, long):
    """Fault 6."""
    path = tiny.write_lines(tmp_path / "a.jsonl", [*config(task)["data"]["train"], long])
    examples = data(config(task, data={"train": path, "max_length": 64})).train
    assert len(examples) == 7
    assert "1 record dropped" in examples.notes[0]
    assert "a.jsonl, line 8" in examples.notes[0]
    with pytest.raises(InputError, match=r"no record to use.*raise `data\.max_length`"):
        data(config(task, data={"train": [long], "max_length": 64}))


def test_overlong_cuts_drops_or_refuses(config):
    def load(overlong):
        records = [tiny.chat("a", "sat"), tiny.chat("a", LONG)]
        return data(config("sft", data={"train": records, "max_length": 64, "overlong": overlong})).train

    def load_whole():
        return data(config("sft", data={"train": [tiny.chat("a", LONG)]})).train.lengths[0]

    assert load("truncate").lengths[1] == 64
    assert load("truncate").notes == [
        f"1 record cut to 64 tokens, losing {load_whole() - 64} tokens (data.train, record 2)"
    ]
    assert len(load("drop")) == 1
    with pytest.raises(InputError, match=r"record 2: 2\d\d tokens, where 64 fit"):
        load("error")


def test_harmless_oddities_are_reported_and_kept(config):
    parted = {"chosen": tiny.chat("a", "b")["messages"], "rejected": tiny.chat("c", "b")["messages"]}
    records = [{"prompt": "a", "chosen": chosen, "rejected": "b"} for chosen in ("", "b")] + [parted]
    examples = data(config("reward", data={"train": records})).train
    assert len(examples) == 3
    for note, what in zip(examples.notes, ["empty answer", "identical answers", "part before"], strict=True):
        assert what in note


def test_many_bad_records_are_summed_up(config):
    with pytest.raises(InputError, match=r"(?s)record 2: .*record 4: .*and 7 more"):
        data(config("sft", data={"train": [tiny.chat("a", "b"), *[{"text": "a"}] * 10]}))


def test_an_epoch_takes_each_example_once_and_none_that_is_held_out(config):
    loaded = data(config("sft", data={"train": tiny.chats(20), "eval": 0.15}))

    def texts(examples):
        return [example.tokens[0].tobytes() for example in examples]

    first, second = (
        texts(e for step in steps for e in loaded.batch(step, 6)) for steps in ([1, 2, 3], [4, 5, 6])
    )
    assert first != second
    assert sorted(first) == sorted(second) == sorted(texts(loaded.train.first(None)))
    assert len({*first, *texts(loaded.held_out.first(None))}) == 17 + 3


def test_tokens_are_cached_until_the_file_changes(config, tmp_path, monkeypatch):
    values = config("sft", data={"train": tiny.write_lines(tmp_path / "a.jsonl", tiny.chats(3))})
    data(values)
    with monkeypatch.context() as patch:
        patch.delattr(store, "_write")
        assert len(data(values).train) == 3
    tiny.write_lines(tmp_path / "a.jsonl", tiny.chats(4))
    assert len(data(values).train) == 4


def test_workers_give_the_same_examples_and_notes(config, tmp_path, monkeypatch):
    def load(cache):
        records = [*tiny.chats(9), *[tiny.chat("a", LONG)] * 5]
        examples = data(config("sft", data={"train": records, "max_length": 64, "cache": cache})).train
        return [example.tokens[0].tolist() for example in examples.first(None)], examples.notes

    alone = load(tmp_path / "alone")
    monkeypatch.setattr(store, "RECORDS_FOR_A_WORKER", 7)
    monkeypatch.setattr(store, "RECORDS_IN_A_WRITE", 2)
    assert load(tmp_path / "shared") == alone


def test_labels_are_counted_over_a_mix_less_its_held_out_share(config, tmp_path):
    files = [tiny.write_lines(tmp_path / f"{size}.jsonl", tiny.labelled(size)) for size in (12, 24)]
    values = config("classify", data={"train": files, "weights": [1, 1], "eval": 0.25})
    assert tiny.trainer(values).objective.label_counts() == {"cat": 9, "dog": 9, "bird": 9}
