"""A call to the library leaves its caller's process as it was."""

import csv
import ctypes
import logging
import os
import platform
import random
import signal
import sys

import numpy as np
import pytest
import tiny
import torch

import ringwood

REWARD = """
import logging, os, random, signal, numpy, torch

def meddling(completions):
    random.seed(0), numpy.random.seed(0), torch.set_num_threads(2)
    logging.getLogger().setLevel(5), signal.signal(signal.SIGWINCH, signal.SIG_IGN)
    os.environ["MEDDLED"] = "1"
    return [len(text) for text in completions]
"""


def state():
    loggers = ["", "transformers", "torch.onnx", "torch.distributed.elastic"]
    return {
        "random": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "levels": [logging.getLogger(name).level for name in loggers],
        "handlers": [signal.getsignal(number) for number in signal.Signals],
        "others": (torch.get_num_threads(), list(sys.path), dict(os.environ), csv.field_size_limit()),
    }


def test_every_call_leaves_the_process_as_it_was(config, tmp_path):
    (tmp_path / "rewards.py").write_text(REWARD)
    ppo = config("ppo", output=tmp_path / "ppo", rewards=[{"function": f"{tmp_path}/rewards.py:meddling"}])
    cnn, model = config("classify", model=tiny.small("cnn")), tmp_path / "run"
    calls = {
        "prepare": lambda: ringwood.prepare(cnn),
        "check": lambda: ringwood.check(cnn),
        "train": lambda: (ringwood.train(cnn), ringwood.train(ppo)),
        "predict": lambda: ringwood.load(model).predict(tiny.labelled(1)),
        "generate": lambda: ringwood.load(
            ppo["output"], ["rollout.max_new_tokens=2", "rollout.temperature=1"]
        ).predict(["Hi"]),
        "evaluate": lambda: ringwood.evaluate(model, tiny.labelled(4)),
        "export": lambda: ringwood.export(model, "pt2"),
    }
    for name, call in calls.items():
        torch.rand(1)
        before = state()
        call()
        assert state() == before, name


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is set")
def test_freed_memory_is_kept_only_while_training(config):
    def is_mapped():
        """Whether a large block gets pages of its own, which go back when it is freed."""
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        block = libc.malloc(ctypes.c_size_t(2**30))
        flags = ctypes.c_size_t.from_address(block - ctypes.sizeof(ctypes.c_size_t)).value
        libc.free(ctypes.c_void_p(block))
        return bool(flags & 2)

    during = []

    def reward(completions):
        during.append(is_mapped())
        return [0.5 * index for index in range(len(completions))]

    run = ringwood.train(config("ppo", rewards=[{"function": reward}]))
    assert (set(during), is_mapped()) == ({False}, True)
    ringwood.load(run.model)
    assert is_mapped()
