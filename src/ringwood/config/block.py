"""What every block of settings is made of."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
)


def _path_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


Name = Annotated[str, BeforeValidator(_path_as_text), Field(min_length=1)]
Text = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Share = Annotated[float, Field(ge=0, le=1)]
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class Block(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    def _exactly_one(self, first: str, second: str) -> None:
        if (getattr(self, first) is None) == (getattr(self, second) is None):
            raise ValueError(f"give exactly one of `{first}` and `{second}`")
