import json

import pytest
import tiny

import ringwood
from ringwood import InputError
from ringwood.config import yaml_text
from ringwood.config.stages import load_stages

ROWS = 'alarm\t4:9:time\tset "noon alarm\t[0.5, 1]\nweather\t\tWill it rain\t[0, 2]\n'
FILES = {f"{part}_filename": "a.tsv" for part in ("train", "eval", "test")}


def new_form(task="DocumentClassificationTask", **blocks):
    source = {"TSVDataSource": FILES | {"field_names": ["label", "slots", "text"]}}
    return {"version": 8, "task": {task: {"data": {"source": source}} | blocks}}


@pytest.fixture(autouse=True)
def _data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.tsv").write_text(ROWS)


@tiny.needs_onnx
def test_a_config_from_stdin_trains_exports_and_gives_one_notice(command, tmp_path):
    values = new_form(model={"representation": {"docnnrepresentation": {}}}, trainer={"epochs": "2"})
    values |= {"export_caffe2_path": "a.predictor", "use_tensorboard": True, "use_fp16": False}
    status, out, err = command("train", stdin=json.dumps(values, indent="\t"))
    assert (status, json.loads(out)["metrics"]["test/count"]) == (0, 2)
    assert (tmp_path / "runs/stdin/onnx/model.onnx").exists()
    (notice,) = (line for line in err.splitlines() if "PyText" in line)
    assert "In place of Caffe2" in notice
    assert notice.endswith("no effect: use_tensorboard.")


def test_the_old_form_with_dense_features_on_two_processes(tmp_path):
    handler = {"train_path": "a.tsv", "columns_to_read": ["doc_label", "dict_feat", "text", "dense_feat"]}
    task = {"data_handler": handler, "features": {"dense_feat": {"dim": 2}}, "optimizer": {"lr": "0.01"}}
    run = ringwood.train({"config": {"task": {"DocClassificationTask": task}, "distributed_world_size": 2}})
    assert len(json.loads((run.model / "ringwood.json").read_text())["dense_scale"]) == 2
    assert (run.metrics["step"], run.metrics["lr"]) == (10, 0.01)


@pytest.mark.parametrize(
    ("task", "intents"), [("WordTaggingTask", []), ("IntentSlotTask", ["alarm", "weather"])]
)
def test_taggers(task, intents):
    labelling = tiny.trainer(new_form(task)).objective.labelling
    assert (labelling.tags, labelling.labels) == (["B-time", "O"], intents)


def test_init_prints_the_equivalent_config(command, tmp_path):
    lstm = {"BiLSTMDocAttention": {"lstm": {"lstm_dim": 7, "bidirectional": True}}}
    (tmp_path / "a.json").write_text(json.dumps(new_form(model={"DocModel": {"representation": lstm}})))
    printed = yaml_text.parse(command("init", "--from", "a.json")[1], "")
    assert printed["model"]["settings"]["units"] == 7
    assert load_stages(printed) == load_stages("a.json")


@pytest.mark.parametrize(
    ("blocks", "name"),
    [
        ({"model": {"representation": {"DeepCNNRepresentation": {}}}}, "DeepCNNRepresentation"),
        ({"model": {"decoder": {"hidden_dims": [64]}}}, "model.decoder.hidden_dims"),
        ({"model": {"representation": {"lstm": {"bidirectional": False}}}}, "bidirectional"),
        ({"trainer": {"optimizer": {"SGD": {}}}}, "SGD"),
        ({"trainer": {"scheduler": {"StepLR": {}}}}, "StepLR"),
    ],
)
def test_what_we_lack_is_refused_by_name(blocks, name):
    with pytest.raises(InputError, match=name):
        load_stages(new_form(**blocks))


LOSS = {"loss": {"CrossEntropyLoss": {}}}


@pytest.mark.parametrize(
    ("task", "layer", "has_crf"),
    [
        ("WordTaggingTask", LOSS, False),
        ("WordTaggingTask", {"CRFOutputLayer": {}}, True),
        ("IntentSlotTask", {"doc_output": LOSS, "word_output": {"WordTaggingOutputLayer": LOSS}}, False),
        ("IntentSlotTask", {"word_output": {"CRFOutputLayer": {}}}, True),
    ],
)
def test_a_taggers_output_layer_may_be_spelt_out(task, layer, has_crf):
    (config,) = load_stages(new_form(task, model={"output_layer": layer})).values()
    assert config.tag.crf == has_crf


@pytest.mark.parametrize(
    ("inputs", "features"), [({}, 0), ({"dense": {"column": "dense", "dim": 2, "error_check": True}}, 2)]
)
def test_a_dense_column_is_read_only_if_the_model_asks_for_it(inputs, features):
    source = FILES | {"field_names": ["label", "slots", "text", "dense"]}
    values = new_form(model={"inputs": inputs}, data={"source": source})
    model = ringwood.load(ringwood.train(values, ["train.epochs=1", "train.report=false"]).model)
    assert len(model.labelling.dense_scale) == features
    assert "prediction" in model.predict([{"text": "set an alarm", "dense": [0, 1]}])[0]


def test_settings_that_are_switched_off_are_honoured():
    handler = {"train_path": "a.tsv", "shuffle": False, "train_batch_size": 4}
    trainer = {"load_best_model_after_train": False, "num_accumulated_batches": 3}
    task = {"DocClassificationTask": {"data_handler": handler, "trainer": trainer}}
    (config,) = load_stages({"task": task}).values()
    assert (config.train.shuffle, config.train.select_by, config.train.batch_size) == (False, "last", 12)
