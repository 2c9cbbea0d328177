"""What the tests run on several ranks. It is here so that other processes can import it."""

import contextlib
import os
import resource
import signal
import time
from dataclasses import replace
from unittest.mock import patch

import tiny
import torch
import torch.distributed as dist

from ringwood.config.stages import load_stages
from ringwood.data import store
from ringwood.parallel import signals
from ringwood.rollout.rewards import Rewards
from ringwood.training import checkpoints, pipeline
from ringwood.training.trainer import Trainer


def two_steps(mesh, values):
    """Everything that the layout must not change."""
    trainer = tiny.trainer(values, mesh)
    evaluation = trainer.evaluate()
    first, _ = tiny.gradients(trainer, 1)
    second, gradients = tiny.gradients(trainer, 2)
    numbers = {
        "metrics": [{k: v for k, v in evaluation.metrics.items() if v is not None}, first, second],
        "gradients": gradients,
        "weights": tiny.weights(trainer),
    }
    return numbers, evaluation.samples


def train(mesh, values):
    return pipeline.train(load_stages(values), mesh, restart=False)


def train_until(mesh, values, last, number=signal.SIGTERM):
    """The last rank alone gets a signal during step `last`."""

    def step(trainer, step, real=Trainer.step):
        if step == last and mesh.rank == mesh.size - 1:
            os.kill(os.getpid(), number)
        return real(trainer, step)

    with patch.object(Trainer, "step", step):
        return train(mesh, values)


def train_on_a_small_disk(mesh, values, free_bytes):
    """The disk fills after step 2."""

    def step(trainer, step, real=Trainer.step):
        if step == 3:
            resource.setrlimit(resource.RLIMIT_FSIZE, (free_bytes, resource.RLIM_INFINITY))
        return real(trainer, step)

    try:
        with patch.object(Trainer, "step", step):
            return train(mesh, values)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))


def train_and_fail(mesh, values, failing_ranks):
    def update(trainer, terms, lr_factor, real=Trainer.update):
        if lr_factor and mesh.rank in failing_ranks:
            raise KeyError("a bug")
        return real(trainer, terms, lr_factor)

    with patch.object(Trainer, "update", update):
        return train(mesh, values)


def train_until_broken(mesh, values, last, place):
    """Every rank meets an error in step `last`: in its second update, or in its evaluation."""
    calls, real = [], getattr(Trainer, place)

    def step(trainer, step, real=Trainer.step):
        calls[:] = [step]
        return real(trainer, step)

    def broken(trainer, *arguments, **keywords):
        calls.append(place)
        if calls == [last, *[place] * (2 if place == "update" else 1)]:
            raise KeyError("a bug")
        return real(trainer, *arguments, **keywords)

    with patch.object(Trainer, "step", step), patch.object(Trainer, place, broken):
        return train(mesh, values)


def train_with_a_hung_reward(mesh, values, last):
    """In step `last`, every rank gets SIGTERM, and the reward waits in a loop that catches errors."""
    steps = [0]

    def step(trainer, step, real=Trainer.step):
        steps.append(step)
        return real(trainer, step)

    def hang():
        for _ in range(30):
            with contextlib.suppress(Exception):
                time.sleep(1)

    def rewards(self, *arguments, real=Rewards.__call__, **keywords):
        if steps[-1] == last:
            os.kill(os.getpid(), signal.SIGTERM)
            mesh.once(hang)
        return real(self, *arguments, **keywords)

    with (
        patch.object(Trainer, "step", step),
        patch.object(Rewards, "__call__", rewards),
        patch.object(signals, "GRACE_SECONDS", 0.1),
    ):
        return train(mesh, values)


def wait_for_one_another(mesh):
    """Each rank gathers in a group that the other does not."""
    groups = [dist.new_group(backend="gloo") for _ in range(mesh.size)]
    replace(mesh, group=groups[mesh.rank]).wait()


def reduce_alone(mesh):
    if mesh.is_first:
        dist.all_reduce(torch.zeros(1))
    mesh.wait()


def train_slowly(mesh, values, seconds):
    """Tokenizing and saving each keep the other ranks waiting."""

    def slow(work):
        return lambda *arguments: (time.sleep(seconds), work(*arguments))[1]

    with (
        patch.object(store, "tokenize", slow(store.tokenize)),
        patch.object(checkpoints.Checkpoints, "_commit", slow(checkpoints.Checkpoints._commit)),
    ):
        return train(mesh, values)


def first_metrics(mesh, values):
    return tiny.trainer(values, mesh).step(1)


def local_share(mesh, values):
    """The share of the weights and the optimizer's state that this rank holds after a step."""
    trainer = tiny.trainer(values, mesh)
    trainer.step(1)
    trainer.evaluate()
    networks, optimizers = trainer.runner.networks.values(), trainer.optimizers.values()
    tensors = [weight for network in networks for weight in network.parameters()]
    tensors += [state["exp_avg"] for optimizer in optimizers for state in optimizer.state().values()]
    return sum(tensor.to_local().numel() for tensor in tensors) / sum(tensor.numel() for tensor in tensors)
