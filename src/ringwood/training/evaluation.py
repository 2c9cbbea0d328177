"""`ringwood eval`: a finished model's figures on a file."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from ringwood.config.data import DataConfig
from ringwood.config.schema import Config
from ringwood.console import say
from ringwood.data.dataset import sources
from ringwood.data.files import Record
from ringwood.data.messages import BadRecord
from ringwood.data.saved_columns import columns_for
from ringwood.data.shapes import CHAT_FIELDS, Fields
from ringwood.errors import InputError
from ringwood.inference.generator import Generator
from ringwood.inference.judging import answered_chat, judge, reference_chat
from ringwood.inference.opening import GENERATORS, open_config, refuse_for_a_corpus
from ringwood.models.loading import quiet_transformers
from ringwood.parallel.mesh import Mesh
from ringwood.training.trainer import Trainer

type Model = str | PathLike[str]


def evaluate_model(
    model: Model, data: Any, overrides: Sequence[str], against: Model | None
) -> dict[str, Any]:
    config = open_config(model, data, overrides, as_trained=True)
    if config.task not in GENERATORS:
        if against:
            raise InputError("`--against` compares generators. For other models, run `eval` on each.")
        return _as_in_training(config)

    # For a generator, the file's first record says what there is to measure.
    source = sources("data", config.data)["train"]
    first = None if source.has_megatron_files else next(source.records(), Record("", None)).content
    if _is_document(first, config.data) and not (against or config.rewards):
        refuse_for_a_corpus(overrides)
        return _as_in_training(config.model_copy(update={"task": "lm"}))
    if not (records := list(source.records())):
        raise InputError(f"{', '.join(map(str, source.items))} has no records.")
    has_references = any(reference_chat(record, config.data) for record in records)
    losses = _as_in_training(config) if has_references and answered_chat(records[0], config.data) else {}
    rival = Generator(open_config(against, data, overrides, as_trained=True)) if against else None
    return judge(Generator(config), records, rival) | losses | {"count": len(records)}


def _is_document(record: Any, settings: DataConfig) -> bool:
    """Many files of chats also have each written out in `text`, so that alone does not make a corpus."""
    if not isinstance(record, dict | list) or "text" in columns_for(record, settings):
        return True
    try:
        fields = Fields(record, settings)
    except BadRecord:
        return False
    return "text" in fields.names and not fields.first(
        *CHAT_FIELDS, "prompt", "instruction", "question", "chosen"
    )


def _as_in_training(config: Config) -> dict[str, Any]:
    with quiet_transformers():
        trainer = Trainer(config, Mesh(), learning=False)
    for note in trainer.objective.data.train.notes:
        say(note)
    found = trainer.evaluate("train")
    figures = {name.removeprefix("train/"): value for name, value in found.metrics.items()}
    return figures | {name: table for name, table in found.tables.items() if name != "errors"}
