"""What `scaling.py` runs in each process. They import it, so it is not in that script."""

import os
import resource
import time

import psutil
import torch

from ringwood import allocator
from ringwood.config.stages import load_stages
from ringwood.parallel.layout import local
from ringwood.training.trainer import Trainer


def trainer(values, mesh):
    torch.set_num_threads(1)
    (config,) = load_stages(values | {"output": "unused"}).values()
    return Trainer(config, mesh)


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def state_bytes(values, mesh):
    """The storage behind the weights and AdamW's state, after a step."""
    own = trainer(values, mesh)
    own.step(1)
    tensors = [tensor for state in own.state()["model"].values() for tensor in state.values()]
    return max(mesh.gather(sum(local(tensor).untyped_storage().nbytes() for tensor in tensors)))


@allocator.borrowed()
def step_bytes(values, mesh):
    """The process's peak in a step, and how far that is above what it held before."""
    own = trainer(values, mesh)
    own.optimizers["model"].gradients()
    before = psutil.Process().memory_info().rss
    own.step(1)
    return max(mesh.gather((peak_bytes(), peak_bytes() - before)))


def activation_bytes(values, mesh):
    """The tensors that a step keeps for its backward pass, apart from the weights."""
    own, kept = trainer(values, mesh), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        own.step(1)
    weights = {weight.untyped_storage().data_ptr() for weight in own.objective.model.parameters()}
    return max(mesh.gather(sum(size for place, size in kept.items() if place not in weights)))


@allocator.borrowed()
def tokens_a_second(values, mesh):
    own, steps = trainer(values, mesh), range(2, 6)
    own.step(1)
    start = time.perf_counter()
    for step in steps:
        own.step(step)
    seconds = time.perf_counter() - start
    batches = (own.objective.data.batch(step, own.config.train.batch_size) for step in steps)
    return sum(len(tokens) for batch in batches for example in batch for tokens in example.tokens) / seconds


def trainer_step_bytes(values, mesh):
    """The same BERT and length in transformers' Trainer."""
    import transformers as t

    del os.environ["LOCAL_RANK"]  # Or the Trainer would look for other processes.

    length, tokenizer = (
        values["data"]["max_length"],
        t.AutoTokenizer.from_pretrained(values["model"]["tokenizer"]),
    )
    model = t.BertForMaskedLM(t.BertConfig(**values["model"]["settings"], max_position_embeddings=length))
    settings = t.TrainingArguments(
        "unused",
        per_device_train_batch_size=1,
        max_steps=1,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
    )
    text = [{"input_ids": torch.randint(1000, 2000, [length])}]
    t.Trainer(model, settings, t.DataCollatorForLanguageModeling(tokenizer), text).train()
    return peak_bytes(), None
