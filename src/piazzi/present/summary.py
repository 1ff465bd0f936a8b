"""The contents of a report, as text cells that the terminal, the notebook and the page all lay out."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from piazzi.data.dependence import CLUSTER
from piazzi.formula.design import level_label
from piazzi.formula.model import Model
from piazzi.formula.names import listed
from piazzi.inference.adjusted import adjusted_r2
from piazzi.inference.coefficients import Coefficient, coefficients
from piazzi.inference.confint import Confidence, confint
from piazzi.inference.estimate import NUMBERS, Estimate
from piazzi.inference.goodness import goodness
from piazzi.inference.peaks import peak_rows
from piazzi.inference.region import LEVEL
from piazzi.inference.rounding import interval_text, probability, significant, to_uncertainty, with_error
from piazzi.noise.base import NoiseOptions
from piazzi.pipeline.estimation import Estimation
from piazzi.pipeline.scales import OWN_SCALES
from piazzi.present.names import data_names, heading
from piazzi.solve.optimum import Finding
from piazzi.solve.solution import Solution


class Listing(NamedTuple):
    """A further table of a report."""

    title: str
    header: list[str]
    rows: list[list[str]]


class Summary(NamedTuple):
    title: str  # With a line for each equation.
    roles: list[tuple[str, str]]  # Which names were data, which parameters, and so on.
    notes: list[str]
    findings: tuple[Finding, ...]
    header: list[str]
    estimates: list[list[str]]
    figures: list[tuple[str, str]]
    errors: str
    intervals: str = ""  # How they were found, unless they follow from the standard errors.
    tables: Sequence[Listing] = ()

    @property
    def methods(self) -> list[str]:
        """The closing lines."""
        return [line for line in (self.intervals, self.errors) if line]


def summarise_fit(
    problem: Estimation,
    solution: Solution,
    findings: tuple[Finding, ...],
    method: str,
    derived: Sequence[Estimate] = (),
) -> Summary:
    """`method` is that of the intervals."""
    model = problem.model
    roles = [
        *_name_roles(model),
        ("parameters", listed(model.parameters, str)),
        ("readings" if model.is_stacked else "rows", f"{solution.nobs:,}"),
    ]
    roles += option_roles(problem)
    if solution.link != "identity":
        roles.append(("link", solution.link))

    penalised = problem.parameters.penalised
    header = ["", "estimate", "std. error", "95% credible interval" if penalised else "95% interval", "p"]
    confidence = confint(problem, solution, LEVEL, method)
    rows = coefficients(problem, solution, LEVEL, confidence.intervals)
    estimates = [_cells(row, row.parameter in problem.parameters.fixed) for row in rows]
    width = len(header) - penalised
    return Summary(
        title=heading(model),
        roles=roles,
        notes=[*problem.notes, *coding_notes(problem)],
        findings=findings,
        header=header[:width],
        estimates=[row[:width] for row in estimates],
        figures=_figures(problem, solution),
        errors=f"Standard errors: {solution.errors}.",
        intervals=_method(problem, confidence),
        tables=[table for table in (_peak_table(problem, solution), _derived_table(derived, header)) if table.rows],
    )


def _peak_table(problem: Estimation, solution: Solution) -> Listing:
    rows = peak_rows(problem, solution)
    names = [name for name in rows[0] if not name.endswith("_stderr")] if rows else []

    def cell(row: dict[str, Any], name: str) -> str:
        return with_error(row[name], row[f"{name}_stderr"]) if f"{name}_stderr" in row else str(row[name])

    return Listing("Peaks", names, [[cell(row, name) for name in names] for row in rows])


def _derived_table(derived: Sequence[Estimate], header: list[str]) -> Listing:
    rows = [
        Coefficient(each.name, each.value, each.stderr, math.nan, math.nan, each.low, each.high) for each in derived
    ]
    return Listing("Derived", ["derived", *header[1:4]], [_cells(row, False)[:4] for row in rows])


def _name_roles(model: Model) -> list[tuple[str, str]]:
    """Which names are data; and in a system, which are states, and which of the data are fitted."""
    system, roles = model.system, {"data": data_names(model)}
    if system and system.dynamics:
        roles["states"] = tuple(state.name for state in system.dynamics.states)
    if system and (system.dynamics or len(system.responses) > 1):
        roles["responses"] = system.responses
    return [(role, listed(names, str)) for role, names in roles.items()]


def _cells(row: Coefficient, fixed: bool) -> list[str]:
    value = "undetermined" if math.isnan(row.estimate) else to_uncertainty(row.estimate, row.stderr)
    if fixed:
        return [row.parameter, value, "fixed", "", ""]
    error = "n/a" if math.isnan(row.stderr) else to_uncertainty(row.stderr, row.stderr, row.estimate)
    ends = interval_text(row.estimate, row.stderr, row.low, row.high)
    return [row.parameter, value, error, ends, probability(row.p_value)]


def _method(problem: Estimation, confidence: Confidence) -> str:
    if problem.noise.options.correlation and not confidence.unchecked:
        name = {"wald": "Wald's", "profile": "profile likelihood", "bootstrap": "bootstrap percentiles"}
        return f"Intervals: {name[confidence.method]}, widened for the uncertainty of rho."
    if confidence.method == "wald":
        return confidence.unchecked and f"Intervals: Wald's, which may be too narrow, since {confidence.unchecked}."
    profile = "profile posterior" if problem.parameters.penalised else "profile likelihood"
    return f"Intervals: {profile if confidence.method == 'profile' else 'bootstrap percentiles'}."


def option_roles(problem: Estimation) -> list[tuple[str, str]]:
    """The options that were given, and that change what is minimised."""
    roles = [(problem.weights.option, problem.weights.text or "an array")] if problem.weights else []
    options: dict[str, Any] = problem.noise.options._asdict() | {"ridge": problem.parameters.ridge, "x_sigma": {}}
    if options.pop("covariance"):
        roles = [("sigma", "a covariance matrix")]
    if options["cluster"] == CLUSTER:
        options["cluster"] = "an array"
    return roles + [
        (name, str(value)) for name, value in options.items() if value != NoiseOptions._field_defaults.get(name)
    ]


def as_json(
    problem: Estimation,
    solution: Solution,
    findings: tuple[Finding, ...],
    method: str,
    derived: Sequence[Estimate] = (),
) -> dict[str, Any]:
    """The fit as strict JSON values: what is not finite is null."""
    confidence = confint(problem, solution, LEVEL, method)
    return strict(
        {
            "model": problem.model.text,
            **({"name": problem.model.name} if problem.model.name else {}),
            "data": data_names(problem.model),
            "params": solution.params,
            "stderr": solution.stderr,
            "errors": solution.errors,
            "intervals": confidence.intervals,
            "interval_method": "unchecked wald" if confidence.unchecked else confidence.method,
            "nobs": solution.nobs,
            "dof": solution.dof,
            "rss": solution.rss,
            "loglik": solution.loglik,
            **goodness(solution)._asdict(),
            "r2_adjusted": adjusted_r2(problem, solution).r2,
            **solution.figures,
            **({} if (lags := problem.noise.options.lags) is None else {"lags": lags}),
            **({"clusters": int(solution.error_dof) + 1} if solution.error_dof else {}),
            **({"peaks": peaks} if (peaks := peak_rows(problem, solution)) else {}),
            **(
                {"derived": {each.name: {key: getattr(each, key) for key in NUMBERS} for each in derived}}
                if derived
                else {}
            ),
            **_excluded_fields(problem),
            "findings": [finding._asdict() for finding in findings],
            "notes": [*problem.notes, *coding_notes(problem)],
        }
    )


def strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: strict(inner) for key, inner in value.items()}
    if isinstance(value, (list, tuple)):
        return [strict(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _excluded_fields(problem: Estimation) -> dict[str, Any]:
    found = problem.excluded
    return {"excluded": {"where": found.where or None, "exclude": found.exclude, "count": found.total}} if found else {}


def excluded_notes(problem: Estimation) -> list[str]:
    if not (found := problem.excluded) or not (found.where or found.exclude):
        return []
    ways = [f"row{'s' * (len(found.exclude) > 1)} {listed(found.exclude, str)}"] if found.exclude else []
    if found.where:
        ways.append("the rows outside a mask" if found.where == "an array" else f"the rows that fail {found.where}")
    total = f" ({found.total:,} in all)" * bool(found.where)
    return [f"Excluded by choice: {', and '.join(ways)}{total}."]


def coding_notes(problem: Estimation) -> list[str]:
    coding = problem.coding
    notes = [
        f"{name} is in days since {origin.date() if origin.time() == dt.time() else origin}."
        for name, origin in coding.origins.items()
    ]
    notes += excluded_notes(problem)
    notes += [f"{name} is in seconds." for name in coding.seconds]
    for name, levels in coding.levels.items():
        if name in problem.model.responses:
            notes.append(f"The model gives the probability that {name} is {level_label(levels[-1])}.")
        elif name in problem.model.predictors:
            first = coding.from_reference(name)[0]
            role = "first" if first == levels[0] else "reference"
            notes.append(f"{name} is a category with {len(levels):,} levels; the {role} is {level_label(first)}.")
    return notes


def _figures(problem: Estimation, solution: Solution) -> list[tuple[str, str]]:
    good = goodness(solution)
    nines = 0 if not 0.9 < good.r2 < 1 else int(-math.log10(1 - good.r2))
    figures = [("χ²" if problem.known_scale else "RSS", significant(solution.rss))]
    if problem.known_scale:
        figures.append(("χ²/dof", significant(good.sigma**2, 4)))
    elif problem.weights and problem.weights.text == OWN_SCALES:  # Which makes the RSS the count of readings.
        figures = []
    else:
        figures += [("RMSE", significant(good.rmse, 4)), ("σ", significant(good.sigma, 4))]
    if problem.model.predictors and not (problem.model.system and problem.model.system.surface):
        figures.append(("R²", significant(good.r2, min(max(5, nines + 2), 15))))
        if problem.model.kind == "regression" and problem.noise.quadratic:
            adjusted = adjusted_r2(problem, solution)
            figures.append((adjusted.label, significant(adjusted.r2, min(max(5, nines + 2), 15))))
    figures += [
        (f"σ of {name.removeprefix('sigma of ')}", significant(value, 4))
        if name.startswith("sigma of ")
        else (name.replace("_", " "), significant(value))
        for name, value in solution.figures.items()
    ]
    aic = f"{good.aic:.2f}" if math.isfinite(good.aic) else "n/a"
    return [*figures, ("dof", f"{round(solution.dof, 2):,}".removesuffix(".0")), ("AIC", aic)]
