from pathlib import Path

import pytest

import ringwood
from ringwood import InputError
from ringwood.config import yaml_text
from ringwood.config.stages import load_stages

ROOT = Path(__file__).parents[2]
SFT = "task: sft\noutput: out\nmodel: {name: org/model}\ndata: {train: my data/chats.jsonl}\n"
STAGES = """
output: out
train: {steps: 5, lr: 1e-4}
ptx: {data: corpus.txt}
stages:
  first: {task: sft, model: {name: org/model}, data: {train: a.jsonl}, train: {epochs: 2}}
  judge: {task: reward, model: {name: "stage:first"}, data: {train: b.jsonl}}
  last: {task: ppo, model: {name: "stage:first"}, data: {train: c.jsonl}, rewards: [{model: "stage:judge"}]}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "config.yaml").write_bytes(text.encode())
        return load_stages(tmp_path / "config.yaml", overrides)

    return load


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("train.bach_size", "train.batch_size"),
        ("trian.lr", "train"),
        ("train.learning_rate", "train.lr"),
        ("train.max_length", "data.max_length"),
        ("rewards.0.wieght", "rewards.weight"),
    ],
)
def test_a_misspelt_key_is_refused_with_the_nearest(load, key, meant):
    """Fault 28."""
    with pytest.raises(InputError, match=f"config.yaml: unknown key .* Did you mean `{meant}`"):
        load(SFT, f"{key}=1")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("train: {steps: 0}", r"`train\.steps` is 0"),
        ("train: {steps: 1, epochs: 1}", "not both"),
        ("rollout: {temperature: 2}", "does not apply to the task `sft`"),
        ("task: ppo", "line 5: .*`task` is given twice"),
        ("train: [", "not valid YAML"),
    ],
)
def test_mistakes_name_their_place(load, more, message):
    with pytest.raises(InputError, match=message):
        load(SFT + more)


def test_yaml_is_read_as_people_mean_it(load):
    config = load("\ufeff" + (SFT + "train: {lr: 1e-4}\n").replace("\n", "\r\n"), "data.system=no: #1")["sft"]
    assert (config.train.lr, config.data.system) == (1e-4, "no: #1")
    values = {"a": "no", "b": "007", "c": "1e-5", "d": 1e-5}
    assert yaml_text.parse("{a: no, b: 007, c: '1e-5', d: 1e-5}", "") == values
    assert yaml_text.parse(yaml_text.dump(values), "") == values


def test_paths_follow_the_file_and_overrides_the_working_directory(load, tmp_path):
    config = load(SFT, "data.eval=held out.jsonl")["sft"]
    assert config.data.train == [str(tmp_path / "my data/chats.jsonl")]
    assert config.data.eval == [str(Path.cwd() / "held out.jsonl")]
    assert config.model.name == "org/model"


def test_overrides_alone_a_mapping_and_the_typed_object_agree():
    values = {"task": "sft", "output": "out", "model": {"name": "m"}, "data": {"train": "a.jsonl"}}
    overrides = ["task=sft", "output=out", "model.name=m", "data.train=a.jsonl"]
    assert load_stages(None, overrides) == load_stages(values) == load_stages(ringwood.Config(**values))


def test_stages_share_the_keys_that_apply_to_them(load, tmp_path):
    first, judge, last = load(STAGES, "train.lr=3e-4", "stages.last.train.lr=5e-4").values()
    assert [(c.train.steps, c.train.epochs, c.train.lr) for c in (first, judge, last)] == [
        (None, 2, 3e-4),
        (5, None, 3e-4),
        (5, None, 5e-4),
    ]
    assert [bool(config.ptx) for config in (first, judge, last)] == [True, False, True]
    assert last.rewards[0].model == str(tmp_path / "out/judge/model")
    with pytest.raises(InputError, match=r"stage last: .*Did you mean `judge`"):
        load(STAGES.replace("stage:judge", "stage:jugde"))


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/**/*.yaml")), ids=lambda path: path.name)
def test_every_example_parses(path):
    assert load_stages(path)


def test_a_share_in_quotes_is_a_share(load):
    assert load(SFT.replace("data: {", "data: {eval: '0.1', "))["sft"].data.eval == 0.1


def test_the_texts_of_a_record_that_is_a_list_are_no_paths():
    records = [["Rome is old", {"entities": [[0, 4, "PLACE"]]}]]
    values = {"task": "tag", "output": "a", "model": {"name": "b"}, "data": {"train": records}}
    assert load_stages(values)["tag"].data.train == records
