import io
import os
import sys
from functools import partial
from pathlib import Path

import hypothesis
import pytest
import tiny
import torch

from ringwood import cli

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """No network and no shared cache, here or in the processes that the tests start."""
    torch.set_num_threads(1)  # Threads only slow models this small.
    os.environ |= {
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(
            filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
        ),
        "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")),
    }


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    return tiny.Zoo(tmp_path_factory.mktemp("zoo"))


@pytest.fixture
def config(zoo, tmp_path):
    """`config(task, **changes)`, whose output is `tmp_path / "run"`."""
    return partial(tiny.settings, zoo=zoo, output=tmp_path / "run")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command in this process, and gives its exit status, stdout and stderr."""

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        monkeypatch.setattr(sys, "argv", ["ringwood", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code, *capsys.readouterr()

    return run
