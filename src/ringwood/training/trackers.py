"""Copies of the metrics, for TensorBoard and Weights & Biases."""

import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ringwood.config.schema import Config
from ringwood.errors import InputError, first_line, require_extra

type Log = Callable[[dict[str, Any]], None]


def require_trackers(config: Config) -> None:
    for name in config.train.log_to:
        require_extra(name, name)


@contextmanager
def tracking(config: Config, first_step: int) -> Iterator[Log]:
    with ExitStack() as stack:
        starts = {"tensorboard": _tensorboard, "wandb": _wandb}
        logs = [stack.enter_context(starts[name](config, first_step)) for name in config.train.log_to]

        def log(line: dict[str, Any]) -> None:
            for each in logs:
                each(line)

        yield log


@contextmanager
def _tensorboard(config: Config, first_step: int) -> Iterator[Log]:
    from torch.utils.tensorboard import SummaryWriter

    def log(line: dict[str, Any]) -> None:
        for name in line.keys() - {"step"}:
            writer.add_scalar(name, line[name], line["step"])

    # Steps that were logged after the last checkpoint are run again, and replace the old ones.
    with SummaryWriter(Path(config.output, "tensorboard"), purge_step=first_step, flush_secs=20) as writer:
        yield log


@contextmanager
def _wandb(config: Config, first_step: int) -> Iterator[Log]:
    """It is sent the metrics and the `train` block, and no data."""
    import wandb

    marker = Path(config.output, "wandb", "run-id")
    is_ours = marker.is_file(follow_symlinks=False) and re.fullmatch(rb"[0-9a-f]{32}", marker.read_bytes())
    if not (first_step and is_ours):
        marker.parent.mkdir(exist_ok=True)
        marker.unlink(missing_ok=True)
        marker.write_text(uuid.uuid4().hex)
    try:
        run = wandb.init(
            dir=config.output,
            id=marker.read_text(),
            resume="allow",
            name=Path(config.output).name,
            config={"task": config.task, "train": config.train.model_dump()},
            settings=wandb.Settings(console="off", silent=True),  # The console shows examples of the data.
        )
    except wandb.Error as error:
        raise InputError(f"`train.log_to`: wandb cannot start: {first_line(error)}") from None
    with run:
        run.define_metric("*", step_metric="step")
        yield run.log
