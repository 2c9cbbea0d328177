"""Looking into a trainer, and into the plain model that it is compared with."""

import pytest
import torch
from torch.distributed.tensor import DTensor

from ringwood.config.stages import load_stages
from ringwood.models.runner import Runner
from ringwood.parallel.mesh import Mesh
from ringwood.training.trainer import Trainer, read_data


def trainer(values, mesh=None):
    (config,) = load_stages(values).values()
    return Trainer(config, mesh or Mesh())


def gradients(trainer, step=1):
    """Run a step, and return its metrics and the gradient that each weight was last updated with."""
    found = {}

    def record(name, optimizer):
        found.update({f"{name}.{key}": whole(weight.grad) for key, weight in optimizer.weights.items()})

    for name, optimizer in trainer.optimizers.items():
        optimizer.adamw.register_step_pre_hook(lambda *_, name=name, of=optimizer: record(name, of))
    return trainer.step(step), found


def weights(trainer):
    optimizers = trainer.optimizers.items()
    return {
        f"{name}.{key}": whole(weight) for name, each in optimizers for key, weight in each.weights.items()
    }


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().clone()


def log_probs(model, tokens):
    """Plain transformers' log-probability of each token after the first."""
    tokens = torch.tensor(list(map(int, tokens)))
    return model(input_ids=tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])[:, 0]


def gradients_of(model):
    """A plain model's, named as `gradients` names ours."""
    return {f"model.{name}": weight.grad for name, weight in model.named_parameters()}


def assert_step_equals(metrics, gradients, loss, model):
    loss.backward()
    assert metrics["loss"] == pytest.approx(loss.item(), abs=1e-5)
    torch.testing.assert_close(gradients, gradients_of(model), atol=1e-4, rtol=0)


def rollout(config, **changes):
    """A PPO objective, and its answers to every prompt."""
    objective = trainer(config("ppo", **changes)).objective
    return objective, objective.rollouts.run(objective.data.train.first(None), step=1)


def read(values):
    """An objective with its data, and no weights."""
    (config,) = load_stages(values).values()
    return read_data(Runner(config, Mesh()))[0]


def shown(values):
    objective = read(values)
    return [objective.show(example) for example in objective.data.train.first(None)]
