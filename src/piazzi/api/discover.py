"""`pz.discover`: fit the whole catalogue, and prefer the simplest model that the data supports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from piazzi.api.options import DiscoverOptions, make_request, spelt_out
from piazzi.choice.candidates import MISFIT_CODES, ROUNDING, Candidate, fit_candidates
from piazzi.choice.criteria import charge, sign_charge
from piazzi.choice.ranking import Ranked, Ranking
from piazzi.choice.scatter import discounted, growing_variances
from piazzi.errors import DataError, FormulaError
from piazzi.formula.catalogue import bind_from, find_entry, models
from piazzi.formula.names import listed
from piazzi.formula.tokens import quote
from piazzi.model.parameters import UNCONSTRAINED
from piazzi.pipeline.estimation import Estimation
from piazzi.pipeline.prepare import load_problem, open_data
from piazzi.pipeline.verdict import other_tables
from piazzi.results.fit import parts_of

_ONE_MODEL_ONLY = (
    "start", "bounds", "fixed", "prior", "ridge", "parameters", "by", "shared", "x_sigma", "method", "firth", "stream",
)  # fmt: skip
_FEWEST_ROWS = 3
_FAR = 10  # Ranges of x from zero, as years and timestamps are.
_CLOSE = 6.0  # A difference of scores that is odds of 20 to 1.


@spelt_out(DiscoverOptions)
def discover(
    data: Any, x: str | None = None, y: str | Sequence[str] | None = None, *, models: Sequence[str] | None = None,
    **options: Unpack[DiscoverOptions],
) -> Ranking:  # fmt: skip
    """Fit the catalogue's models to y against x, and rank them: a sequence of `Fit`, best first.

    `x` and `y` may be left out when the data has two columns. `models` limits the choice to these names,
    and has each of them fitted in full, however far behind.
    `sigma`, `weights`, `family`, `df`, `dispersion`, `origin`, `seed` and the options of `pz.read` are as for `pz.fit`.
    """
    _refuse_options(options)
    request = make_request({**options, "x": x, "y": y})
    problem = load_problem(*open_data("line", data, request), UNCONSTRAINED)
    if not problem.noise.rankable:
        cause = "Discovery does not rank fits by a robust loss, by absolute deviations or by a quantile."
        raise FormulaError(cause, 'For data with outliers, use family="student".')
    (x,), (y,) = problem.model.predictors, problem.model.responses
    _require_a_curve(problem, x)
    low, high = problem.column_range(x)
    origin = low if min(abs(low), abs(high)) > _FAR * (high - low) else 0.0
    choices = [bind_from(name, x, y, origin) for name in _names(models)]

    left_out: dict[str, str] = {}
    found = fit_candidates(problem, choices, models is not None, left_out)
    leader = min(found, key=lambda candidate: candidate.score)
    variances = growing_variances(leader)
    if variances is not None:
        found = [discounted(candidate, leader, variances) for candidate in found]
    ranked = _ranked(found, left_out)
    notes = (*(finding.message for finding in other_tables(problem)), *_notes(ranked, x, y, variances is not None))
    return Ranking(tuple(ranked), notes, left_out)


def _names(chosen: Sequence[str] | None) -> list[str]:
    """In the catalogue's order, which settles ties."""
    if chosen is None:
        return [entry.name for entry in models()]
    wanted = {find_entry(str(name)) for name in ([chosen] if isinstance(chosen, str) else chosen)}
    if not wanted:
        raise FormulaError("`models` is empty.", "Name some from `piazzi models`, or leave it out to try them all.")
    return [entry.name for entry in models() if entry in wanted]


def _refuse_options(options: Mapping[str, Any]) -> None:
    for name in _ONE_MODEL_ONLY:
        value = options.get(name)
        if not (
            value is None or (isinstance(value, (bool, str, dict, list, tuple)) and (not value or value == "auto"))
        ):
            raise FormulaError(f"`{name}` needs one model, and discovery tries many.", "Leave it out, or name a model.")


def _require_a_curve(problem: Estimation, x: str) -> None:
    if problem.rows.count < _FEWEST_ROWS:
        raise DataError(
            f"Too few rows to choose a model: the data has {problem.rows.count}, and {_FEWEST_ROWS} are the least.",
            "Add data, or name a model.",
        )
    low, high = problem.column_range(x)
    if low == high:
        raise DataError(f"{x!r} is {low:g} in every row, so there is no curve to find.", "Choose another column as x.")


def _ranked(found: list[Candidate], left_out: dict[str, str]) -> list[Ranked]:
    """Each distinct curve once, under its simplest name, in order of score."""
    distinct: list[tuple[Candidate, list[str]]] = []
    for candidate in sorted(found, key=lambda c: (len(c.fit.params), sign_charge(c.fit))):
        twin = next((pair for pair in distinct if _same_curve(pair[0], candidate)), None)
        if twin is None:
            distinct.append((candidate, []))
        else:
            twin[1].append(candidate.fit.name)
            left_out[candidate.fit.name] = f"it gives the same curve as {twin[0].fit.name}"
    ranked = [Ranked(candidate.fit, candidate.score, tuple(twins)) for candidate, twins in distinct]
    return sorted(ranked, key=lambda entry: entry.score)


def _same_curve(one: Candidate, other: Candidate) -> bool:
    """Whether the curves are a thousandth of a standard deviation apart, in all rows together."""
    if abs(one.misfit - other.misfit) > 1:
        return False
    gap = one.curve - other.curve
    return bool(gap @ gap <= 1e-6 * one.fit.rss / one.fit.nobs + 10 * ROUNDING * (one.curve @ one.curve))


def _is_rival(entry: Ranked, best: Ranked) -> bool:
    """A larger model that gains nothing can be close behind, so it must earn half of its extra charge."""
    behind = entry.score - best.score
    larger = len(entry.fit.params) > len(best.fit.params)
    return behind < _CLOSE and not (
        larger and 2 * behind > charge(parts_of(entry.fit)[0]) - charge(parts_of(best.fit)[0])
    )


def _notes(ranked: list[Ranked], x: str, y: str, uneven: bool) -> tuple[str, ...]:
    best, notes = ranked[0], []
    rivals = [entry.fit.name for entry in ranked[1:] if _is_rival(entry, best)]
    if rivals:
        notes.append(
            f"The data cannot choose between {best.fit.name!r} and {listed(rivals)}. "
            f"Choose by what you know of the subject, or measure over a wider range of {x}."
        )
    if best.fit.name == "constant":
        notes.append(f"The data does not show that {y} depends on {x} in any of the ways tried.")
    if any(finding.code in MISFIT_CODES for finding in best.fit.findings):
        notes.append(
            "Even the best model leaves more than noise in its residuals, so the true curve may not be listed."
        )
    if uneven:
        notes.append(
            f"The scatter grows with {y}. The ranking allows for that, but the estimates and their errors do not: "
            f'for errors that are a fixed share, give family="gamma" or fit log({quote(y)}), '
            'and for counts family="poisson".'
        )
    return tuple(notes)
