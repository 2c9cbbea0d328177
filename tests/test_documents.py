"""Fault 20: the README's commands and the examples run.

Tiny models stand in for the ones that they download.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import tiny

import ringwood

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def test_the_demo_and_the_commands_that_follow_it(zoo, command):
    (demo,) = re.findall(r"/ringwood (.*)", (ROOT / "Makefile").read_text())
    assert command(*demo.split(), f"stages.sft.model.name={zoo('gpt2')}", "train.steps=2")[0] == 0
    lines = re.findall(r"^ringwood (.*)", README, re.MULTILINE)
    assert [
        command(*shlex.split(line), "rollout.max_new_tokens=4", stdin="hello\n")[0] for line in lines
    ] == [0, 0]


def test_the_python_example():
    Path("tickets.csv").write_text(
        "text,label\n" + "".join(f"{r['text']},{r['label']}\n" for r in tiny.labelled(20))
    )
    (example,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(example, {})
    assert Path("runs/tickets/report.html").exists()


@pytest.mark.parametrize("example", ["sums/grpo.yaml", "gsm8k.yaml"])
def test_the_grpo_examples(zoo, example):
    Path("examples/gsm8k").mkdir()
    for part in ("train", "test"):
        tiny.write_lines(f"examples/gsm8k/{part}.jsonl", [{"question": "1 + 1?", "answer": "#### 2"}] * 3)
    small = [f"model.name={zoo()}", "train.steps=1", "train.batch_size=1", "rollout.max_new_tokens=70"]
    assert ringwood.train(f"examples/{example}", small).metrics["step"] == 1


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ]
