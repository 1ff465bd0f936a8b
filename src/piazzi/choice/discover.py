"""`pz.discover`: fit the whole catalogue, and prefer the simplest model that the data supports."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from piazzi.api import make_request
from piazzi.choice.criteria import charge, has_wrong_sign
from piazzi.choice.ranking import Ranked, Ranking
from piazzi.choice.screening import grid_over, objection
from piazzi.data.tables import as_table
from piazzi.errors import DataError, FitError, FormulaError, PiazziError
from piazzi.formula.catalogue import bind_catalogue, find_entry, models
from piazzi.formula.model import Model
from piazzi.formula.names import listed
from piazzi.inference.prediction import column_range
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.prepare import load, outline
from piazzi.result import Fit
from piazzi.solve.baseline import baseline_of
from piazzi.solve.dispatch import solve
from piazzi.solve.problem import SAMPLE, Problem

_ONE_MODEL_ONLY = (
    "start", "bounds", "fixed", "prior", "ridge", "parameters", "by", "shared", "x_sigma", "method", "firth", "stream",
)  # fmt: skip
_FEWEST_ROWS = 3
_ROUNDING = 1e-26  # An RSS below this share of Σy² is arithmetic, and no reason to prefer a model.
_CLOSE = 6.0  # A difference of scores that is odds of 20 to 1.
_FAR_BEHIND = 50.0  # In -2·log-likelihood on a sample. More rows only widen such a gap.
_FEWEST_REFITS = 5


class _Candidate(NamedTuple):
    fit: Fit
    misfit: float  # -2·log-likelihood.
    curve: Floats  # Weighted, on a sample of the rows.


def discover(
    data: Any, x: str | None = None, y: str | None = None, *, models: Sequence[str] | None = None, **options: Any
) -> Ranking:
    """Fit the catalogue's models to y against x, and rank them: a sequence of `Fit`, best first.

    `x` and `y` may be left out when the data has two columns. `models` limits the choice to these names.
    `sigma`, `weights`, `family`, `df`, `dispersion`, `origin`, `seed` and the options of `pz.read` are as for `pz.fit`.
    """
    _refuse_options(options)
    request = make_request(x=x, y=y, **options)
    table = as_table(data, request.reading)
    problem = load(table, outline("line", table.names, request))
    (x,), (y,) = problem.model.predictors, problem.model.responses
    _require_a_curve(problem, x)
    choices = [bind_catalogue(name, (x, y), x, y) for name in _names(models)]

    left_out: dict[str, str] = {}
    starts: dict[Model, Mapping[str, float]] = {model: {} for model in choices}
    if problem.rows.count > 4 * SAMPLE:
        starts = _shortlist(_fit_all(problem._replace(rows=problem.rows.sample(SAMPLE)), x, starts, left_out), left_out)
    ranked = _ranked(_fit_all(problem, x, starts, left_out), left_out)
    return Ranking(tuple(ranked), _notes(ranked, x, y), left_out)


def _names(chosen: Sequence[str] | None) -> list[str]:
    """In the catalogue's order, which settles ties."""
    if chosen is None:
        return [entry.name for entry in models()]
    wanted = {find_entry(str(name)) for name in ([chosen] if isinstance(chosen, str) else chosen)}
    if not wanted:
        raise FormulaError("`models` is empty.", "Name some from `piazzi models`, or leave it out to try them all.")
    return [entry.name for entry in models() if entry in wanted]


def _refuse_options(options: dict[str, Any]) -> None:
    for name in _ONE_MODEL_ONLY:
        value = options.pop(name, None)
        if not (value is None or value is False or (isinstance(value, (dict, list, tuple)) and not value)):
            if name == "method" and value == "auto":
                continue
            raise FormulaError(f"`{name}` needs one model, and discovery tries many.", "Leave it out, or name a model.")
    if options.get("loss") not in (None, "squared", "absolute") or options.get("quantile") is not None:
        raise FormulaError(
            "Discovery ranks models by likelihood, which robust losses and quantiles lack.",
            'For data with outliers, use family="student".',
        )


def _require_a_curve(problem: Problem, x: str) -> None:
    if problem.rows.count < _FEWEST_ROWS:
        raise DataError(
            f"Too few rows to choose a model: the data has {problem.rows.count}, and {_FEWEST_ROWS} are the least.",
            "Add data, or name a model.",
        )
    low, high = column_range(problem, x)
    if low == high:
        raise DataError(f"{x!r} is {low:g} in every row, so there is no curve to find.", "Choose another column as x.")


def _fit_all(
    problem: Problem, x: str, starts: Mapping[Model, Mapping[str, float]], left_out: dict[str, str]
) -> list[_Candidate]:
    """The sound fits, in the order given. The reasons against the others are added to `left_out`."""
    grid, sample, count = grid_over(problem, x), problem.rows.sample(SAMPLE), problem.rows.count
    least_rss = max(_ROUNDING * baseline_of(problem).size, 1e-300)
    solve_constant = problem._replace(
        model=bind_catalogue("constant", problem.model.columns, x, problem.model.responses[0])
    )
    solve(solve_constant)  # What is wrong with the options or the response is an error, not a reason against a model.
    found = []
    for model, start in starts.items():
        trial = problem._replace(model=model, settings=problem.settings._replace(start=start))
        if len(model.parameters) > max(count - 2, 2):  # With one spare row, some model fits by luck.
            left_out[model.name] = "it has too many parameters for so few rows"
            continue
        try:
            solution = solve(trial)
        except PiazziError as error:
            left_out[model.name] = error.cause[0].lower() + error.cause[1:].rstrip(".")
            continue
        if reason := objection(trial, solution, grid):
            left_out[model.name] = reason
            continue
        curve = evaluate([trial.root_weight * solution.working.curve], sample, solution.working.values)[0]
        found.append(_Candidate(Fit(trial, solution), -2 * solution.loglik, curve))
    if not found:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in list(left_out.items())[:3])
        raise FitError(f"None of the models fits soundly ({reasons}).", "Try more models, or type your own.")
    return _on_one_scale(found, least_rss)


def _on_one_scale(found: list[_Candidate], least_rss: float) -> list[_Candidate]:
    """Keep an exact fit's likelihood finite, and do not let overdispersed counts pay for more parameters."""
    problem = found[0].fit._problem
    if problem.settings.family in ("binomial", "poisson"):
        dispersion = min(found, key=lambda c: c.misfit).fit._solution.scale ** 2
        return [c._replace(misfit=c.misfit / dispersion) for c in found]
    if problem.known_scale:
        return found
    count = problem.rows.count
    if problem.settings.family == "normal" and problem.settings.loss == "squared":
        return [c._replace(misfit=count * math.log(max(c.fit.rss, least_rss))) for c in found]
    exact = min((c.misfit for c in found if c.fit.rss > least_rss), default=0.0) - 100 * count
    return [c if c.fit.rss > least_rss else c._replace(misfit=exact) for c in found]


def _shortlist(found: list[_Candidate], left_out: dict[str, str]) -> dict[Model, Mapping[str, float]]:
    """The models that a sample cannot rule out, with their estimates as starts."""
    misfits = sorted(candidate.misfit for candidate in found)
    limit = max(misfits[0] + _FAR_BEHIND, misfits[:_FEWEST_REFITS][-1])
    left_out.update({c.fit.name: "it was far behind on a sample of the rows" for c in found if c.misfit > limit})
    return {c.fit._problem.model: c.fit.params for c in found if c.misfit <= limit}


def _ranked(found: list[_Candidate], left_out: dict[str, str]) -> list[Ranked]:
    """Each distinct curve once, under its simplest name, in order of score."""
    distinct: list[tuple[_Candidate, list[str]]] = []
    for candidate in sorted(found, key=lambda c: (len(c.fit.params), has_wrong_sign(c.fit))):
        twin = next((pair for pair in distinct if _same_curve(pair[0], candidate)), None)
        if twin is None:
            distinct.append((candidate, []))
        else:
            twin[1].append(candidate.fit.name)
            left_out[candidate.fit.name] = f"it gives the same curve as {twin[0].fit.name}"
    ranked = [Ranked(fit, misfit + charge(fit), tuple(twins)) for (fit, misfit, _), twins in distinct]
    return sorted(ranked, key=lambda entry: entry.score)


def _same_curve(one: _Candidate, other: _Candidate) -> bool:
    """Whether the curves are a thousandth of a standard deviation apart, in all rows together."""
    if abs(one.misfit - other.misfit) > 1:
        return False
    gap = one.curve - other.curve
    return bool(gap @ gap <= 1e-6 * one.fit.rss / one.fit.nobs + 10 * _ROUNDING * (one.curve @ one.curve))


def _is_rival(entry: Ranked, best: Ranked) -> bool:
    """A larger model that gains nothing can be close behind, so it must earn half of its extra charge."""
    behind = entry.score - best.score
    larger = len(entry.fit.params) > len(best.fit.params)
    return behind < _CLOSE and not (larger and 2 * behind > charge(entry.fit) - charge(best.fit))


def _notes(ranked: list[Ranked], x: str, y: str) -> tuple[str, ...]:
    best, notes = ranked[0], []
    rivals = [entry.fit.name for entry in ranked[1:] if _is_rival(entry, best)]
    if rivals:
        notes.append(
            f"The data cannot choose between {best.fit.name!r} and {listed(rivals)}. "
            f"Choose by what you know of the subject, or measure over a wider range of {x}."
        )
    if best.fit.name == "constant":
        notes.append(f"The data does not show that {y} depends on {x} in any of the ways tried.")
    if any(finding.code in ("residual_pattern", "sigma_mismatch") for finding in best.fit.findings):
        notes.append(
            "Even the best model leaves more than noise in its residuals, so the true curve may not be listed."
        )
    return tuple(notes)
