"""The `ringwood` command. Results go to stdout and progress to stderr."""

import io
import json
import os
import sys
from importlib.resources import files
from typing import Annotated, get_args

import typer

from ringwood import api
from ringwood.config.schema import Task
from ringwood.config.stages import STDIN, as_yaml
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
Processes = Annotated[
    int | None, typer.Option(metavar="N", help="Processes to start: one for each GPU, if any.")
]
Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model's folder, a run's folder or a hub name.")
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.device=cpu.")
]


@app.command()
def train(
    arguments: Arguments = None,
    nproc: Processes = None,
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
def check(arguments: Arguments = None, nproc: Processes = None, stage: Stage = None) -> None:
    """Show examples as the model sees them, peak memory and the time to finish."""
    for report in api.check(*_config_and_overrides(arguments), stage=stage, nproc=nproc):
        _print_result(str(report))


@app.command()
def prepare(arguments: Arguments = None, stage: Stage = None) -> None:
    """Tokenize the data into the cache, on CPUs. The same command again resumes."""
    _print_result("\n".join(api.prepare(*_config_and_overrides(arguments), stage=stage)))


@app.command()
def init(
    task: Annotated[str | None, typer.Argument(help=", ".join(get_args(Task)))] = None,
    pytext: Annotated[
        str | None, typer.Option("--from", metavar="PYTEXT.json", help="Convert this instead.")
    ] = None,
) -> None:
    """Print a commented config for a task, or the equivalent of a PyText config."""
    if pytext:
        print(f"# From {pytext}\n{as_yaml(pytext)}", end="")
        return
    if task not in get_args(Task):
        raise InputError(f"Name a task, one of {', '.join(get_args(Task))}.")
    print(files("ringwood.config").joinpath("starters", f"{task}.yaml").read_text(), end="")


@app.command("eval")
def evaluate(model: Model, file: str, overrides: Overrides = None) -> None:
    """Print a model's figures on a file, as one JSON object."""
    print(json.dumps(api.evaluate(model, file, overrides or ())))


@app.command()
def predict(
    model: Model,
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[FILE] [KEY=VALUE]...")] = None,
) -> None:
    """Print a JSON line for each record of a file, or of stdin."""
    file, overrides = _file_and_overrides(arguments or [])
    for result in api.load(model, overrides).predict_file(None if file == STDIN else file):
        print(json.dumps(result, default=str, ensure_ascii=False))


@app.command()
def export(
    model: Model,
    to: Annotated[str, typer.Option(metavar="onnx|pt2")],
    overrides: Overrides = None,
    output: Annotated[str | None, typer.Option(metavar="DIR", help="By default beside the model.")] = None,
    int8: Annotated[bool, typer.Option("--int8", help="For ONNX: a quarter of the size.")] = False,
) -> None:
    """Write a classifier or tagger as a folder that runs without Ringwood."""
    print(json.dumps(api.export(model, to, output, overrides or (), int8=int8)))


def _file_and_overrides(arguments: list[str]) -> tuple[str | None, list[str]]:
    has_file = arguments and ("=" not in arguments[0] or os.path.isfile(arguments[0]))
    return (arguments[0], arguments[1:]) if has_file else (None, arguments)


def _config_and_overrides(arguments: list[str] | None) -> tuple[str | None, list[str]]:
    if not arguments and sys.stdin.isatty():
        raise InputError("Give a config file, or key=value settings. `ringwood init sft` prints a config.")
    return _file_and_overrides(arguments or [STDIN])


def _print_result(text: str) -> None:
    if not console.quiet:  # Under torchrun, the first rank speaks for all.
        print(text)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Results are UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="ringwood")
    except (InputError, RunError) as error:
        if os.environ.get("LOCAL_RANK", "0") == "0" and not console.quiet:
            show_error(error)
        sys.exit(exit_status(error))
