"""Imports point one way."""

import re
from pathlib import Path

import piazzi

# From the bottom up, as docs/architecture.md has them. Each may import its own layer and those before it.
LAYERS = [
    "errors atomic progress records",
    "formula",
    "kernels",
    "data",
    "model solve noise pipeline",
    "inference",
    "present",
    "storage results",
    "choice",
    "api",
    "__init__ sklearn serve",
    "cli __main__",
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def test_no_module_imports_a_later_layer():
    root, backwards = Path(piazzi.__file__).parent, []
    for path in root.rglob("*.py"):
        own = LEVEL[path.relative_to(root).parts[0].removesuffix(".py")]
        imported = re.findall(r"^\s*from piazzi\.(\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
        backwards += [(path.name, name) for name in imported if LEVEL[name] > own]
    assert backwards == []
