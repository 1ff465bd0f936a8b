"""Piazzi: type a formula, give it data, and get the right fit with honest uncertainties."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from piazzi import forking as _forking  # noqa: F401  It must see every fork from now on.
from piazzi.errors import DataError, FitError, FormulaError, PiazziError

if TYPE_CHECKING:
    from piazzi.api.column_names import column_names
    from piazzi.api.compare import compare
    from piazzi.api.discover import discover
    from piazzi.api.dropin.curve_fit import curve_fit
    from piazzi.api.dropin.linear import lstsq, polyfit, polyval
    from piazzi.api.fit import fit
    from piazzi.api.fit_many import fit_many
    from piazzi.api.load import load
    from piazzi.api.online import Online
    from piazzi.api.projection import project
    from piazzi.data.files import read, tables
    from piazzi.formula.catalogue import models
    from piazzi.inference.estimate import Estimate
    from piazzi.inference.extrapolation import ExtrapolationWarning
    from piazzi.results.fit import Fit
    from piazzi.results.fits import Fits
    from piazzi.solve.optimum import Finding

__version__ = "0.1.0"
__all__ = [
    "DataError", "Estimate", "ExtrapolationWarning", "Finding", "Fit", "FitError", "Fits", "FormulaError",
    "Online", "PiazziError", "column_names", "compare", "curve_fit", "discover", "fit", "fit_many", "load", "lstsq",
    "models", "polyfit", "polyval", "project", "read", "tables",
]  # fmt: skip

# Each name is imported on first use, so that `import piazzi` loads no heavy library.
_HOMES = {
    "Estimate": "inference.estimate",
    "ExtrapolationWarning": "inference.extrapolation",
    "Finding": "solve.optimum",
    "Fit": "results.fit",
    "Fits": "results.fits",
    "Online": "api.online",
    "column_names": "api.column_names",
    "compare": "api.compare",
    "curve_fit": "api.dropin.curve_fit",
    "discover": "api.discover",
    "fit": "api.fit",
    "fit_many": "api.fit_many",
    "load": "api.load",
    "lstsq": "api.dropin.linear",
    "models": "formula.catalogue",
    "polyfit": "api.dropin.linear",
    "polyval": "api.dropin.linear",
    "project": "api.projection",
    "read": "data.files",
    "tables": "data.files",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'piazzi' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"piazzi.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
