"""The longest answer follows the model and the data."""

import json

import pytest
import tiny

import ringwood

THINKING = tiny.CHATML.replace("{{ m.content }}", "{{ m.reasoning_content }}{{ m.content }}")


@pytest.mark.parametrize(
    ("positions", "changes", "record", "expected"),
    [
        (16_384, {}, {}, 1024),
        (16_384, {"model": {"chat_template": THINKING}}, {}, 4096),
        (16_384, {}, {"solution": " dog" * 3000}, 6000),
        (256, {}, {}, None),
    ],
)
def test_the_default(config, zoo, positions, changes, record, expected):
    values = config("grpo", data={"train": [{"prompt": "a"} | record]}) | {"rollout": {}}
    values["model"]["name"] = zoo(max_position_embeddings=positions)
    objective = tiny.read(tiny.merged(values, changes))
    assert objective.config.rollout.max_new_tokens == (expected or 256 - objective.data.train.lengths[0])


def test_the_model_is_saved_with_it_and_the_run_resumes(config):
    values = config("grpo", data={"max_length": 48}, train={"steps": 1}) | {"rollout": {"samples": 2}}
    run = ringwood.train(values)
    room = 48 - tiny.read(values).data.train.lengths.max()
    assert json.loads((run.model / "ringwood.json").read_text())["rollout"] == {"max_new_tokens": room}
    assert run.metrics["answer_length"] <= room
    assert ringwood.train(values, ["train.steps=2"]).metrics["step"] == 2


def test_under_the_first_defaults_it_is_64(config):
    (report,) = ringwood.check(config("grpo", defaults=1) | {"rollout": {"samples": 2}})
    assert "answers have up to 64 tokens" in report.findings
