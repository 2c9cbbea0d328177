"""A config file and its overrides -> the runs that they describe, in order."""

import json
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ringwood.config import pytext, yaml_text
from ringwood.config.overrides import Override, overridden, parse_override, with_value
from ringwood.config.paths import MODELS, STAGE_PREFIX, Keys, anchor, movable, setting_name
from ringwood.config.schema import Config, applies
from ringwood.config.tasks import AnsweringConfig
from ringwood.config.validation import validate
from ringwood.config.withheld import require_nothing_withheld
from ringwood.console import say
from ringwood.errors import InputError, did_you_mean

type ConfigLike = str | os.PathLike[str] | Mapping[str, Any] | Config | None
STDIN = "-"


def load_stages(config: ConfigLike, overrides: Sequence[str] = ()) -> dict[str, Config]:
    """Each run by its stage's name; a config without stages is one run, named after its task.

    A `stage:NAME` reference becomes the path at which that stage saves its model.
    """
    values, where = _read(config)
    changes = [parse_override(text) for text in overrides]
    is_from_text = not isinstance(config, Mapping | Config)
    if "stages" in values or any(keys[0] == "stages" for keys, _ in changes):
        return _expand(values, changes, where, is_from_text=is_from_text)
    run = validate(Config, overridden(values, changes), where, is_from_text=is_from_text)
    return {run.task: _link(run, {}, where)}


def load_answering(values: dict[str, Any], overrides: Sequence[str]) -> AnsweringConfig:
    return validate(AnsweringConfig, overridden(values, list(map(parse_override, overrides))), "config")


def model_folder(config: Config) -> str:
    return os.path.join(config.output, "model")


def is_run(folder: Path) -> bool:
    """Whether it has a run.json of ours, be that whole or not."""
    if not (folder / "run.json").is_file():
        return False
    try:
        return "identity" in json.loads((folder / "run.json").read_bytes())
    except OSError, ValueError, TypeError, RecursionError:
        return True


def map_models(config: Config, change: Callable[[str], str]) -> Config:
    """The config with `change` applied to the name of every model that it reads."""

    def walk(value: Any, keys: Keys) -> Any:
        if isinstance(value, str) and setting_name(keys) in MODELS:
            return change(value)
        if keys == ("rewards",) and isinstance(value, list):
            return [walk(reward, keys) for reward in value]
        if hasattr(value, "model_copy"):
            # Only what changes, since an update counts as a setting that the user gave.
            changed = {key: new for key, item in value if (new := walk(item, (*keys, key))) is not item}
            return value.model_copy(update=changed) if changed else value
        return value

    return walk(config, ())


def model_names(config: Config) -> list[str]:
    names = [config.model.name, config.model.tokenizer, config.ppo.critic, *(r.model for r in config.rewards)]
    return [name for name in names if name]


def _read(config: ConfigLike) -> tuple[dict[str, Any], str]:
    if isinstance(config, Config):
        config = config.model_dump(exclude_unset=True)
    if config is None or isinstance(config, Mapping):
        return _anchored(dict(config or {}), Path.cwd(), "pytext"), "config"
    path = Path(config)
    try:
        text = sys.stdin.buffer.read() if config == STDIN else path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read the config: {error.strerror}.") from None
    where = "stdin" if config == STDIN else str(path)
    # JSON is YAML, but for the tabs that it may be indented with.
    values = yaml_text.parse(text.replace(b"\t", b" ") if text.lstrip().startswith(b"{") else text, where)
    if not isinstance(values, dict):
        raise InputError(f"{where}: a config is a set of `key: value` lines. `ringwood init sft` prints one.")
    folder = path.absolute().parent
    values = _anchored(values, folder, Path(where).stem)
    return _in_own_folder(values, folder) if path.name == "config.yaml" and is_run(folder) else values, where


def _in_own_folder(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A run's config.yaml means the folder that it is in, wherever the run was first written."""
    output = os.path.abspath(folder)
    if "stages" in values:
        raise InputError(
            f"{folder}/config.yaml has `stages`, so its run did not write it. Move it elsewhere."
        )
    if values.get("output", output) != output:
        _notice(f"{folder}/config.yaml is a run's own, so `output` is that folder, not {values['output']}")
    # The first release wrote whole paths, so they are taken from where the run was to where it is.
    was = Path(str(values.get("output", output)))
    return anchor(movable(values, was), folder) | {"output": output}


def _notice(text: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        say(text)


def _anchored(values: dict[str, Any], base: Path, name: str) -> dict[str, Any]:
    """PyText's paths are relative to the working directory, and ours to the config file."""
    if not pytext.is_pytext(values):
        return anchor(values, base)
    try:
        values, notice = pytext.convert(values, f"runs/{name}")
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"The PyText config has a setting of the wrong type: {error}.") from None
    _notice(notice)
    return anchor(values, Path.cwd())


def as_yaml(config: ConfigLike) -> str:
    """A config of any origin in our own terms."""
    values, where = _read(config)
    validate(Config, values, where)
    return yaml_text.dump(values)


def _expand(
    values: dict[str, Any], changes: list[Override], where: str, *, is_from_text: bool
) -> dict[str, Config]:
    shared = dict(values)
    stages = overridden(shared, [change for change in changes if change[0][0] == "stages"])["stages"]
    shared.pop("stages", None)
    general = [change for change in changes if change[0][0] not in ("stages", "output")]
    output = overridden(shared, [change for change in changes if change[0] == ("output",)]).get("output")
    if not (isinstance(stages, dict) and stages and all(isinstance(own, dict) for own in stages.values())):
        raise InputError(f"{where}: `stages` maps names to runs, such as `sft: {{task: sft, ...}}`.")
    if not isinstance(output, str):
        raise InputError(f"{where}: give `output`, the folder that will hold a folder for each stage.")

    runs: dict[str, Config] = {}
    for name, own in stages.items():
        place = f"{where}, stage {name}"
        if not re.fullmatch(r"\w[\w.-]*", str(name)):
            raise InputError(f"{place}: a stage's name is its folder's name; use letters, digits, - and _.")
        task = own.get("task", shared.get("task"))
        inherited = {key: value for key, value in shared.items() if applies(key, task)}
        run = with_value(inherited | {"output": os.path.join(output, str(name))}, (), own)
        # The command line beats the file, and an override of one stage beats an override of all.
        run = overridden(run, [change for change in general if applies(change[0][0], task)])
        run = overridden(run, [(keys[2:], value) for keys, value in changes if keys[:2] == ("stages", name)])
        runs[str(name)] = _link(validate(Config, run, place, is_from_text=is_from_text), runs, place)

    for key in {*shared, *(keys[0] for keys, _ in general)}:
        if not any(applies(key, run.task) for run in runs.values()):
            raise InputError(f"{where}: `{key}` applies to none of the stages; remove it.")
    if len({run.output for run in runs.values()}) < len(runs):
        raise InputError(f"{where}: two stages have the same `output`; give each a folder of its own.")
    return runs


def _link(run: Config, earlier: dict[str, Config], where: str) -> Config:
    def resolve(name: str) -> str:
        if not name.startswith(STAGE_PREFIX):
            return name
        stage = name.removeprefix(STAGE_PREFIX)
        if stage not in earlier:
            raise InputError(f"{where}: `{name}` names no earlier stage.{did_you_mean(stage, earlier)}")
        return model_folder(earlier[stage])

    require_nothing_withheld(run, where)
    run = map_models(run, resolve)
    folders = [os.path.realpath(name) for name in model_names(run) if os.path.isabs(name)]
    if any(Path(folder).is_relative_to(os.path.realpath(run.output)) for folder in folders):
        raise InputError(f"{where}: `output` holds a model that this run starts from. Choose another folder.")
    return run
