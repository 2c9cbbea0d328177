from itertools import product

import numpy as np
import pytest
import tiny
import torch
import transformers

import ringwood
from ringwood import InputError, measures
from ringwood.data.labelled import records_of
from ringwood.models import crf
from ringwood.portable import Exported, Labelling


@pytest.mark.parametrize("family", ["bert", "roberta", "mpnet", "llama"])
def test_the_loss_and_the_saved_model_equal_transformers(config, zoo, family):
    records = tiny.tagged(7)
    values = config(
        "tag", model={"name": zoo(family)}, train={"batch_size": 7, "lr": 0}, tag={"intent": False}
    )
    run = ringwood.train(values)
    reference = transformers.AutoModelForTokenClassification.from_pretrained(run.model)
    words, total, tags = transformers.AutoTokenizer.from_pretrained(run.model), [], []
    for record in records:
        inputs = words(text := " ".join(record["tokens"]), return_tensors="pt")
        starts = [inputs.char_to_token(i) for i in range(len(text)) if i == 0 or text[i - 1] == " "]
        logits = reference(**inputs).logits[0, starts]
        total += [
            logits.log_softmax(1)[i, reference.config.label2id[t]] for i, t in enumerate(record["tags"])
        ]
        tags.append([reference.config.id2label[index] for index in logits.argmax(1).tolist()])
    assert run.metrics["loss"] == pytest.approx(-torch.stack(total).mean().item(), abs=1e-5)
    assert [each["prediction"] for each in ringwood.load(run.model).predict(records)] == tags


def test_the_crf_equals_a_sum_over_all_paths():
    torch.manual_seed(0)
    lengths, transitions = [3, 1, 0, 4], torch.randn(5, 3)
    emissions, tags = torch.randn(8, 3), torch.randint(3, (8,))
    found = crf.log_likelihoods(emissions, tags, lengths, transitions).split(lengths)
    labelling = Labelling("tag", 9, transitions=transitions.tolist())
    for own, scores, path in zip(found, emissions.split(lengths), tags.split(lengths), strict=True):
        if len(path):
            every = {
                each: scores[range(len(each)), each].sum()
                + transitions[(3, *each), (*each, 0)][:-1].sum()
                + transitions[4, each[-1]]
                for each in product(range(3), repeat=len(path))
            }
            expected = every[tuple(path.tolist())] - torch.stack(list(every.values())).logsumexp(0)
            assert own.sum().item() == pytest.approx(expected.item(), abs=1e-5)
            assert tuple(labelling._best_path(scores.numpy())) == max(every, key=every.get)


def test_a_joint_model_learns_and_its_heads_are_saved(config):
    values = config(
        "tag", model=tiny.small("bilstm"), data={"train": tiny.tagged(60), "test": tiny.tagged(9, 1)}
    )
    run = ringwood.train(values | {"train": {"steps": 80, "lr": 0.03}, "tag": {"crf": True}})
    assert (
        run.metrics["test/frame_accuracy"]
        == ringwood.evaluate(run.model, tiny.tagged(9, 1))["frame_accuracy"]
        == 1
    )
    (found,) = ringwood.load(run.model).predict(["bad cat ran"])
    assert (found["intent"], found["prediction"]) == ("bad", ["O", "B-pet", "O"])


def test_every_form_of_file_gives_the_same_records(config, tmp_path):
    (tmp_path / "a.conll").write_text("-DOCSTART- -X- O\n\nan DT O\nold JJ B-pet\ncat NN I-pet\n\n# SYM O\n")
    (tmp_path / "a.tsv").write_text("text\tslots\nan old cat\t3:10:pet\n#\t\n")
    (tmp_path / "a.csv").write_text("tokens,ner_tags\n\"['an', 'old', 'cat']\",O B-pet I-pet\n#,O\n")
    (tmp_path / "a").mkdir()
    (tmp_path / "a/seq.in").write_text("an old  cat \n#\n")
    (tmp_path / "a/seq.out").write_text("O B-pet I-pet \nO\n\n")
    for name in ("a.conll", "a.tsv", "a.csv", "a"):
        records = list(records_of(tiny.read(config("tag", data={"train": tmp_path / name})).data.train))
        assert [(r.text.split, r.tags) for r in records] == [
            (["an", "old", "cat"], ["O", "B-pet", "I-pet"]),
            (["#"], ["O"]),
        ]
    (tmp_path / "a/seq.out").write_text("O O\nO\n")
    with pytest.raises(InputError, match=r"seq\.in, line 1: 3 tokens but 2 tags"):
        tiny.trainer(config("tag", data={"train": tmp_path / "a"}))


def test_words_past_the_limit_get_no_tag(config):
    run = ringwood.train(config("tag", data={"max_length": 5}))
    (found,) = ringwood.load(run.model).predict([{"tokens": ["a", "\u200b", "cat", "sat", "on", "a"]}])
    assert (found["truncated"], [tag is None for tag in found["prediction"]]) == (
        True,
        [False] * 4 + [True] * 2,
    )


def test_slot_f1_counts_whole_slots():
    true = [["B-a", "I-a", "O", "B-b", "B-b"], ["I-a", "I-b", "O"], ["S-a", "B-a", "E-a"]]
    found = [["B-a", "O", "O", "B-b", "B-a"], ["B-a", "B-b", "B-b"], ["B-a", "B-a", "I-a"]]
    figures = measures.tagging(true, found).figures
    assert np.array([figures["slot_precision"], figures["slot_recall"]]) == pytest.approx([5 / 8, 5 / 7])


@pytest.mark.parametrize("vocabulary", ["bert", "gpt2"])
def test_raw_text_is_split_at_punctuation_in_training_predicting_and_exports(config, zoo, vocabulary):
    text = "a (cat) ran, dog-bird 我住北京"
    words = ["a", "(", "cat", ")", "ran", ",", "dog", "-", "bird", "我", "住", "北", "京"]
    tags = ["O", "O", "B-pet", *["O"] * 5, "B-wild", "O", "O", "B-city", "I-city"]
    record = {"text": text, "spans": [[3, 6, "pet"], [17, 21, "wild"], [24, 26, "city"]]}
    model = {"name": zoo("bert" if vocabulary == "bert" else "gpt2", vocabulary)}
    run = ringwood.train(
        config("tag", model=model, data={"train": [record]}, train={"steps": 60, "lr": 5e-3})
    )
    (found,) = ringwood.load(run.model).predict([text])
    assert (found["tokens"], found["prediction"]) == (words, tags)
    if vocabulary == "bert":
        assert Exported(ringwood.export(run.model, "pt2")["folder"]).predict([text]) == [
            {"tokens": words, "prediction": tags}
        ]


def test_a_small_tagger_keeps_its_own_words_whole_and_an_older_one_its_splitting(config, tmp_path):
    data = {"train": [{"tokens": ["the", "U.S."], "tags": ["O", "B-place"]}]}
    for defaults, words in {1: ["(the)", "u.s."], 2: ["(", "the", ")", "u.s."]}.items():
        values = config("tag", model=tiny.small("cnn"), data=data, defaults=defaults)
        run = ringwood.train(values | {"output": tmp_path / str(defaults)})
        assert ringwood.load(run.model).predict(["(the) u.s."])[0]["tokens"] == words


def test_a_foreign_tagger_splits_and_reads_every_word(config, tmp_path):
    run = ringwood.train(config("tag", tag={"intent": False}))
    (run.model / "ringwood.json").unlink()
    (found,) = ringwood.load(run.model).predict(["(cat) " * 200])
    assert (len(found["prediction"]), None in found["prediction"], "truncated" in found) == (
        600,
        False,
        False,
    )
    (tmp_path / "a.conll").write_text("a O\ncat B-pet\n\ndog B-pet\n")
    found = ringwood.load(run.model).predict_file(str(tmp_path / "a.conll"))
    assert [each["tokens"] for each in found] == [["a", "cat"], ["dog"]]


def test_a_long_text_trains_and_is_evaluated_as_its_windows_would_be(config):
    words = ["cat", "sat", "on", "a", "dog", "mat", "bird"]
    tags = ["B-pet", "O", "O", "O", "B-pet", "O", "B-wild"]
    parts = [{"tokens": words[n : n + 3], "tags": tags[n : n + 3]} for n in (0, 3, 6)]
    whole, apart = (
        tiny.trainer(config("tag", data={"train": rows, "max_length": 5}, tag={"windows": 3, "crf": True}))
        for rows in ([{"tokens": words, "tags": tags}], parts)
    )
    ours, theirs = (trainer.evaluate("train").metrics for trainer in (whole, apart))
    assert ours["train/count"] == 1
    for key in ("train/loss", "train/tag_accuracy", "train/slot_f1"):
        assert ours[key] == pytest.approx(theirs[key], abs=1e-6)
    torch.testing.assert_close(tiny.gradients(whole)[1], tiny.gradients(apart)[1], atol=1e-5, rtol=0)


def test_words_past_the_last_window_count_as_errors(config):
    record = {"text": "a cat sat on a dog", "spans": [[2, 5, "pet"], [15, 18, "pet"]]}
    run = ringwood.train(config("tag", data={"train": [record], "max_length": 5}, train={"steps": 30}))
    figures = ringwood.evaluate(run.model, [record])
    assert (figures["tag_accuracy"], figures["slot_recall"]) == (0.5, 0.5)
    assert ringwood.evaluate(run.model, [record], ["tag.windows=2"])["tag_accuracy"] > 0.5


def test_numbered_tags_have_slots_only_once_they_are_named(config):
    values = config("tag", data={"train": [{"tokens": ["a", "old", "cat"], "ner_tags": [0, 1, 2]}]})
    trainer = tiny.trainer(values)
    assert "train/slot_f1" not in trainer.evaluate("train").metrics
    assert "tag.names" in trainer.objective.findings()[-1]
    trainer = tiny.trainer(values | {"tag": {"names": ["O", "B-pet", "I-pet"]}})
    assert trainer.evaluate("train").tables["slots"]["pet"]["count"] == 1


@pytest.mark.parametrize(
    ("trained", "text", "words"),
    [
        ("at 8:20 a cat-dog ran", "9:45 (red-bird)", "9:45 ( red-bird )"),
        ("Dr. Smith, at 5:30pm, ok?", "Mr. Jones, why?", "Mr. Jones, why?"),
        (
            "Dr. Li 's U.S. cat ( old ) ran . . . . ... at 8:20 , a dog sat .",
            "(Berlin), Dr. Wu's (U.S.) at 9:45... Paris-London.",
            "( Berlin ) , Dr. Wu 's ( U.S. ) at 9:45 ... Paris - London .",
        ),
        ("我 住 北京 。", "他 住 上海。", "他 住 上海 。"),
        ("我 住 北 京", "住上海", "住 上 海"),
    ],
)
def test_raw_text_is_split_as_the_training_words_were(config, trained, text, words):
    record = {"text": trained, "tags": ["B-x"] + ["O"] * trained.count(" ")}
    model = ringwood.load(ringwood.train(config("tag", data={"train": [record]})).model)
    tagged = {"text": "[a] cat!", "tags": "O B-x"}
    found = [" ".join(each["tokens"]) for each in model.predict([trained, text, tagged])]
    assert found == [trained, words, "[a] cat!"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"tokens": ["a", "cat", "##s"], "ner_tags": [0, 1, -100]}], "1 tags are -100"),
        ([{"Sentence #": "1", "Words": "cat", "Tags": tag} for tag in "OXOOX"], "one word in each record"),
    ],
)
def test_what_is_not_sentences_of_words_is_refused(config, rows, message):
    with pytest.raises(InputError, match=message):
        tiny.trainer(config("tag", data={"train": rows}))
