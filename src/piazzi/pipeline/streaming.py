"""Fit a file, a LazyFrame or a Dask DataFrame: load it if it is small, and stream it if not."""

from __future__ import annotations

import os
from functools import partial
from typing import NamedTuple

import numpy as np

from piazzi.data.coding import is_worded
from piazzi.data.decoding import Batch, Decoder
from piazzi.data.feeds import Feed, LocalFeed
from piazzi.data.scan import Scan, scan_of
from piazzi.data.stream import Stream
from piazzi.data.tables import DaskTable, FileTable, LazyTable
from piazzi.errors import DataError, FormulaError, PiazziError
from piazzi.formula.graph import ONE, Node, columns_in
from piazzi.formula.model import HIDDEN
from piazzi.formula.regression import Regression
from piazzi.kernels.passes import QrSummary
from piazzi.kernels.statistics import MEAN
from piazzi.model.baseline import baseline_of, baseline_summary
from piazzi.model.parameters import Settings, checked
from piazzi.model.problem import Problem
from piazzi.noise.registry import CHOICES, KINDS
from piazzi.pipeline.prepare import Specification, load_problem, loaded, none_usable
from piazzi.solve.least_squares import is_linear, require_enough_rows, within_bounds
from piazzi.solve.linear import SQUARABLE, linear_plan
from piazzi.solve.moments import Design, Moments, moments_of, redundant_suffices
from piazzi.solve.patterns import is_rounding
from piazzi.solve.solution import Solution, Solver, least_squares_solution

MEGABYTES = 128  # Of the columns that a model uses. More than this is streamed.
_IF_NEEDED = 8  # Times as much is loaded for a solver that cannot stream.
_UNTRACED = "a function that could not be traced"  # It may look across rows, as np.cumsum does.


def memory_limit() -> float:
    """In bytes."""
    setting = os.environ.get("PIAZZI_MEMORY_MB") or str(MEGABYTES)
    try:
        if float(setting) >= 0:
            return float(setting) * 1e6
    except ValueError:
        pass
    raise PiazziError(f"PIAZZI_MEMORY_MB is {setting!r}.", "Set it to a number of megabytes, or unset it.")


def fit_source(
    table: FileTable | LazyTable | DaskTable, plan: Specification, stream: bool | None, solver: Solver
) -> tuple[Problem, Solution]:
    source = _loaded_or_feed(table, plan, stream)
    if isinstance(source, Problem):
        return solver(source)
    problem, moments = _first_pass(source, plan)
    solution = None if moments is None else _from_moments(problem, moments)
    return solver(problem) if solution is None else (problem, solution)


def _loaded_or_feed(
    table: FileTable | LazyTable | DaskTable, plan: Specification, stream: bool | None
) -> Problem | Feed:
    if stream not in (None, True, False):
        raise FormulaError(f"stream is {stream!r}.", "Give True or False, or leave it out to decide by size.")
    if stream is not None and not stream:
        return load_problem(table, plan)
    option, decoder = _option_that_needs_rows(plan, stream), Decoder(plan.roles, plan.all_weights)
    if option and (stream or isinstance(table, DaskTable)):
        raise _cannot_stream(option, "")
    if isinstance(table, DaskTable):
        from piazzi.data.cluster import DaskFeed

        for name in plan.arrays:
            raise DataError(f"{name.lstrip(HIDDEN)} is an array, but the rows are on a cluster.", "Make it a column.")
        return DaskFeed(table, plan.needed, decoder)
    feed, limit = LocalFeed(table, plan.needed, plan.arrays, decoder), memory_limit() * (_IF_NEEDED if option else 1)
    if stream:
        return feed
    small_file = isinstance(table, FileTable) and table.file.size <= limit
    if small_file and table.is_bulky:  # type: ignore[union-attr]
        return load_problem(table, plan)
    try:
        columns = feed.whole(limit)
    except DataError:
        if not small_file:
            raise
        return load_problem(table, plan)  # What is a fault in one batch may be none in the whole column.
    if columns is not None:
        return loaded(columns, plan, table.notes)
    if option:
        feed.close()
        raise _cannot_stream(option, f", and these take more than {limit / 1e6:,.0f} MB")
    return feed


def _option_that_needs_rows(plan: Specification, stream: bool | None) -> str:
    settings = plan.settings
    if getattr(plan.draft, "blackbox", None) and not stream:
        return _UNTRACED
    if plan.x_sigmas:
        return "x_sigma"
    if settings.quantile is not None:
        return "quantile"
    chosen = {f'{option}="{getattr(settings, option)}"' for option in CHOICES}
    return next(
        (option for kind in KINDS if "stream" not in kind.takes for option in kind.chosen_by if option in chosen), ""
    )


def _cannot_stream(option: str, reason: str) -> DataError:
    other = "stream=True if it treats each row on its own" if option == _UNTRACED else "fit a sample of the rows"
    return DataError(
        f"A fit with {option} needs all the rows in memory{reason}.", f"Give stream=False to load them, or {other}."
    )


class _FirstPass(NamedTuple):
    """All that the first pass gathers."""

    scan: Scan
    filled: frozenset[str]  # The columns that have a value somewhere.
    baseline: QrSummary | None = None
    moments: Moments | None = None

    def merge(self, other: _FirstPass) -> _FirstPass:
        scan, filled = self.scan.merge(other.scan), self.filled | other.filled
        if not (self.scan.used and other.scan.used):
            return _FirstPass(scan, filled, *(self if self.scan.used else other)[2:])
        baseline = self.baseline.merge(other.baseline) if self.baseline and other.baseline else None
        try:
            moments = self.moments.merge(other.moments) if self.moments and other.moments else None
        except FormulaError:  # With a column for every level the model may break a rule that it keeps without.
            moments = None
        return _FirstPass(scan, filled, baseline, moments)


def _first_pass_of(left: Node, weight: Node, design: Design | None, batch: Batch) -> _FirstPass:
    rows, levels, scan = batch.rows, batch.coding.levels, scan_of(batch)
    if not rows.count:
        return _FirstPass(scan, batch.filled)
    baseline = moments = None
    if (weight is not ONE or left.op != "column") and not any(is_worded(levels.get(n, ())) for n in columns_in(left)):
        baseline = baseline_summary(left, weight, rows)
    # Which parameters there are to hold is not known before all the levels are.
    if design is not None and not (levels and design.fixed):
        try:
            moments = moments_of(design, levels, rows, rows.statistics[:, MEAN], exact=False)
        except FormulaError:
            moments = None
    return _FirstPass(scan, batch.filled, baseline, moments)


def _first_pass(feed: Feed, plan: Specification) -> tuple[Problem, Moments | None]:
    left, weight = plan.draft.left, plan.weights.root_weight if plan.weights else ONE
    scan, filled, baseline, moments = feed.fold(
        partial(_first_pass_of, left, weight, _design(plan, weight)), _FirstPass.merge
    )
    if not scan.used:
        raise none_usable(scan.length, [name for name in scan.names if name not in filled])
    rows = Stream(feed, scan, {} if baseline is None else {(left, weight): baseline})
    return plan.problem(rows, scan.coding, scan.length - scan.used, feed.notes), moments


def _design(plan: Specification, weight: Node) -> Design | None:
    """The model, if its moments are all that its fit needs."""
    draft, settings = plan.draft, plan.settings
    # Levels may add to a ~ formula's parameters, so for now any name passes. The rest fails before a row is read.
    named = (*settings.start, *settings.bounds, *settings.fixed, *settings.prior)
    settings = checked(settings, named if isinstance(draft, Regression) else draft.parameters)
    if settings._replace(start={}, bounds={}, fixed={}, seed=0) != Settings() or plan.function:
        return None
    if isinstance(draft, Regression) or is_linear(draft, tuple(n for n in draft.parameters if n not in settings.fixed)):
        return Design(draft, weight, (*plan.needed, *plan.arrays), settings.fixed)
    return None


def _from_moments(problem: Problem, moments: Moments) -> Solution | None:
    """None if the rows must be read again: to refine an answer that is short of digits, or to respect a bound."""
    require_enough_rows(problem, len(problem.free))
    baseline, plan = baseline_of(problem), linear_plan(problem)
    try:
        gram, values = moments.gram_for(plan), moments.values(plan)
    except FormulaError:
        return None
    *squares, misfit = gram[0].diagonal().tolist()
    if not (sum(squares) + misfit < SQUARABLE[1] and min(squares, default=1.0) > SQUARABLE[0]):
        return None
    result = plan.solve(gram, values)
    if moments.loose and not redundant_suffices(result, len(plan.free), gram, baseline.size):
        return None
    # The RSS is what is left when terms of this size cancel, each with an error of about 1e-31.
    terms = float(np.abs(result.coefficients - values[: len(squares)]) @ np.sqrt(squares))
    exact_rss = result.rss > 1e-19 * (terms * terms + misfit) or is_rounding(result.rss, baseline.size)
    if not (exact_rss and result.inflation < 1e14):
        return None
    solution = least_squares_solution(problem, *plan.coordinates(result, values), result.rss, baseline, (result.rss,))
    return solution if within_bounds(problem, solution) else None
