"""The exports in a run's folder, which follow its model."""

from pathlib import Path

from ringwood.config.schema import Config
from ringwood.config.stages import model_folder
from ringwood.console import say
from ringwood.errors import InputError, RunError
from ringwood.inference.export import export_model
from ringwood.training.entries import EXPORTS, unused


def refresh_exports(config: Config) -> None:
    """Write the export that the config asks for, and those that were made of an earlier model."""
    for name in EXPORTS:
        folder = Path(config.output, name)
        if name == config.export or (folder / "ringwood.json").exists():
            runtime, _, int8 = name.partition("-")
            try:
                export_model(model_folder(config), runtime, folder, int8=bool(int8))
            except (InputError, RunError) as error:
                if (folder / "ringwood.json").exists():
                    aside = folder.rename(unused(folder.with_name(f"{name}.old")))
                    say(
                        f"{folder} held the old model, and is now {aside.name}. It cannot be renewed: {error}"
                    )
                if name == config.export:
                    raise
