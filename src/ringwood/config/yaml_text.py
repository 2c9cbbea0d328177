"""YAML as people expect it: `1e-5` is a number, `no` and `007` are text, and a key appears once."""

import re
from itertools import islice
from typing import Any

import yaml

from ringwood.errors import InputError, first_line

MOST_LEVELS, MOST_VALUES = 64, 2_000_000

SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in names[:index]:
                raise yaml.MarkedYAMLError(
                    problem=f"`{key.value}` is given twice", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes whatever text either this loader or plain PyYAML would read as something else."""


for _tag, _pattern in SCALARS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)
_Dumper.add_multi_representer(object, lambda dumper, value: dumper.represent_str(str(value)))


def parse(text: str | bytes, where: str) -> Any:
    try:
        return _within_limits(yaml.load(text, _Loader), where)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{where}: not UTF-8 text: {' '.join(str(error).split())}.") from None
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
        # From a tag, such as !!int.
        raise InputError(f"{where}: not valid YAML: {first_line(error):.200}.") from None


def _within_limits(value: Any, where: str) -> Any:
    """Aliases let a short file stand for an endless one."""
    level = [value]
    for _ in range(MOST_LEVELS):
        items = (
            item
            for each in level
            if isinstance(each, dict | list)
            for item in (each.values() if isinstance(each, dict) else each)
        )
        if not (level := list(islice(items, MOST_VALUES + 1))):
            return value
        if len(level) > MOST_VALUES:
            break
    raise InputError(
        f"{where}: nested more than {MOST_LEVELS} deep, or over {MOST_VALUES:,} values wide. Put data in a "
        "file."
    )


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
