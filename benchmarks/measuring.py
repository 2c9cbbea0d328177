"""What a timed run tells `run.py`."""

import json
from pathlib import Path

import torch


def report(job, seconds, operations=()):
    """Both lists have an entry for each step."""
    skipped = job["warm_up"]
    found = {"seconds": sum(seconds[skipped:]), "operations": sum(operations[skipped:])}
    if job["device"] == "cuda":
        found["bytes"] = torch.cuda.max_memory_allocated()
    Path(job["output"]).with_name("found.json").write_text(json.dumps(found))


def count_operations():
    """A list that gains, for each of Ringwood's steps, the arithmetic of its products with weights."""
    from ringwood.models.networks import Network
    from ringwood.training.trainer import Trainer

    counts, run, step = [], Network.run, Trainer.step
    sizes = {}

    def counted_step(trainer, *args, **kwargs):
        counts.append(0)
        Network.run = counted_run
        try:
            return step(trainer, *args, **kwargs)
        finally:
            Network.run = run

    def counted_run(network, model, row, **options):
        if network not in sizes:
            sizes[network] = weights_used(network)
        by_token, by_target = sizes[network]
        passes = (2 if network.adapter else 3) if torch.is_grad_enabled() else 1
        counts[-1] += 2 * passes * (by_token * len(row.tokens) + by_target * len(row.targets))
        return run(network, model, row, **options)

    Trainer.step = counted_step
    return counts


def weights_used(network):
    """For each token, and for each target. Only targets need the last layer and the vocabulary."""
    *layers, last = (sum(w.numel() for w in layer.parameters() if w.ndim > 1) for layer in network.layers)
    head = network.model.get_output_embeddings()
    return sum(layers), last + (0 if head is None else head.weight.numel())
