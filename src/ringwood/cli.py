"""The `ringwood` command. Results go to stdout and progress to stderr."""

import gc
import io
import json
import os
import sys
from importlib.resources import files
from typing import Annotated, get_args

import typer

from ringwood import allocator, api
from ringwood.config.schema import Task
from ringwood.config.stages import STDIN, as_yaml
from ringwood.console import console, show_error
from ringwood.errors import Abandoned, InputError, RunError, exit_status, require_extra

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
def evaluate(
    model: Model,
    file: str,
    overrides: Overrides = None,
    against: Annotated[str | None, typer.Option(metavar="MODEL", help="A generator to compare with.")] = None,
) -> None:
    """Print a model's figures on a file, as one JSON object."""
    print(json.dumps(api.evaluate(model, file, overrides or (), against=against)))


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


@app.command()
def chat(model: Model, overrides: Overrides = None) -> None:
    """Talk to a model in the terminal."""
    from ringwood.inference import chat, generator, loading

    loaded = loading.load(model, overrides or (), {"temperature": 0.7, "max_new_tokens": 512})
    if not isinstance(loaded, generator.Generator):
        raise InputError(f"{model} generates no text. Use `ringwood predict`.")
    chat.chat(loaded)


@app.command()
def serve(
    model: Model,
    overrides: Overrides = None,
    host: Annotated[str, typer.Option(metavar="HOST")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="PORT")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", envvar="RINGWOOD_API_KEY", help="What clients must send.")
    ] = None,
) -> None:
    """Serve OpenAI's API for a generator, or /predict for any other model."""
    require_extra("serve", "fastapi", "uvicorn")
    from ringwood.inference import loading
    from ringwood.inference.serving import app

    with app.listen(host, port) as listener:
        app.serve(loading.load(model, overrides or (), {"max_new_tokens": 2048}), model, listener, api_key)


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
    # Importing torch and transformers makes a million lasting objects, in which there is no garbage to find.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Results are UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with allocator.borrowed():
            app(prog_name="ringwood")
    except (InputError, RunError) as error:
        if os.environ.get("LOCAL_RANK", "0") == "0" and not console.quiet:
            show_error(error)
        if isinstance(error.__cause__, Abandoned):  # Python would wait for the hung function's threads.
            os._exit(exit_status(error))
        sys.exit(exit_status(error))
