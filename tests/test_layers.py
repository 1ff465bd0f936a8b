"""Imports point one way, and each part keeps its own business."""

import ast
import graphlib
import inspect
import re
from collections import Counter
from pathlib import Path

import pytest

import piazzi as pz
from piazzi.api.options import ReadingOptions

ROOT = Path(pz.__file__).parent
# From the bottom up, as docs/architecture.md has them. Each may import its own layer and those before it.
LAYERS = [
    "console errors forking atomic progress records", "formula", "kernels", "data", "model", "solve",
    "noise", "pipeline", "inference", "present", "storage", "results", "choice", "api",
    "__init__ sklearn serve", "cli __main__",
]  # fmt: skip
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path.read_text(encoding="utf-8")
    for path in ROOT.rglob("*.py")
}


def imports_of(source):
    """Every module of the package that the source imports, inside functions and for types too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("piazzi"):
            for name in node.names:
                inner = f"{node.module}.{name.name}".removeprefix("piazzi.")
                if (module := inner if inner in SOURCES else inner.rpartition(".")[0]) in SOURCES:
                    yield module


IMPORTS = {module: set(imports_of(source)) for module, source in SOURCES.items()}


def layer(module):
    return module.partition(".")[0]


def matches(pattern, outside=(), within=LEVEL):
    chosen = (name for name in SOURCES if layer(name) in within and not name.startswith(outside))
    return [(name, found) for name in chosen for found in re.findall(pattern, SOURCES[name])]


def test_no_module_imports_a_later_layer():
    assert [(a, b) for a in IMPORTS for b in IMPORTS[a] if LEVEL[layer(b)] > LEVEL[layer(a)]] == []


def test_no_modules_import_each_other_however_indirectly():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(SOURCES)


def test_no_two_classes_share_a_public_name():
    names = Counter(name for _, name in matches(r"(?m)^class ([A-Za-z]\w*)"))
    assert [name for name, count in names.items() if count > 1] == []


def test_plots_run_no_solver():
    used = {module for name in IMPORTS if layer(name) == "present" for module in IMPORTS[name]}
    assert {module for module in used if layer(module) == "solve"} <= {"solve.solution", "solve.optimum"}
    assert matches(r"\.(?:minimise|minimise_each|sweep)\(", within=["present"]) == []


def test_only_results_read_their_private_members():
    assert matches(r"(?<!self)\._(?:problem|solution|results)\b", outside=("results.",)) == []


def test_only_noise_models_ask_which_they_are():
    """A saved fit names the options that it was given."""
    asks = r"options\.(?:family|loss|quantile|firth)\b|isinstance\([\w.]*noise\b"
    assert matches(asks, outside=("noise.",)) == []


@pytest.mark.parametrize("name", pz.__all__)
def test_public_members_are_documented(name):
    public = getattr(pz, name)
    owners = [owner for owner in getattr(public, "__mro__", ()) if owner.__module__.startswith("piazzi")]
    members = [m for owner in owners for key, m in vars(owner).items() if key[0] != "_"]
    assert public.__doc__
    assert all(m.__doc__ for m in members if inspect.isfunction(m) or isinstance(m, property))


@pytest.mark.parametrize("entry", [pz.fit, pz.fit_many, pz.discover, pz.read, pz.tables, pz.column_names, pz.Online])
def test_options_are_typed_keywords(entry):
    arguments = inspect.signature(entry).parameters.values()
    assert all(p.kind is not p.VAR_KEYWORD and p.annotation is not p.empty for p in arguments)


def test_fits_take_the_options_of_read():
    own = inspect.signature(pz.read).parameters.keys() - {"path", "columns", "text"}
    assert own == ReadingOptions.__optional_keys__
