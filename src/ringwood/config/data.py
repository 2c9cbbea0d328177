"""The `data` block."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PlainValidator,
    PositiveFloat,
    field_validator,
    model_validator,
)

from ringwood.config.block import Block, Name, Text

SYNTHETIC = "synthetic"
# Stands for the -1 with which a `ClassLabel` marks a record that has no class.
NO_LABEL = "(no label)"
OPTIONAL_ROLES = ("text_pair", "dense", "label_weight", "tag_weight")
Role = Literal[
    "messages", "prompt", "completion", "chosen", "rejected", "instruction", "input", "output",
    "history", "system", "tools", "text",
    "text_pair", "label", "dense", "tokens", "tags", "label_weight", "tag_weight",
]  # fmt: skip


def as_records(data: Any) -> Any:
    """The rows of a `datasets` Dataset, a pandas DataFrame or a list, as JSON would hold them.

    Anything else is left as it is.
    """
    if hasattr(data, "features") and hasattr(data, "to_list"):
        features = data.features.to_dict()
        return [as_written(row, features) for row in data.to_list()]
    if hasattr(data, "notna") and hasattr(data, "columns"):
        rows = as_builtin(data.astype(object).where(data.notna(), None).to_dict("records"))
        return [as_written(row, {}) for row in rows]  # It may have been read from Parquet.
    return as_builtin(data)


def as_builtin(value: Any, depth: int = 100) -> Any:
    """With lists and Python's scalars for NumPy's and PyTorch's. Too deep a record is refused later."""
    if type(value) is str or not depth:
        return value
    if isinstance(value, dict):
        return {key: as_builtin(item, depth - 1) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    return [as_builtin(item, depth - 1) for item in value] if isinstance(value, list | tuple) else value


def as_written(value: Any, feature: Any, *, is_row: bool = True) -> Any:
    """Undo what a columnar store does: classes become numbers, and objects gain one another's keys."""
    feature = feature if isinstance(feature, dict) else {"feature": feature[0]} if feature else {}
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if is_row or item is not None}
        return {key: as_written(item, feature.get(key), is_row=False) for key, item in kept.items()}
    if isinstance(value, list):
        return [as_written(item, feature.get("feature"), is_row=False) for item in value]
    if feature.get("_type") == "ClassLabel" and isinstance(value, int):
        return feature["names"][value] if 0 <= value < len(feature["names"]) else NO_LABEL
    return value


def _source(value: Any) -> list[Any]:
    """A list of paths, or of records."""
    value = as_records(value)
    items = value if isinstance(value, list) else [value]
    if items and all(isinstance(item, str | Path) for item in items):
        return [str(item) for item in items]
    if items and isinstance(value, list) and all(isinstance(item, dict | list) for item in items):
        return items
    raise ValueError("give a file, folder or glob, a list of them, or a list of records")


def _source_or_share(value: Any) -> list[Any] | float:
    if not isinstance(value, int | float):
        return _source(value)
    if not 0 < value < 1:
        raise ValueError("a share of the training data lies between 0 and 1, such as 0.05")
    return value


Source = Annotated[list[Any], PlainValidator(_source)]


class DataConfig(Block):
    train: Source
    """A file, folder or glob, a list of them, a list of records, or `synthetic`."""
    weights: list[PositiveFloat] | None = None
    """For a mix: each entry of `train`'s share of the examples. By default all count by their size."""
    eval: Annotated[list[Any] | float, PlainValidator(_source_or_share)] | None = None
    """The same, or a share of `train` to hold out."""
    test: Annotated[list[Any] | float, PlainValidator(_source_or_share)] | None = None
    """The same, evaluated once, on the model that is kept."""
    max_length: Annotated[int, Field(ge=2)] | None = None
    """Tokens in a whole sequence, answer included.
    By default the model's limit, but at most 32,768 for chats, 1,024 for `lm` and 512 for `mlm`."""
    overlong: Literal["truncate", "drop", "error"] = "truncate"
    """What to do with a longer record. Whatever is cut or dropped is reported."""
    bad_records: Literal["error", "skip"] = "error"
    """What to do with a record that cannot be read. Skipped ones are counted, and the first few shown."""
    separator: Annotated[str, Field(min_length=1)] | None = None
    """In plain text with an example on each line: what ends the prompt. The rest is the answer."""
    columns: dict[Role, Text | list[Text]] = {}
    """Role -> your column's name, such as `{prompt: query}`. `label` and `dense` may list several.
    `[]` leaves `text_pair`, `dense` or a weight unread."""
    system: str | None = None
    """A system message for the chats that have none. By default the one that the model was trained with, if
    Ringwood trained it; `""` is none."""
    template_kwargs: dict[str, Any] = {}
    """Variables for the chat template, such as `{enable_thinking: false}`.
    A record's own `chat_template_kwargs` win."""
    format: Literal["json", "jsonl", "csv", "tsv", "xlsx", "parquet", "arrow", "text"] | None = None
    """By default from the file's extension."""
    header: bool | list[Text] = True
    """Whether a table has a header. If it has none, its columns' names; with `false` they are 0, 1 ..."""
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """Between a table's cells. By default a tab in TSV, and in CSV whichever fits the file."""
    quoted: bool | None = None
    """Whether quotes enclose a table's cells. By default they do in CSV, and in TSV if that fits the file."""
    sheet: Text | None = None
    """The sheet to read, of a workbook that has several."""
    encoding: str = "utf-8"
    """The files' text encoding."""
    cache: Name | None = None
    """The folder for tokenized data. By default `ringwood` in the user's cache folder."""

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"`{name}` is not a text encoding; try utf-8, utf-16 or cp1252") from None
        return name

    @property
    def reading(self) -> dict[str, Any]:
        """The settings that turn files into records."""
        return self.model_dump(
            include={
                "columns",
                "format",
                "header",
                "delimiter",
                "quoted",
                "sheet",
                "encoding",
                "separator",
                "bad_records",
            }
        )

    @field_validator("columns")
    @classmethod
    def _lists_only_where_they_fit(cls, columns: dict[str, Any]) -> dict[str, Any]:
        lists = {role: names for role, names in columns.items() if isinstance(names, list)}
        fitting = {True: ("label", "dense"), False: OPTIONAL_ROLES}
        if odd := [role for role, names in lists.items() if role not in fitting[bool(names)]]:
            raise ValueError(f"`{odd[0]}` takes one column. For two texts, name `text` and `text_pair`")
        return columns

    @model_validator(mode="after")
    def _has_a_weight_for_each_entry(self) -> Self:
        if self.weights and (len(self.weights) != len(self.train) or not isinstance(self.train[0], str)):
            raise ValueError("give one of `weights` for each file, folder or glob in `train`")
        return self
