from html.parser import HTMLParser

import pytest
import tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ringwood
from ringwood.training import logbook
from ringwood.training.report.health import concerns

HOSTILE = "<script>alert(1)</script> $x^$ {{ 7 }}"


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed((folder / "report.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("task", "records", "heading"),
    [
        ("ppo", [{"prompt": HOSTILE}], "Answers, before and after"),
        ("classify", [{"text": HOSTILE, "label": label} for label in (HOSTILE, "b")], "Confusion matrix"),
    ],
)
def test_the_report_is_self_contained_and_text_stays_text(config, task, records, heading):
    page = Page(
        ringwood.train(config(task, data={"train": records, "eval": records}, train={"report": True})).folder
    )
    assert "script" not in page.tags
    assert len(page.links) > 4
    assert all(link.startswith("data:") for link in page.links)
    assert all(text in page.text for text in (HOSTILE, heading, "finished at step 2"))


def test_it_is_kept_current(config, tmp_path, monkeypatch):
    monkeypatch.setattr(logbook, "REPORT_SECONDS", 0)
    monkeypatch.setattr(logbook.Logbook, "finish", lambda *_: None)
    ringwood.train(config("sft", train={"report": True}))
    assert "at step 1 of 2" in Page(tmp_path / "run").text


@pytest.mark.parametrize(
    ("first", "last", "words"),
    [
        ({"kl": 1, "answer_length": 20}, {"kl": 60, "answer_length": 20}, "running away"),
        ({"entropy": 2}, {"entropy": 0.05}, "collapsed"),
        ({"cut_off": 0}, {"cut_off": 0.8}, "80% of answers are cut off"),
        ({"loss": 2, "eval/loss": 2}, {"loss": 1, "eval/loss": 3}, "overfitting"),
    ],
)
def test_trouble_is_named(first, last, words):
    (concern,) = concerns([first | {"step": 1}, last | {"step": 2}])
    assert words in concern
    assert not list(concerns([first | {"step": 1}, first | {"step": 2}]))


def test_tensorboard_and_wandb_get_the_metrics(config, tmp_path, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "CONFIG_DIR": tmp_path}.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    run = ringwood.train(config("sft", train={"log_to": ["tensorboard", "wandb"]}))
    losses = [line["loss"] for line in tiny.read_lines(run.folder / "metrics.jsonl")]
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx(losses)
    (log,) = run.folder.glob("wandb/offline-run-*/*.wandb")
    assert all(repr(loss).encode() in log.read_bytes() for loss in losses)
