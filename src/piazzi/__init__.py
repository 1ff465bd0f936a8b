"""Piazzi: type a formula, give it data, and get the right fit with honest uncertainties."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from piazzi.errors import DataError, FitError, FormulaError, PiazziError

if TYPE_CHECKING:
    from piazzi.api import fit
    from piazzi.data.files import read
    from piazzi.result import Fit
    from piazzi.solve.solution import Finding

__version__ = "0.1.0"
__all__ = ["DataError", "Finding", "Fit", "FitError", "FormulaError", "PiazziError", "fit", "read"]

# Each name is imported on first use, so that `import piazzi` loads no heavy library.
_HOMES = {"fit": "api", "read": "data.files", "Fit": "result", "Finding": "solve.solution"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'piazzi' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"piazzi.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
