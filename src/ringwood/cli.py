"""The `ringwood` command. Results go to stdout and progress to stderr."""

import json
import os
import sys
from importlib.resources import files
from typing import Annotated, get_args

import typer

from ringwood import api
from ringwood.config.schema import Task
from ringwood.console import console, show_error
from ringwood.errors import InputError, RunError, exit_status

app = typer.Typer(
    help="Train text models from one config.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[CONFIG] [KEY=VALUE]...", help="A YAML file, overrides such as train.lr=1e-5, or both."
    ),
]
Stage = Annotated[str | None, typer.Option(metavar="NAME", help="Only this stage.")]
Processes = Annotated[int, typer.Option(metavar="N", help="Processes to start: one for each GPU, if any.")]


@app.command()
def train(
    arguments: Arguments = None,
    nproc: Processes = 1,
    stage: Stage = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Move the old run aside and start afresh.")
    ] = False,
) -> None:
    """Check, then train. The same command again resumes."""
    run = api.train(*_config_and_overrides(arguments), stage=stage, restart=restart, nproc=nproc)
    for name, each in run.stages.items():
        _print_result(json.dumps({"stage": name, "folder": str(each.folder), "metrics": each.metrics}))


@app.command()
def check(arguments: Arguments = None, nproc: Processes = 1, stage: Stage = None) -> None:
    """Show examples as the model sees them, peak memory and the time to finish."""
    for report in api.check(*_config_and_overrides(arguments), stage=stage, nproc=nproc):
        _print_result(str(report))


@app.command()
def prepare(arguments: Arguments = None, stage: Stage = None) -> None:
    """Tokenize the data into the cache, on CPUs. The same command again resumes."""
    _print_result("\n".join(api.prepare(*_config_and_overrides(arguments), stage=stage)))


@app.command()
def init(task: Annotated[str, typer.Argument(help=", ".join(get_args(Task)))]) -> None:
    """Print a commented config for a task."""
    if task not in get_args(Task):
        raise InputError(f"There is no task `{task}`. The tasks are {', '.join(get_args(Task))}.")
    print(files("ringwood.config").joinpath("starters", f"{task}.yaml").read_text(), end="")


def _config_and_overrides(arguments: list[str] | None) -> tuple[str | None, list[str]]:
    if not arguments:
        raise InputError("Give a config file, or key=value settings. `ringwood init sft` prints a config.")
    first, *rest = arguments
    return (first, rest) if "=" not in first or os.path.isfile(first) else (None, arguments)


def _print_result(text: str) -> None:
    if not console.quiet:  # Under torchrun, the first rank speaks for all.
        print(text)


def main() -> None:
    try:
        app(prog_name="ringwood")
    except (InputError, RunError) as error:
        if os.environ.get("LOCAL_RANK", "0") == "0" and not console.quiet:
            show_error(error)
        sys.exit(exit_status(error))
