"""A GPU is never waited for within a micro-batch. The meta device stands in: it has no values to give."""

import pytest
import tiny
import torch

from ringwood.forest.segments import CALL_COST
from ringwood.models.networks import LOGITS_IN_A_CHUNK
from ringwood.objectives.base import joined_inputs

META = torch.device("meta")


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        *((task, {}) for task in ("lm", "sft", "reward", "kto", "ppo", "classify")),
        ("mlm", {"mlm": {"sentence_order": True}, "data": {"max_length": 64}}),
        ("dpo", {"dpo": {"loss": "orpo"}}),
        ("grpo", {"grpo": {"variant": "rloo"}, "rollout": {"samples": 3}}),
    ],
)
def test_a_micro_batch_reads_nothing_back(config, task, changes, monkeypatch):
    for by_device in (LOGITS_IN_A_CHUNK, CALL_COST):
        monkeypatch.setitem(by_device, "meta", by_device["cuda"])
    trainer = tiny.trainer(config(task, **changes))
    for term in trainer.plan(1, trainer.objective.data.batch(1, 4), []).updates[0]:
        network = term.network.to(META).train()
        network.device = META
        for module in network.modules():
            module.sparse = False  # As on a GPU.
        (indices, forest), *_ = trainer.runner.micro_batches(network, [item.branches for item in term.items])
        inputs = joined_inputs([term.items[index] for index in indices], META)
        loss = term.loss(network(forest, **term.options), **inputs)["loss"]
        loss.backward()
        assert loss.is_meta
