"""Fault 21."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_private_name_of_a_library_is_used():
    def names(node):
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            return ".".join(paths).split(".")
        is_foreign = isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls", "os")
        return [node.attr] if is_foreign else []

    nodes = [node for path in ROOT.glob("src/**/*.py") for node in ast.walk(ast.parse(path.read_text()))]
    assert not [name for node in nodes for name in names(node) if name[:1] == "_" and name[:2] != "__"]
