"""Pictures of a fit, as Matplotlib figures. They are drawn without pyplot, and change no settings."""

from __future__ import annotations

import inspect
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from piazzi.atomic import write_atomically
from piazzi.errors import DataError, FormulaError
from piazzi.formula.names import suggest
from piazzi.pipeline.estimation import Estimation
from piazzi.present.names import equations
from piazzi.present.plots import checks, contours, curves, geometry, likelihood, spectra
from piazzi.present.plots.canvas import new_picture
from piazzi.solve.solution import Solution

# Each takes a picture to draw on, the problem, the solution, and its own options by keyword.
KINDS: dict[str, Callable[..., None]] = {
    "fit": curves.fit,
    "effects": curves.effects,
    "nyquist": spectra.nyquist,
    "bode": spectra.bode,
    "diagnostics": checks.diagnostics,
    "residuals": checks.residuals,
    "qq": checks.qq,
    "spread": checks.spread,
    "leverage": checks.leverage,
    "contours": contours.contours,
    "history": contours.history,
    "likelihood": likelihood.likelihood,
    "squares": geometry.squares,
    "projection": geometry.projection,
}
_OTHER_NAMES = {"contour": "contours", "objective": "contours", "path": "contours", "profile": "likelihood"}
_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp", "tif", "tiff")
_DOTS_PER_INCH = 200


def plot(problem: Estimation, solution: Solution, kind: str = "fit", **options: Any) -> Figure:
    """Every kind also takes `title`, and `size` as (width, height) in inches, or the user's `ax`."""
    draw = KINDS.get(_OTHER_NAMES.get(kind, kind)) if isinstance(kind, str) else None
    if draw is None:
        raise FormulaError(f"There is no plot of the kind {kind!r}.", suggest(str(kind), list(KINDS), "kinds"))
    known = [*list(inspect.signature(draw).parameters)[3:], "title", "size", "ax"]
    for name in options:
        if name not in known:
            raise FormulaError(f"The {kind} plot has no option {name!r}.", suggest(name, known, "options"))
    picture = new_picture(options.pop("size", None), options.pop("ax", None))
    title = [options.pop("title")] if "title" in options else [] if picture.borrowed else equations(problem.model)
    with np.errstate(all="ignore"):
        draw(picture, problem, solution, **options)
    return picture.finished(title)


def picture_format(path: str | os.PathLike[str]) -> str:
    """The format that a file's name asks for."""
    form = Path(path).suffix[1:].lower()
    if form not in _FORMATS:
        raise DataError(
            f"Cannot tell which kind of picture {os.fspath(path)!r} should be.",
            f"End the name with one of {', '.join('.' + known for known in _FORMATS)}.",
        )
    return form


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=picture_format(path), dpi=_DOTS_PER_INCH)
    write_atomically(path, content.getvalue())
