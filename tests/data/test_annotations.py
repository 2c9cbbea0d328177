"""Labelled texts as each tool exports them."""

import datasets
import pytest
import tiny

import ringwood
from ringwood import InputError
from ringwood.data.labelled import records_of

TEXT = "Ferry to (Gull Haven) on Friday."
WORDS = ["Ferry", "to", "(", "Gull", "Haven", ")", "on", "Friday", "."]
TAGS = ["O", "O", "O", "B-PLACE", "I-PLACE", "O", "O", "B-DAY", "O"]
SPANS = [[10, 20, "PLACE"], [25, 31, "DAY"]]
OBJECTS = [{"start": start, "end": end, "label": label} for start, end, label in SPANS]
TOKENS = [{"start": (at := TEXT.rindex(word)), "end": at + len(word)} for word in WORDS]
REGIONS = [{"start": a, "end": b, "text": TEXT[a:b], "labels": [label]} for a, b, label in SPANS]
HYPER = [{"start": a, "end": b, "hypertextlabels": [label]} for a, b, label in SPANS]
MINIMAL = {"annotator": 1, "annotation_id": 1}
TAGGED = {
    "doccano": {"id": 1, "text": TEXT, "label": SPANS, "Comments": []},
    "old doccano": {"id": 1, "data": TEXT, "label": SPANS},
    "doccano's relations": {
        "text": TEXT,
        "entities": [{"id": 1, "start_offset": a, "end_offset": b, "label": label} for a, b, label in SPANS],
        "relations": [],
    },
    "prodigy": {
        "text": TEXT,
        "tokens": [token | {"text": word} for token, word in zip(TOKENS, WORDS, strict=True)],
        "spans": OBJECTS,
        "answer": "accept",
    },
    "spans": {"text": TEXT, "spans": OBJECTS},
    "spacy's pairs": [TEXT, {"entities": SPANS}],
    "spacy's json": {"text": TEXT, "ents": OBJECTS, "spans": {}, "cats": {}, "tokens": TOKENS},
    "label studio": {"data": {"text": TEXT}, "annotations": [{"result": [{"value": r} for r in REGIONS]}]},
    "label studio's json-min": {"text": TEXT, "ner": REGIONS} | MINIMAL,
    "label studio's hypertext": {
        "data": {"text": TEXT},
        "annotations": [{"result": [{"value": r} for r in HYPER]}],
    },
    "label studio's hypertext in json-min": {"text": TEXT, "ner": HYPER} | MINIMAL,
    "label studio's imported guesses": {"text": TEXT, "entities": [[0, 5, "X"]], "ner": REGIONS} | MINIMAL,
    "label studio's imported tags": {
        "data": {"text": TEXT, "tags": "travel"},
        "annotations": [{"result": [{"value": r} for r in REGIONS]}],
    },
    "prodigy's rejected span": {
        "text": TEXT,
        "spans": [{"start": 0, "end": 5, "label": "PLACE", "answer": "reject"}, *OBJECTS],
        "answer": "accept",
    },
    "transformers' pipeline": {
        "text": TEXT,
        "entities": [
            {"start": 0, "end": 5, "entity": "O"},
            {"start": 10, "end": 12, "entity": "B-PLACE", "word": "Gu"},
            {"start": 12, "end": 14, "entity": "B-PLACE", "word": "##ll"},
            {"start": 15, "end": 20, "entity": "I-PLACE"},
            {"start": 25, "end": 31, "entity": "I-DAY"},
        ],
    },
    "pytext": {"text": TEXT, "slots": "10:20:PLACE,25:31:DAY"},
}
CONLLU = """\
# newdoc id = made
# text = Otters don't knit.
1\tOtters\totter\tNOUN\tNNS\tNumber=Plur\t4\tnsubj\t_\t_
2-3\tdon't\t_\t_\t_\t_\t_\t_\t_\t_
2\tdo\tdo\tAUX\tVBP\t_\t4\taux\t_\t_
3\tn't\tnot\tPART\tRB\t_\t4\tadvmod\t_\t_
3.1\tknit\tknit\tVERB\tVB\t_\t_\t_\t_\t_
4\t5 000\t5 000\tNUM\tCD\t_\t0\troot\t_\tSpaceAfter=No
"""


def read(config, task, source, **changes):
    values = tiny.merged(config(task, model=tiny.small("cnn"), data={"train": source}), changes)
    examples = tiny.read(values).data.train
    return list(records_of(examples)), "\n".join(examples.notes)


@pytest.mark.parametrize("tool", TAGGED)
def test_spans_from_each_tool(config, tmp_path, tool):
    names = ["a.jsonl", "a.csv"] if tool in ("doccano", "prodigy", "spans") else ["a.jsonl"]
    for name in names:
        (record,), notes = read(config, "tag", tiny.write(tmp_path / name, [TAGGED[tool]]))
        assert (record.text.words, record.tags, record.label, notes) == (WORDS, TAGS, None, "")


@pytest.mark.parametrize(
    "empty",
    [
        {"text": "No boats", "label": []},
        {"text": "No boats", "_view_id": "ner_manual", "answer": "accept"},
        {"text": "No boats"} | MINIMAL,
        {"data": {"text": "No boats"}, "annotations": [{"result": []}]},
    ],
)
def test_a_text_with_no_spans(config, empty):
    (record,), _ = read(config, "tag", [empty])
    assert record.tags == ["O", "O"]


@pytest.mark.parametrize("slots", ["14:29:destination,18:24:team", "18:24:team,14:29:destination"])
def test_a_nested_span_is_reported_as_that(config, slots):
    (record,), notes = read(config, "tag", [{"text": "directions to the eagles game", "slots": slots}])
    assert record.tags == ["O", "O", "B-destination", "I-destination", "I-destination"]
    assert "overlaps another" in notes
    assert "whole words" not in notes


@pytest.mark.parametrize(
    ("span", "message"),
    [
        ([10, 99, "PLACE"], "in a text of 32 characters"),
        (REGIONS[0] | {"start": 11}, "where the text has `ull Haven`"),
        ({"from": 1}, "a span is"),
        ({"start": "/p[1]/text()[1]", "end": "/p[1]/text()[1]", "hypertextlabels": ["X"]}, "a span is"),
    ],
)
def test_a_span_that_is_not_in_its_text_is_refused(config, span, message):
    with pytest.raises(InputError, match=message):
        read(config, "tag", [{"text": TEXT, "spans": [span]}])


def test_conllu(config, tmp_path):
    (tmp_path / "a.conllu").write_text(CONLLU)
    (record,), _ = read(config, "tag", tmp_path / "a.conllu")
    assert (record.text.words, record.tags) == (
        ["Otters", "do", "n't", "5 000"],
        ["NOUN", "AUX", "PART", "NUM"],
    )
    (record,), _ = read(config, "tag", tmp_path / "a.conllu", data={"columns": {"tags": "xpos"}})
    assert record.tags == ["NNS", "VBP", "RB", "CD"]


def test_conll_with_numbered_words_needs_its_columns_named(config, tmp_path):
    (tmp_path / "a.iob2").write_text("# sent_id = 1\n1\tto\tO\t-\n2\tOslo\tB-LOC\t-\n3\t.\tO\t-\n")
    with pytest.raises(InputError, match="the first column numbers the words"):
        read(config, "tag", tmp_path / "a.iob2")
    (record,), _ = read(config, "tag", tmp_path / "a.iob2", data={"header": ["id", "tokens", "tags"]})
    assert (record.text.words, record.tags) == (["to", "Oslo", "."], ["O", "B-LOC", "O"])


def test_a_sentence_right_after_the_start_of_a_document(config, tmp_path):
    (tmp_path / "a.conll").write_text("-DOCSTART- -X- O\nto -X- _ O\nOslo -X- _ B-LOC\n")
    (record,), _ = read(config, "tag", tmp_path / "a.conll")
    assert (record.text.words, record.tags) == (["to", "Oslo"], ["O", "B-LOC"])


def chosen(*labels, **more):
    return {"result": [{"type": "choices", "value": {"choices": list(labels)}}]} | more


@pytest.mark.parametrize(
    ("record", "label"),
    [
        ({"text": "a", "label": ["x", "y"], "Comments": []}, ["x", "y"]),
        ({"text": "a", "options": [{"id": "x"}], "accept": ["x"], "answer": "accept"}, ["x"]),
        ({"text": "a", "label": "{'y', 'x'}"}, ["x", "y"]),
        (["a", {"cats": {"x": 1.0, "y": 0.0}}], {"x": 1, "y": 0}),
        ({"data": {"text": "a", "label": "guess"}, "annotations": [chosen("x")]}, ["x"]),
        ({"data": {"text": "a"}, "annotations": [chosen("x", ground_truth=True), chosen("y")]}, ["x"]),
        ({"text": "a", "topic": {"choices": ["x", "y"]}} | MINIMAL, ["x", "y"]),
    ],
)
def test_classes_from_each_tool(config, tmp_path, record, label):
    (found,), notes = read(config, "classify", tiny.write(tmp_path / "a.json", [record]))
    assert (found.text.text, found.label, notes) == ("a", label, "")


@pytest.mark.parametrize(
    ("record", "note"),
    [
        (
            {"text": "a", "label": "x", "answer": "reject", "_task_hash": 1},
            "2 records left out: their `answer` is `reject`",
        ),
        (
            {"text": "a", "answer": "ignore", "_task_hash": 1},
            "2 records left out: their `answer` is `ignore`",
        ),
        (
            {"data": {"text": "a"}, "annotations": [{"result": []}]},
            "2 records left out: annotated with no label",
        ),
        ({"text": "a", "topic": ""} | MINIMAL, "2 records left out: annotated with no label"),
        ({"data": {"text": "a"}, "annotations": [chosen(was_cancelled=True)]}, "2 records left out: skipped"),
        ({"premise": "a", "hypothesis": "b", "label": -1}, "2 records left out: marked as having no label"),
        ({"sentence1": "a", "sentence2": "b", "gold_label": "-"}, "2 records left out: marked as having no"),
    ],
)
def test_what_was_rejected_or_never_labelled_is_left_out_and_counted(config, record, note):
    kept, notes = read(config, "classify", [record, {"text": "b", "label": "y", "answer": "accept"}, record])
    assert [each.label for each in kept] == ["y"]
    assert note in notes


def test_a_class_label_of_minus_one_is_no_label(config):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["no", "yes"])
    )
    data = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [-1, 1]}, features)
    kept, notes = read(config, "classify", data)
    assert ([each.label for each in kept], "1 record left out" in notes) == (["yes"], True)


def test_an_answer_column_may_be_the_label(config):
    records = [{"text": "a", "answer": answer, "_task_hash": 1} for answer in ("accept", "reject")]
    kept, _ = read(config, "classify", records, data={"columns": {"label": "answer"}})
    assert [each.label for each in kept] == ["accept", "reject"]


def test_an_answer_column_alone_is_no_sign_of_prodigy(config):
    records = [{"text": "a", "label": "x", "answer": answer} for answer in ("accept", "reject")]
    kept, notes = read(config, "classify", records)
    assert (len(kept), notes) == (2, "")


def task(**controls):
    result = [{"from_name": name, "value": value} for name, value in controls.items()]
    return {"data": {"text": "a"}, "annotations": [{"result": result}]}


@pytest.mark.parametrize(("urgent", "label"), [({"choices": ["yes"]}, "yes"), ({"rating": 4}, "4")])
def test_one_of_label_studios_controls_is_the_label(config, urgent, label):
    tasks = [task(sentiment={"choices": ["glad"]}, Urgent=urgent), task(sentiment={"choices": ["sad"]})]
    with pytest.raises(InputError, match=r"`sentiment`, `urgent`.*data\.columns\.label"):
        read(config, "classify", tasks)
    kept, _ = read(config, "classify", tasks, data={"columns": {"label": "sentiment"}})
    assert [each.label for each in kept] == [["glad"], ["sad"]]
    kept, notes = read(config, "classify", tasks, data={"columns": {"label": "Urgent"}})
    assert ([each.label for each in kept], "1 record left out" in notes) == ([[label]], True)


def exported(path, control, values):
    """As JSON-MIN or CSV, with a last task that nobody annotated."""
    rows = [{"text": TEXT, control: value} | MINIMAL for value in values]
    rows.append(dict.fromkeys(rows[0]) | {"text": TEXT})
    for row in rows:
        if path.suffix == ".csv":
            row |= {name: "" for name, value in row.items() if value is None}
        elif row[control] is None:
            del row[control]
    return tiny.write(path, rows)


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
@pytest.mark.parametrize("control", ["label", "ner", "spans"])
def test_spans_in_label_studios_flat_exports(config, tmp_path, name, control):
    kept, notes = read(config, "tag", exported(tmp_path / name, control, [REGIONS, None]))
    assert [(each.tags, each.label) for each in kept] == [(TAGS, None), (["O"] * len(WORDS), None)]
    assert "1 record left out: skipped, or not yet annotated" in notes


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
def test_classes_in_label_studios_flat_exports(config, tmp_path, name):
    values = ["x", {"choices": ["x", "y"]}, [{"rating": 4}], [{"taxonomy": [["x", "y"]]}], None]
    path = exported(tmp_path / name, "mood", values)
    kept, notes = read(config, "classify", path, data={"columns": {"label": "mood"}})
    assert [each.label for each in kept] == ["x", ["x", "y"], ["4"], ["x/y"]]
    assert "1 record left out: annotated with no label" in notes
    assert "1 record left out: skipped" in notes


def test_a_label_that_looks_like_a_tag_keeps_its_name(config):
    (record,), _ = read(config, "tag", [{"text": "Raji cells", "label": [[0, 4, "B-cell"]]}])
    assert record.tags == ["B-B-cell", "O"]


def test_with_several_labels_an_empty_annotation_has_none_of_them(config):
    kept, notes = read(
        config, "classify", [task(topic={"choices": ["x"]}), task()], classify={"kind": "multi"}
    )
    assert ([each.label for each in kept], notes) == ([["x"], []], "")


def test_an_empty_list_among_single_labels_is_refused(config):
    records = [{"text": "a", "label": label} for label in (["x"], ["y"], [])]
    with pytest.raises(InputError, match="is empty, and no record has two"):
        ringwood.train(config("classify", model=tiny.small("cnn"), data={"train": records}))


def test_tasks_with_several_controls_can_be_predicted(config):
    tasks = [task(mood={"choices": [mood]}, stars={"rating": 4}) for mood in ("glad", "sad") * 4]
    data = {"train": tasks, "columns": {"label": "mood"}}
    run = ringwood.train(config("classify", model=tiny.small("cnn"), data=data))
    assert {each["prediction"] for each in ringwood.load(run.model).predict(tasks)} <= {"glad", "sad"}
    assert ringwood.evaluate(run.model, tasks)["accuracy"] == 0.5
