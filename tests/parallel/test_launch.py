"""The real commands, and what a failure does to the other processes."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jobs
import psutil
import pytest
import ranks
import tiny
import torch
from safetensors.torch import load_file

import ringwood
from ringwood import InputError, RunError
from ringwood.config import yaml_text

ROOT = Path(__file__).parents[2]
RINGWOOD = [sys.executable, "-m", "ringwood"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]


@pytest.fixture
def start():
    """Starts a command, and kills whatever is left of it after the test."""
    started = []

    def start(*command, **environment):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(psutil.Popen(list(map(str, command)), env=os.environ | environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def write(values, folder):
    (folder / "config.yaml").write_text(yaml_text.dump(values))
    return folder / "config.yaml"


def wait_for_a_step(launcher, folder):
    log = folder / "run/metrics.jsonl"
    before = log.stat().st_size if log.exists() else 0
    while not log.exists() or log.stat().st_size <= before:
        assert launcher.poll() is None, launcher.communicate()
        time.sleep(0.05)
    return sorted(launcher.children(), key=lambda child: child.environ()["RANK"])


def test_nproc_listens_on_loopback_stops_on_a_signal_and_ends_when_a_process_is_killed(
    config, tmp_path, start
):
    """Fault 23. The pipes close only when every process has gone."""
    command = [*RINGWOOD, "train", write(config("sft", train={"steps": 10**6}), tmp_path), "--nproc", 2]

    launcher = start(*command)
    processes = [launcher, *wait_for_a_step(launcher, tmp_path)]
    listening = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert set(listening) == {"127.0.0.1"}
    launcher.send_signal(signal.SIGUSR1)
    _, errors = launcher.communicate(timeout=30)
    assert (launcher.returncode, errors.count("stopped on SIGUSR1"), errors.count("Traceback")) == (1, 1, 0)

    launcher = start(*command)
    wait_for_a_step(launcher, tmp_path)[1].kill()
    _, errors = launcher.communicate(timeout=30)
    assert (launcher.returncode, errors.count("resuming after"), errors.count("Traceback")) == (1, 1, 0)
    assert "Rank 1 was killed by SIGKILL" in errors

    launcher = start(*command)
    wait_for_a_step(launcher, tmp_path)
    launcher.kill()
    launcher.communicate(timeout=30)


def test_a_mistake_on_several_processes_is_one_input_error(config):
    with pytest.raises(InputError, match=r"data\.train, record 1: expected"):
        ringwood.check(config("sft", data={"train": tiny.pairs(1)}), nproc=2)
    with pytest.raises(InputError, match="able to import each reward"):
        ringwood.train(config("ppo", rewards=[{"function": lambda completions: []}]), nproc=2)


@pytest.mark.parametrize("failing", [[1], [0, 1, 2]], ids=str)
def test_a_bug_gives_one_traceback_with_its_rank_and_ends_every_process(config, failing, capfd):
    """Faults 20 and 23."""
    with pytest.raises(RunError, match=r"(?s)^Rank \d failed\.\nTraceback.*KeyError: 'a bug'$") as caught:
        ranks.run(3, jobs.train_and_fail, config("sft"), failing)
    assert int(str(caught.value)[5]) in failing
    assert str(caught.value).count("Traceback") == 1
    assert "Traceback" not in capfd.readouterr().err


def test_a_slow_tokenization_and_a_slow_save_complete(config):
    """Fault 24. Each takes longer than a process may stay silent."""
    assert ranks.run(2, jobs.train_slowly, config("sft"), 3, silence=2)["sft"]["step"] == 2


def test_a_hung_collective_ends_the_run():
    with pytest.raises(RunError, match="all waiting for one another"):
        ranks.run(2, jobs.wait_for_one_another, silence=3)
    with pytest.raises(RunError, match=r"(?s)Rank 0 failed.*Timed out"):
        ranks.run(2, jobs.reduce_alone, timeout=3)


@pytest.fixture
def two_machines():
    """Two network namespaces, joined by a cable whose ends are 10.7.0.1 and 10.7.0.2."""
    names = [f"ringwood-{os.getpid()}-{index}" for index in (1, 2)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        pytest.skip("making a network namespace needs root and iproute2")
    commands = [
        f"netns add {names[1]}",
        f"-n {names[0]} link add cable type veth peer cable netns {names[1]}",
    ]
    for index, name in enumerate(names, 1):
        commands += [f"-n {name} address add 10.7.0.{index}/24 dev cable"]
        commands += [f"-n {name} link set {link} up" for link in ("lo", "cable")]
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def test_two_launchers_on_two_machines_match_one_process(config, tmp_path, two_machines, start):
    values = config("sft", train={"lr": 1e-4})
    meeting = ["--nnodes=2", "--nproc-per-node=1", "--master-addr=10.7.0.1", "--master-port=29500"]
    command = ["-m", "ringwood", "train", write(values, tmp_path), "parallel.shard=full"]
    launchers = [
        start(*machine, *TORCHRUN, *meeting, f"--node-rank={index}", *command, GLOO_SOCKET_IFNAME="cable")
        for index, machine in enumerate(two_machines)
    ]
    (out, errors), (other_out, _) = (launcher.communicate(timeout=180) for launcher in launchers)
    assert [launcher.returncode for launcher in launchers] == [0, 0], errors
    assert other_out == ""

    alone = ringwood.train(values | {"output": tmp_path / "alone"})
    assert json.loads(out)["metrics"]["loss"] == pytest.approx(alone.metrics["loss"], abs=1e-5)
    weights = (load_file(folder / "model/model.safetensors") for folder in (tmp_path / "run", alone.folder))
    torch.testing.assert_close(*weights, atol=1e-5, rtol=0)


def test_the_documented_bert_command_learns_and_matches_one_process(tmp_path):
    """Fault 20. The command is the README's, run in a copy of the repository's examples."""
    command = "torchrun --nproc_per_node=4 -m ringwood train examples/bert_synthetic.yaml"
    assert command in (ROOT / "README.md").read_text()
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(command.split(), cwd=tmp_path, env=os.environ | {"PATH": path}, check=True, timeout=300)

    alone = ringwood.train(
        ROOT / "examples/bert_synthetic.yaml", ["parallel.sequence=1", f"output={tmp_path}/1"]
    )
    found, expected = (
        [line["loss"] for line in tiny.read_lines(folder / "metrics.jsonl")[1:]]
        for folder in (tmp_path / "runs/bert_synthetic", alone.folder)
    )
    assert found == pytest.approx(expected, abs=1e-4)
    assert found[-1] < found[0] - 1
