"""What labels mean: lists of numbers, a model's own labels, and very many of them."""

import json
import random
import shutil

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import transformers
from sklearn import metrics
from torch.nn import functional as F

import ringwood
from ringwood import InputError, measures
from ringwood.models import labelling as labelled_models
from ringwood.objectives import labelling
from ringwood.portable import Exported, Text

TEXTS = ["a cat sat", "the dog ran", "a bird flew", "the old tree"]
MULTI_HOT = [[0, 0, 1], [1, 0, 1], [0, 1, 0], [0, 0, 0]]
SOFT = [[0.9, 0.1, 0], [0.2, 0.5, 0.3], [0, 0, 1], [0.6, 0.2, 0.2]]
SOFT_MULTI = [[0.9, 0.8, 0], [0.2, 0.6, 0.3], [0, 0, 1], [0.1, 0.2, 0.2]]


def records(labels):
    return [{"text": text, "labels": label} for text, label in zip(TEXTS, labels, strict=False)]


def named(folder, tmp_path, names):
    """A copy of the model, with these labels."""
    shutil.copytree(folder, copy := tmp_path / "named")
    settings = json.loads((copy / "config.json").read_text())
    settings |= {"id2label": dict(enumerate(names)), "label2id": {n: i for i, n in enumerate(names)}}
    (copy / "config.json").write_text(json.dumps(settings))
    return str(copy)


@pytest.mark.parametrize("form", ["lists", "csv", "printed", "frame", "objects", "columns"])
@pytest.mark.parametrize(("labels", "kind"), [(MULTI_HOT, "multi"), (SOFT, "single"), (SOFT_MULTI, "multi")])
def test_multi_hot_and_soft_labels_are_the_targets(config, zoo, tmp_path, labels, kind, form):
    objects = [dict(zip("012", row, strict=True)) for row in labels]
    data = {
        "lists": {"train": records(labels)},
        "csv": {"train": tiny.write(tmp_path / "a.csv", records(labels))},
        "printed": {"train": records([str(row) for row in np.array(labels)])},
        "frame": {"train": pd.DataFrame({"text": TEXTS, "labels": list(np.array(labels, np.float32))})},
        "objects": {"train": records(objects)},
        "columns": {
            "train": [row | {"text": text} for row, text in zip(objects, TEXTS, strict=True)],
            "columns": {"label": list("012")},
        },
    }[form]
    folder = zoo("bert", labels=3)
    trainer = tiny.trainer(config("classify", model={"name": folder}, data=data, classify={"smoothing": 0}))
    assert (trainer.objective.labelling.kind, trainer.objective.labelling.labels) == (kind, ["0", "1", "2"])
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS, return_tensors="pt")
    logits, targets = tiny.plain_scorer(folder)(**inputs).logits, torch.tensor(labels).float()
    loss = F.cross_entropy if kind == "single" else F.binary_cross_entropy_with_logits
    expected = loss(logits, targets, reduction="sum").item() / len(TEXTS)
    assert trainer.step(1)["loss"] == pytest.approx(expected, abs=1e-5)


def test_named_positions_are_learnt_and_evaluated(config):
    values = config("classify", model=tiny.small("cnn"), data={"train": records(MULTI_HOT)})
    run = ringwood.train(
        values | {"classify": {"names": ["z", "y", "x"]}, "train": {"steps": 60, "lr": 0.03}}
    )
    found = ringwood.load(run.model).predict(np.array(TEXTS))
    assert [each["prediction"] for each in found] == [["x"], ["z", "x"], ["y"], []]
    assert ringwood.evaluate(run.model, records([[0, 0, 1], [0, 1, 1]]))["micro_f1"] == pytest.approx(2 / 3)


def test_lists_of_class_numbers_stay_classes(config):
    own = tiny.read(config("classify", data={"train": records([[0, 1], [27], [1, 4]])})).labelling
    assert (own.kind, own.labels) == ("multi", ["0", "1", "4", "27"])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[0, 0, 1], [0, 1]], "record 1: the label repeats a number"),
        ([[0.9, 0.1], [0.2, 0.3, 0.5]], "looks like a share"),
        (["0 0 1", "0 1 0"], "looks like several labels"),
        ([-1, 0, 1, 2], "1 records have the label -1"),
    ],
)
def test_doubtful_numbers_are_refused(config, labels, message):
    with pytest.raises(InputError, match=message):
        tiny.trainer(config("classify", data={"train": records(labels)}))


def test_numpy_scalars_are_read_as_pythons(config):
    rows = [{"text": np.str_("a cat"), "label": np.int64(n), "dense": np.ones(2) * n} for n in range(2)]
    own = tiny.read(config("classify", data={"train": rows})).labelling
    assert (own.labels, own.dense_scale) == (["0", "1"], [[0.5, 0.5]] * 2)


@pytest.mark.parametrize(
    ("labels", "rows", "finding"),
    [
        (["negative", "positive"], [1, 0], "keeps NEGATIVE as negative, POSITIVE as positive"),
        (["POSITIVE", "MIXED"], [None, 0], "starts anew for MIXED"),
        (["ham", "spam"], [None, None], "was for other labels (POSITIVE, NEGATIVE), and starts anew"),
        (["0", "1"], [0, 1], "keeps POSITIVE as 0, NEGATIVE as 1"),
        (["1", "2"], [None, None], "was for other labels (POSITIVE, NEGATIVE), and starts anew"),
    ],
)
def test_a_heads_rows_follow_their_labels(config, zoo, tmp_path, labels, rows, finding):
    folder = named(zoo("bert", labels=2), tmp_path, ["POSITIVE", "NEGATIVE"])
    objective = tiny.trainer(
        config("classify", model={"name": folder}, data={"train": records(labels)})
    ).objective
    old = tiny.plain_scorer(folder).classifier.weight
    expected = torch.stack([old[0] * 0 if row is None else old[row] for row in rows])
    assert torch.equal(objective.model.model.classifier.weight, expected)
    assert finding in objective.findings()[-1]


@pytest.mark.parametrize("task", ["classify", "tag"])
def test_renamed_labels_keep_their_intent_crf_and_dense_rows(config, tmp_path, task):
    """In capitals they sort first, so every head's order changes."""
    values = config(task, train={"lr": 0.01}, **({"tag": {"crf": True}} if task == "tag" else {}))
    old = values["data"]["train"]
    first = ringwood.train(values)
    new = json.loads(json.dumps(old).replace('"label": "good', '"label": "GOOD').replace("B-wild", "B-WILD"))
    new = [each | {"label": "DOG"} if each["label"] == "dog" else each for each in new]
    changes = {"model": {"name": str(first.model)}, "data": {"train": new, "eval": new}}
    trainer = tiny.trainer(tiny.merged(values, changes | {"output": tmp_path / "second"}))
    assert trainer.evaluate().metrics["eval/loss"] == pytest.approx(
        ringwood.evaluate(first.model, old)["loss"]
    )


def test_eval_reads_labels_as_a_foreign_model_spells_them(zoo, tmp_path):
    folder = named(zoo("bert", labels=2), tmp_path, ["POSITIVE", "NEGATIVE"])
    said = [each["prediction"].lower() for each in ringwood.load(folder).predict(TEXTS)]
    assert ringwood.evaluate(folder, records(said))["accuracy"] == 1


@pytest.mark.parametrize(
    "names", [("query", "passage"), ("question", "context"), ("sentence_a", "sentence_b")]
)
def test_a_second_text_is_read(config, zoo, tmp_path, names):
    rows = [dict(zip(names, ("a cat", text), strict=True)) for text in TEXTS]
    plain = [{"text": "a cat", "text_pair": text} for text in TEXTS]
    model = ringwood.load(zoo("bert", labels=1))
    assert [e["prediction"] for e in model.predict(rows)] == [e["prediction"] for e in model.predict(plain)]
    ours, theirs = ([row | {"label": n % 2} for n, row in enumerate(side)] for side in (rows, plain))
    assert tiny.shown(config("classify", data={"train": ours})) == tiny.shown(
        config("classify", data={"train": theirs})
    )


def test_a_second_text_of_another_name_is_mentioned_once(zoo, capsys):
    ringwood.load(zoo("bert", labels=1)).predict([{"query": "a cat", "snippet": "a dog"}] * 2)
    assert capsys.readouterr().err.count("data.columns.text_pair=snippet") == 1


def test_a_vocabulary_has_no_held_out_words_or_identifiers(config):
    own = [f"word{letter}" for letter in "abcdefgh"]
    rows = [{"text": f"{word} 4g order 9100{n}", "label": n % 2} for n, word in enumerate(own)]
    values = config("classify", model=tiny.small("cnn"), data={"train": rows, "eval": 0.25, "test": 0.25})
    objective = tiny.read(values)
    trained = {json.loads(details)[0]["text"].split()[0] for details in objective.data.train.details()}
    words = {word for word in objective.source.tokenizer.get_vocab() if not word.startswith("[")}
    assert (words, len(trained)) == (trained | {"4g", "order"}, 4)


def test_the_default_length_is_the_models(config, zoo):
    values = config("classify", model={"name": zoo("bert", max_position_embeddings=700)})
    assert [tiny.read(values | {"defaults": n}).max_length for n in (1, 2)] == [512, 700]


@pytest.mark.parametrize("task", ["classify", "tag"])
def test_no_more_of_a_huge_text_is_stored_than_can_be_read(config, task):
    row = {"text": "cat " * 500_000} | ({"label": "a"} if task == "classify" else {"spans": [[0, 3, "pet"]]})
    examples = tiny.read(config(task, data={"train": [row], "max_length": 16})).data.train
    assert len(examples[0].details) < len(row["text"]) / 3
    assert "cut to 16 tokens" in examples.notes[0]


def test_the_figures_equal_scikit_learns():
    rng, names = np.random.default_rng(0), list("abcd")
    true = rng.choice(names, 200)
    scores = (rng.random((200, 4)) + 0.5 * (true[:, None] == names)).round(1)  # With ties.
    found, by_class = np.array(list("abce"))[scores.argmax(1)], dict(zip(names, scores.T, strict=True))
    curves = [metrics.precision_recall_curve(true == name, by_class[name]) for name in names]
    ours = measures.single_label(true.tolist(), found.tolist(), by_class)
    assert ours.figures == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(true, found),
            "macro_f1": metrics.f1_score(true, found, average="macro"),
            "mcc": metrics.matthews_corrcoef(true, found),
            "roc_auc": metrics.roc_auc_score(true[:, None] == names, scores),
            "recall_at_precision_90": np.mean(
                [recall[precision >= 0.9].max() for precision, recall, _ in curves]
            ),
        }
    )
    assert ours.tables["confusion"]["counts"] == metrics.confusion_matrix(true, found).tolist()

    wanted, given = rng.random((200, 4)) < 0.4, scores > 0.7
    sets = ([np.array(names)[row].tolist() for row in side] for side in (wanted, given))
    figures = measures.multi_label(*sets, by_class).figures
    assert [figures[key] for key in ("accuracy", "micro_f1", "macro_f1")] == pytest.approx(
        [metrics.accuracy_score(wanted, given)]
        + [metrics.f1_score(wanted, given, average=mean) for mean in ("micro", "macro")]
    )
    figures = measures.regression(*scores.T[:2].tolist()).figures
    theirs = (metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
    assert [figures[key] for key in ("rmse", "mae", "r2")] == pytest.approx(
        [f(*scores.T[:2]) for f in theirs]
    )


@pytest.mark.parametrize("task", ["classify", "tag"])
def test_an_evaluation_is_the_same_in_parts(config, monkeypatch, task):
    trainer = tiny.trainer(config(task))
    whole = trainer.evaluate("train").metrics
    monkeypatch.setattr(labelled_models, "SCORES_AT_ONCE", 10)
    assert trainer.evaluate("train").metrics == pytest.approx(whole, abs=1e-5)


def test_many_labels_get_a_sparse_confusion_table_and_a_report(config, monkeypatch):
    monkeypatch.setattr(labelling, "SCORES_KEPT", 1000)
    rows = [{"text": tiny.sentence(random.Random(n)), "label": f"l{n}"} for n in range(400)]
    values = config(
        "classify", model=tiny.small("cnn"), data={"train": rows, "eval": rows}, train={"report": True}
    )
    run = ringwood.train(values)
    tables = json.loads((run.folder / "evaluation.json").read_text())
    assert (list(tables["confusion"]), len(tables["confusion"]["cells"])) == (["labels", "cells"], 400)
    assert sum("roc_auc" in row for row in tables["labels"].values()) == 100
    assert "20 labels, of 400, with the most errors" in (run.folder / "report.html").read_text()


def test_a_damaged_labelling_is_refused(config):
    path = ringwood.train(config("tag", tag={"crf": True})).model / "ringwood.json"
    about = json.loads(path.read_text())
    for key, value in {"tags": ["O"], "labels": 3, "transitions": [[0]], "kind": "x", "empty": 10**6}.items():
        path.write_text(json.dumps(about | {key: value}))
        with pytest.raises(InputError, match=rf"ringwood\.json.*`{key}`"):
            ringwood.load(path.parent)


def test_a_model_with_no_word_left_trains_and_says_so(config):
    rows = [{"text": f"SKU{n}X", "label": n % 2} for n in range(4)]
    values = config("classify", model=tiny.small("cnn"), data={"train": rows})
    assert "the vocabulary is empty" in tiny.trainer(values).objective.findings()[-1]
    assert ringwood.load(ringwood.train(values).model).predict(["SKU1X"])[0]["prediction"] in ("0", "1")


STARS, MOODS = ["1 star", "2 stars", "3 stars"], ["negative", "neutral", "positive"]


@pytest.mark.parametrize("labels", [[1, 2, 3, 3], [0, 1, 2, 2], ["1.0", "2.0", "3.0", "3.0"]])
def test_numbers_for_every_class_are_matched(config, zoo, tmp_path, labels):
    folder = named(zoo("bert", labels=3), tmp_path, STARS)
    table = ringwood.evaluate(folder, records(labels))["labels"]
    assert {name: row["count"] for name, row in table.items()} == dict(zip(STARS, [1, 1, 2], strict=True))
    trainer = tiny.trainer(config("classify", model={"name": folder}, data={"train": records(labels)}))
    assert torch.equal(
        trainer.objective.model.model.classifier.weight, tiny.plain_scorer(folder).classifier.weight
    )


@pytest.mark.parametrize(
    ("names", "labels"), [(STARS, [1, 2]), (MOODS, [0, 1]), (MOODS, [-1, 0, 1]), (MOODS, ["ham", "spam"])]
)
def test_eval_refuses_labels_that_it_cannot_match(zoo, tmp_path, names, labels):
    with pytest.raises(InputError, match=r"classify\.names"):
        ringwood.evaluate(named(zoo("bert", labels=3), tmp_path, names), records(labels))


@pytest.mark.parametrize(
    ("ours", "theirs"), [([True, False], ["True", "False"]), (["1.0", "0.0"], [1, 0])], ids=str
)
def test_spellings_of_one_value_are_one_label(config, ours, theirs):
    values = config("classify", model=tiny.small("cnn"), data={"train": records(ours + theirs)})
    assert [len(tiny.read(values | {"defaults": n}).labelling.labels) for n in (1, 2)] == [4, 2]
    run = ringwood.train(tiny.merged(values, {"data": {"train": records(ours), "test": records(theirs)}}))
    losses = [ringwood.evaluate(run.model, records(labels))["loss"] for labels in (ours, theirs)]
    assert losses == pytest.approx([run.metrics["test/loss"]] * 2)


def test_cells_of_unquoted_lists_are_lists(config):
    rows = records(["[a]", "[b]", "[a, b]", "[]"])
    run = ringwood.train(config("classify", model=tiny.small("cnn"), data={"train": rows}))
    assert ringwood.evaluate(run.model, rows[:2]) == ringwood.evaluate(run.model, records([["a"], ["b"]]))
    assert tiny.read(config("classify", data={"train": rows[:2]})).labelling.labels == ["[a]", "[b]"]


def test_a_cross_encoder_takes_tuples_and_no_list_of_passages(zoo, tmp_path):
    model, pair = ringwood.load(folder := zoo("bert", labels=1)), {"text": "a cat", "text_pair": "a dog"}
    assert model.predict([("a cat", "a dog")]) == (expected := model.predict([pair]))
    with pytest.raises(InputError, match="record 1: `passages` is a list"):
        model.predict([{"query": "a cat", "passages": ["dog", "bird"]}])
    exported = Exported(ringwood.export(folder, "pt2", tmp_path / "pt2")["folder"])
    found = [each["prediction"] for each in exported.predict([pair, ("a cat", "a dog")])]
    assert found == pytest.approx([expected[0]["prediction"]] * 2, abs=1e-5)
    with pytest.raises(ValueError, match="text_pair"):
        exported.predict([{"query": "a cat"}])


@pytest.mark.parametrize(
    ("names", "read"), [(("query", "text"), "a dog"), (("question", "context"), "a cat")]
)
def test_a_run_begun_with_one_text_goes_on_reading_one(config, names, read):
    rows = [dict(zip(names, ("a cat", "a dog"), strict=True)) | {"label": n} for n in range(2)]
    objective = tiny.read(config("classify", data={"train": rows}, defaults=1))
    assert (objective.first_text, objective.labelling.takes_pairs) == (Text(read), False)
