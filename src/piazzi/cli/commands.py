"""What each command does. Each imports only what it needs, and returns the exit status."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Callable
from typing import Any

import piazzi as pz
from piazzi.console import legible
from piazzi.errors import printable
from piazzi.formula.names import listed


def _show(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), allow_nan=False) if as_json else result)


def fit(**options: Any) -> int:
    from piazzi.cli.fitting import run

    return run(**options)


def discover(file: str, as_json: bool = False, **options: Any) -> int:
    from piazzi.cli import fitting

    _show(fitting.discover(file, **options), as_json)
    return 0


def predict(**options: Any) -> int:
    from piazzi.cli.predict import predictions

    return _write(predictions, options)


def simulate(**options: Any) -> int:
    from piazzi.cli.predict import simulation

    return _write(simulation, options)


def invert(**options: Any) -> int:
    from piazzi.cli.invert import inversions

    return _write(inversions, options)


def _write(work: Callable[..., str], options: dict[str, Any]) -> int:
    import warnings

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # CSV is data, and its labels must stay whole.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        sys.stdout.write(work(**options))
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print("piazzi:", printable(message), file=sys.stderr)
    return 0


def tables(file: str, as_json: bool = False, **options: Any) -> int:
    found = pz.tables(file, **options)
    if as_json:
        print(json.dumps({"tables": found.to_dicts()}))
        return 0
    for number, place, title, rows, columns in found.iter_rows():
        heading = ", ".join(filter(None, [place, title and repr(title), f"{rows:,} row{'s' * (rows != 1)}"]))
        print(legible(printable(f"{number}  {heading}")), legible(printable(f"   {listed(columns)}")), sep="\n")
    return 0


def models(as_json: bool = False) -> int:
    if as_json:
        print(json.dumps({"models": [entry._asdict() for entry in pz.models()]}))
        return 0
    width = max(len(entry.name) for entry in pz.models())
    for name, formula, description in pz.models():
        print(f"{name:{width}}  {formula}\n{'':{width}}  {description}")
    return 0


def compile() -> int:
    from piazzi.cli.compiling import compile_all

    print(compile_all())
    return 0


def serve(**options: Any) -> int:
    from piazzi.serve import run

    run(**options)
    return 0
