"""docs/config.md is generated from the schema. Run this file with Python to write it again."""

import json
from pathlib import Path

from ringwood.config.block import Block
from ringwood.config.validation import blocks

PAGE = Path(__file__).parents[2] / "docs/config.md"
MARK = "<!-- Generated from the schema by tests/config/test_reference.py. -->\n"


def page():
    text, shown = PAGE.read_text().partition(MARK)[0] + MARK, set()
    for prefix, block in blocks():
        if block not in shown:
            shown.add(block)
            text += (
                f"\n## {prefix.rstrip('.') or 'Top level'}\n\n| key | default | meaning |\n|---|---|---|\n"
            )
            text += "".join(
                row(name, field) for name, field in block.model_fields.items() if field.description
            )
    return text


def row(name, field):
    has_none = field.default in (None, {}, []) or isinstance(field.default, Block)
    default = "required" if field.is_required() else "" if has_none else f"`{json.dumps(field.default)}`"
    return f"| `{name}` | {default.replace(chr(34), '')} | {' '.join(field.description.split())} |\n"


def test_the_reference_is_current():
    assert PAGE.read_text() == page()


if __name__ == "__main__":
    PAGE.write_text(page())
