"""Fault 21."""

import ast
import tomllib
from pathlib import Path

import pytest

import ringwood
from ringwood import versions

ROOT = Path(__file__).parents[1]


def test_too_old_a_torch_is_named(config, monkeypatch):
    monkeypatch.setattr(versions, "version", lambda name: "2.9.1+cu128")
    with pytest.raises(ringwood.InputError, match=r"needs torch 2\.11 or later, and this is 2\.9\.1"):
        ringwood.train(config("sft"))


def test_the_oldest_versions_are_the_packages_own():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    for name, (major, minor) in versions.OLDEST.items():
        assert any(each.startswith(f"{name}>={major}.{minor},") for each in declared)


def test_no_private_name_of_a_library_is_used():
    def names(node):
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            return ".".join(paths).split(".")
        is_foreign = isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls", "os")
        return [node.attr] if is_foreign else []

    nodes = [node for path in ROOT.glob("src/**/*.py") for node in ast.walk(ast.parse(path.read_text()))]
    assert not [name for node in nodes for name in names(node) if name[:1] == "_" and name[:2] != "__"]
