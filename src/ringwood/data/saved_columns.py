"""The columns that a model was trained on. Unlike those that the user names, a file need not have them."""

from collections.abc import Collection
from typing import Any

from ringwood.config.data import DataConfig
from ringwood.data.names import plain


class _Saved(str):
    __slots__ = ()


def with_saved_columns(settings: DataConfig, saved: dict[str, Any]) -> DataConfig:
    """For the roles and the columns that the settings do not name themselves."""
    marked = {
        role: _Saved(names) if isinstance(names, str) else list(map(_Saved, names))
        for role, names in saved.items()
        if not names or names not in settings.columns.values()
    }
    return settings.model_copy(update={"columns": marked | settings.columns})


def with_saved_header(settings: DataConfig) -> DataConfig:
    """Marks `data.header` as the model's, so that a table's own header goes before it."""
    if isinstance(settings.header, bool):
        return settings
    return settings.model_copy(update={"header": list(map(_Saved, settings.header))})


def has_saved_header(settings: DataConfig) -> bool:
    """`false` can carry no mark, but the numbers of the saved columns that go with it do."""
    names: Any = settings.columns.values() if settings.header is False else settings.header
    return names is not True and any(isinstance(name, _Saved) for name in names)


def columns_for(record: Collection[Any], settings: DataConfig) -> dict[Any, Any]:
    """`data.columns`, less the saved ones of which this record has none."""

    def applies(names: list[str]) -> bool:
        is_saved = names and isinstance(names[0], _Saved)
        return not is_saved or not set(map(plain, record)).isdisjoint(map(plain, names))

    return {
        role: names
        for role, names in settings.columns.items()
        if applies([names] if isinstance(names, str) else names)
    }
