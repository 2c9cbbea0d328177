"""What a timed run tells `run.py`."""

import json
import time
from pathlib import Path

import torch


def announce_steps(job):
    Path(job["output"]).with_name("stepping").touch()


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.monotonic()


def report(job, spans, operations=()):
    """For each step: when it began and ended, and its arithmetic."""
    skipped = job["warm_up"]
    found = {"spans": spans[skipped:], "operations": sum(operations[skipped:])}
    if job["device"] == "cuda":
        found["bytes"] = torch.cuda.max_memory_allocated()
    Path(job["output"]).with_name("found.json").write_text(json.dumps(found))


def watch_steps(job):
    """Two lists that gain, for each of Ringwood's steps, its span and the arithmetic of its products with
    weights."""
    from ringwood.models.networks import Network
    from ringwood.training.trainer import Trainer

    counts, run, step = [], Network.run, Trainer.step
    spans, sizes = [], {}

    def counted_step(trainer, *args, **kwargs):
        counts.append(0)
        Network.run = counted_run
        announce_steps(job)
        start = now()
        try:
            return step(trainer, *args, **kwargs)
        finally:
            spans.append((start, now()))
            Network.run = run

    def counted_run(network, model, row, **options):
        if network not in sizes:
            sizes[network] = weights_used(network)
        by_token, by_target = sizes[network]
        passes = (2 if network.adapter else 3) if torch.is_grad_enabled() else 1
        counts[-1] += 2 * passes * (by_token * len(row.tokens) + by_target * len(row.targets))
        return run(network, model, row, **options)

    Trainer.step = counted_step
    return spans, counts


def weights_used(network):
    """For each token, and for each target. Only targets need the last layer and the vocabulary."""
    *layers, last = (sum(w.numel() for w in layer.parameters() if w.ndim > 1) for layer in network.layers)
    head = network.model.get_output_embeddings()
    return sum(layers), last + (0 if head is None else head.weight.numel())
