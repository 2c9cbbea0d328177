import json
from itertools import pairwise

import pytest
import tiny
import torch
import transformers
from torch.nn import functional as F

import ringwood
from ringwood import InputError

PLAIN = [{"text": each["text"], "label": each["label"]} for each in tiny.labelled(7)]


def quick(config, records, architecture="cnn", **changes):
    values = config("classify", model=tiny.small(architecture), data={"train": records, "eval": records})
    return tiny.merged(
        values | {"train": {"steps": 60, "lr": 0.03, "eval_every": 30, "report": False}}, changes
    )


@pytest.mark.parametrize("family", [*tiny.ENCODERS, "gpt2", "bloom"])
def test_loss_and_gradients_equal_transformers(config, zoo, family):
    records = [each | {"text_pair": "a dog ran"} for each in PLAIN]
    folder = zoo(family, labels=3, **({"classifier_pooling": "cls"} if family == "modernbert" else {}))
    values = config(
        "classify", model={"name": folder}, data={"train": records}, train={"batch_size": 7, "clip": None}
    )
    trainer = tiny.trainer(values | {"classify": {"class_weights": {"dog": 3}}})
    assert trainer.objective.model.flat == (family not in ("mpnet", "bloom"))
    reference, words = tiny.plain_scorer(folder), transformers.AutoTokenizer.from_pretrained(folder)
    pair = "a dog ran" if family in tiny.ENCODERS else "\n\na dog ran"
    types = family == "bert"
    inputs = [words(each["text"], pair, return_tensors="pt", return_token_type_ids=types) for each in records]
    logits = torch.cat([reference(**each).logits for each in inputs])
    labels = torch.tensor([["bird", "cat", "dog"].index(each["label"]) for each in records])
    loss = (
        F.cross_entropy(logits, labels, label_smoothing=0.1, reduction="none") * (1 + 2 * (labels == 2))
    ).mean()
    loss.backward()

    metrics, gradients = tiny.gradients(trainer)
    assert metrics["loss"] == pytest.approx(loss.item(), abs=1e-5)
    expected = {f"model.{n}": w.grad for n, w in reference.named_parameters() if w.grad is not None}
    torch.testing.assert_close({name: gradients[name] for name in expected}, expected, atol=1e-4, rtol=0)


def test_the_saved_model_gives_the_same_scores_in_transformers(config):
    """Fault 17."""
    run = ringwood.train(config("classify", data={"train": PLAIN}))
    (theirs,) = transformers.pipeline("text-classification", str(run.model), top_k=None)(["a cat sat"])
    (ours,) = ringwood.load(run.model).predict(["a cat sat"])
    assert ours["scores"] == pytest.approx({each["label"]: each["score"] for each in theirs}, abs=1e-5)


@pytest.mark.parametrize("architecture", ["cnn", "bilstm"])
def test_labels_stay_text_and_an_unseen_one_is_a_reported_error(config, tmp_path, architecture):
    names = {"cat": "NA", "dog": "007", "bird": "None"}
    lines = [f"{each['text']},{names[each['label']]}\n" for each in tiny.labelled(30)]
    (tmp_path / "train.csv").write_text("Text,Label\n" + "".join(lines))
    (tmp_path / "test.csv").write_text("Text,Label\n" + "".join(lines[:3]) + "a cat,7\n")
    run = ringwood.train(
        quick(config, tmp_path / "train.csv", architecture, data={"test": tmp_path / "test.csv"})
    )

    assert [run.metrics[f"test/{name}"] for name in ("accuracy", "unseen_labels", "count")] == [0.75, 1, 4]
    (error,) = tiny.read_lines(run.folder / "errors.jsonl")
    assert (error["label"], error["prediction"], error["place"][-6:]) == ("7", "NA", "line 5")
    confusion = json.loads((run.folder / "evaluation.json").read_text())["confusion"]
    assert (confusion["labels"], confusion["counts"][1]) == (["007", "7", "NA", "None"], [0, 0, 1, 0])
    assert ringwood.evaluate(run.model, tmp_path / "test.csv")["loss"] == pytest.approx(
        run.metrics["test/loss"]
    )


@pytest.mark.parametrize("form", ["list", "joined", "columns"])
def test_several_labels(config, form):
    pets = [["cat"], ["dog"], ["cat", "dog"], []]
    records = [
        {"text": " ".join(["the", *own])}
        | {
            "list": {"labels": own},
            "joined": {"labels": ",".join(own)},
            "columns": {p: int(p in own) for p in pets[2]},
        }[form]
        for own in pets
    ]
    changes = {
        "list": {},
        "joined": {"classify": {"separator": ","}},
        "columns": {"data": {"columns": {"label": pets[2]}}},
    }
    run = ringwood.train(quick(config, records, **changes[form]))
    assert [each["prediction"] for each in ringwood.load(run.model).predict(records)] == pets
    assert ringwood.evaluate(run.model, records)["micro_f1"] == 1


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "b", "a,b"], "record 3: `a,b` looks like several labels"),
        (["a|c", "b|c"], r"joined by `\|`"),
        (["a", "b", "a b"], "joined by ` `"),
        ([n / 7 for n in range(20)], "Set `classify.kind` to `regression`"),
        (["a", "b", ""], "record 3: the label is empty"),
        (["a", "b", None], "record 3: `label` must be a label, but is null"),
        (["a", "a"], "needs two or more"),
    ],
)
def test_doubtful_labels_are_refused(config, labels, message):
    with pytest.raises(InputError, match=message):
        tiny.trainer(quick(config, [{"text": "a cat", "label": label} for label in labels]))


def test_regression_from_dense_features_on_any_scale(config):
    records = [{"text": "a cat", "size": n * 100, "label": 5e5 + 1e4 * n} for n in range(12)]
    changes = {
        "classify": {"kind": "regression"},
        "data": {"columns": {"dense": ["size"]}},
        "train": {"steps": 150},
    }
    run = ringwood.train(quick(config, records, **changes))
    assert run.metrics["eval/r2"] > 0.99
    (found,) = ringwood.load(run.model).predict([{"text": "a cat", "size": 600}])
    assert found["prediction"] == pytest.approx(5.6e5, rel=0.01)


def test_the_held_out_share_is_stratified(config):
    records = [{"text": f"w{n}", "label": label} for n, label in enumerate("a" * 80 + "b" * 20 + "c")]
    objective = tiny.trainer(quick(config, records, data={"eval": 0.25})).objective
    assert sorted(objective.strata(objective.data.held_out)) == ["a"] * 20 + ["b"] * 5


def test_word_vectors_start_the_embeddings(config, tmp_path):
    (tmp_path / "a.vec").write_text("3 2\nCat 1 2\nzebra 3 4\ncat 5 6\n")
    model = {"name": None, "architecture": "cnn", "vectors": tmp_path / "a.vec"}
    objective = tiny.trainer(config("classify", model=model)).objective
    tokens = objective.source.tokenizer.convert_tokens_to_ids(["cat", "zebra"])
    assert objective.model.model.embeddings.weight[tokens].tolist() == [[1, 2], [3, 4]]


def test_the_best_model_is_kept_tested_and_patience_stops_the_run(config):
    """The held-out labels are wrong, so the first evaluation is the best."""
    wrong = [each | {"label": other["label"]} for each, other in pairwise(PLAIN)]
    train = {"select_by": "loss", "patience": 3, "eval_every": 2, "keep": 1, "save_every": 1}
    values = quick(config, PLAIN, data={"eval": wrong, "test": wrong}, train=train)
    metrics = ringwood.train(values).metrics
    assert (metrics["step"], metrics["best_step"]) == (8, 2)
    assert (
        metrics["test/loss"]
        == metrics["eval/loss"]
        == pytest.approx(ringwood.evaluate(values["output"], wrong)["loss"])
    )

    metrics = ringwood.train(values, ["train.patience=4"]).metrics
    assert (metrics["step"], metrics["best_step"]) == (10, 2)
    with pytest.raises(InputError, match=r"no evaluation gives `acuracy`.*accuracy"):
        ringwood.check(values, ["train.select_by=acuracy"])
