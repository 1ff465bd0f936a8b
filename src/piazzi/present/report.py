"""The report: one HTML file that needs nothing else, with the verdict first."""

from __future__ import annotations

import base64
import contextlib
import io
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from piazzi import __version__
from piazzi.atomic import write_atomically
from piazzi.errors import FitError
from piazzi.formula.model import Model
from piazzi.formula.peaks import peaks_of
from piazzi.inference.coefficients import covariance
from piazzi.inference.estimate import Estimate
from piazzi.inference.goodness import has_scatter
from piazzi.inference.refits import gathered
from piazzi.kernels.rows import AbsentRows
from piazzi.model.parameters import UNBOUNDED
from piazzi.pipeline.estimation import Estimation
from piazzi.present import html
from piazzi.present.html import text
from piazzi.present.mathml import typeset
from piazzi.present.names import data_names
from piazzi.present.plots import plot
from piazzi.present.plots.curves import has_effects
from piazzi.present.plots.plot_data import is_defined_between_rows
from piazzi.present.summary import Summary, summarise_fit
from piazzi.solve.optimum import Finding
from piazzi.solve.solution import Solution

_MOST_CORRELATED = 8  # Parameters. A larger table says nothing at a glance.
_CHECKS = {
    "residuals": "<b>Any pattern?</b> The residuals should scatter about zero, with no bend.",
    "qq": "<b>Normal errors?</b> Then nearly all points lie within the band.",
    "spread": "<b>Even scatter?</b> A rising trend calls for weights, or for another family.",
    "leverage": "<b>Any row too strong?</b> One beyond a Cook's distance of 0.5 moves the fit by itself.",
}
_STYLE = """
body { max-width: 780px; margin: 0 auto; padding: 28px 18px; background: #fff; color: #1c2330;
  font: 15px system-ui, -apple-system, "Segoe UI", "Liberation Sans", sans-serif; }
h1, h2 { color: #626c7c; font-size: 12px; letter-spacing: .07em; text-transform: uppercase; break-after: avoid; }
h2 { margin: 2.4em 0 .9em; padding-top: 1.2em; border-top: 1px solid #d9dde4; }
.formula { padding: .4em 0; overflow: auto hidden; font-size: 22px; line-height: 1.9; }
math { padding: .15em 0;
  font-family: "STIX Two Math", "Cambria Math", "Latin Modern Math", "DejaVu Math TeX Gyre", math; }
.formula div { margin: .25em 0; font-size: .85em; }
mtd { text-align: left; }
.piazzi code { font-size: .92em; }
.piazzi table { min-width: 100%; }
.correlations table { min-width: 0; }
img { display: block; width: 100%; height: auto; }
figure { margin: 0; break-inside: avoid; }
figcaption { margin-bottom: .3em; font-size: 13.5px; }
.checks { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(300px, 100%), 1fr));
  gap: 20px; align-items: end; }
.narrow { display: none; }
footer { margin-top: 3em; font-size: 13px; }
@media screen and (max-width: 520px) {
  .formula { font-size: 17px; }
  .piazzi table { font-size: 13px; }
  /* Intervals wrap, since a p-value cut off at the edge would read as another number. */
  .piazzi table td, .piazzi table th { padding-left: .7em; white-space: normal; overflow-wrap: normal; }
  .piazzi table td:not(:nth-child(4)) { white-space: nowrap; }
  .wide { display: none; } .narrow { display: block; }
}
"""


def report(
    problem: Estimation, solution: Solution, findings: tuple[Finding, ...], path: str | os.PathLike[str] | None,
    method: str, derived: Sequence[Estimate] = (),
) -> str:  # fmt: skip
    summary = summarise_fit(problem, solution, findings, method, derived)
    return _page_of(problem.model, summary, [*_pictures(problem, solution), *_correlations(solution)], path)


def batch_report(model: Model, summary: Summary, grid: Figure | None, path: str | os.PathLike[str] | None) -> str:
    picture = [f"<h2>Data and fits</h2>{_image_html(grid, 'A small plot of each curve')}"] if grid else []
    return _page_of(model, summary, ["<style>body { max-width: 1280px; }</style>", *picture], path)


def _page_of(model: Model, summary: Summary, sections: Sequence[str], path: str | os.PathLike[str] | None) -> str:
    """The summary, and after it these sections of HTML."""
    formula = typeset(model.text, data_names(model))
    typed = f"<code>{html.title_html(summary)}</code>"
    parts = [
        "<h1>Fit report</h1>",
        f'<div class="formula">{formula}</div><p class="quiet">{typed}</p>'
        if formula
        else f'<div class="formula">{typed}</div>',
        html.roles_html(summary),
        "<h2>Verdict</h2>",
        html.findings_html(summary) or '<p class="sound">No warnings.</p>',
        "<h2>Estimates</h2>",
        html.estimates_html(summary),
        html.figures_html(summary),
        *(f"<h2>{text(table.title)}</h2>{html.table_html(table.header, table.rows)}" for table in summary.tables),
        *sections,
        f'<footer class="quiet">Piazzi {__version__}</footer>',
    ]
    body = "\n".join(parts)
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{text(summary.title[:200])}</title>
<style>{html.STYLE}{_STYLE}</style>
</head>
<body class="piazzi">
{body}
</body>
</html>
"""
    if path is not None:
        write_atomically(path, page.encode())
    return page


def _pictures(problem: Estimation, solution: Solution) -> Iterator[str]:
    yield "<h2>Data and fit</h2>"
    if isinstance(problem.rows, AbsentRows):
        yield f'<p class="quiet">There are no plots: they need the rows, and {text(problem.rows.reason)}.</p>'
        return
    problem = gathered(problem)  # A stream is read once for all of the pictures.
    words = "The data with the fit, and the residuals below"
    system = problem.model.system
    options = {"estimates": False, "states": bool(system and system.dynamics)}
    options["components"] = bool(peaks_of(problem.model)) and solution.link == "identity"
    yield _image(problem, solution, "fit", words, "wide", **options)
    # Phones get their own, since the labels of the wide one would shrink with it.
    panels = max(len(system.outputs), len(system.dynamics.states) if system.dynamics else 0) if system else 1
    yield _image(problem, solution, "fit", words, "narrow", size=(4.3, 1.6 + 3 * min(panels, 12)), **options)
    numbers = [name for name in problem.model.variables if name not in problem.coding.levels]
    has_curves = len(numbers) > 1 and not problem.evaluator.coupled and is_defined_between_rows(problem, solution)
    if has_curves and has_effects(problem):
        yield "<h2>Each predictor</h2>" + _image(problem, solution, "effects", "The effect of each predictor")
    if not (has_scatter(solution) and solution.dof > 0):  # An exact fit leaves nothing to check.
        return
    with contextlib.suppress(FitError):
        normal = problem.noise.support == UNBOUNDED
        figures = [
            f"<figure><figcaption>{caption}</figcaption>{_image(problem, solution, kind, f'The {kind} plot')}</figure>"
            for kind, caption in _CHECKS.items()
            if normal or kind in ("residuals", "leverage")
        ]
        yield f'<h2>Checks</h2><div class="checks">{"".join(figures)}</div>'


def _image(problem: Estimation, solution: Solution, kind: str, words: str, screen: str = "", **options: Any) -> str:
    return _image_html(plot(problem, solution, kind, title=None, **options), words, screen)


def _image_html(figure: Figure, words: str, screen: str = "") -> str:
    content = io.BytesIO()
    figure.savefig(
        content,
        format="png",
        dpi=min(180, 3000 / figure.get_figwidth()),
        metadata={"Software": None},
        pil_kwargs={"compress_level": 4},
    )
    source = "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
    return f'<img class="{screen}" alt="{words}" src="{source}">'


def _correlations(solution: Solution) -> Iterator[str]:
    names, errors = list(solution.stderr), np.array(list(solution.stderr.values()))
    shown = np.flatnonzero(errors > 0)
    if not 2 <= len(shown) <= _MOST_CORRELATED:
        return
    with np.errstate(all="ignore"):
        matrix = covariance(solution) / errors / errors[:, None]
    if np.isfinite(matrix[np.ix_(shown, shown)]).all():
        rows = [[names[i], *(f"{matrix[i, j]:z.3f}" if j < i else "" for j in shown[:-1])] for i in shown[1:]]
        table = html.table_html(["", *(names[j] for j in shown[:-1])], rows)
        yield f'<h2>Correlations of the estimates</h2><div class="correlations">{table}</div>'
