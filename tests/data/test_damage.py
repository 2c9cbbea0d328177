"""Whatever is done to a file, it gives a result or an input error."""

import contextlib
import json

import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

from ringwood import InputError
from ringwood.config.stages import load_stages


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
        objective = tiny.read(values)
        assert all(objective.show(example) for example in objective.data.train.first(None))


@settings(max_examples=150)
@given(
    st.sampled_from(tiny.TASKS), st.sampled_from(["a.csv", "a.json", "a.jsonl", "a.xlsx", "a.parquet"]), edits
)
def test_a_damaged_file_gives_a_result_or_an_input_error(zoo, tmp_path_factory, task, name, edits):
    folder = tmp_path_factory.mktemp("damaged")
    values = tiny.settings(task, zoo, folder / "run")
    path = tiny.write(folder / name, values["data"]["train"][:3])
    path.write_bytes(damaged(path.read_bytes(), edits))
    use(values | {"data": {"train": path}})


@settings(max_examples=200)
@given(st.sampled_from(tiny.TASKS), st.data())
def test_so_does_a_record_with_any_value_in_any_field(zoo, tmp_path_factory, task, data):
    folder = tmp_path_factory.mktemp("junk")
    values = tiny.settings(task, zoo, folder / "run")
    first, *others = values["data"]["train"][:3]
    name = data.draw(
        st.sampled_from([*first, "tools", "system", "history", "prompt", "text_pair", "label_weight"])
    )
    use(
        values
        | {"data": {"train": tiny.write(folder / "a.jsonl", [first | {name: data.draw(junk)}, *others])}}
    )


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
