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
from ringwood.portable import Labelling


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
