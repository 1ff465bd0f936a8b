"""The problem of a file, a LazyFrame or a Dask DataFrame: loaded if it is small, and streamed if not."""

from __future__ import annotations

import contextlib
import datetime as dt
import os
from functools import partial
from typing import NamedTuple

from piazzi.data.coding import is_worded
from piazzi.data.decoding import Chunk
from piazzi.data.feeds import Feed, LocalFeed
from piazzi.data.manners import manners_in
from piazzi.data.scan import Scan, scan_of
from piazzi.data.stream import Stream
from piazzi.data.tables import DaskTable, FileTable, LazyTable
from piazzi.errors import DataError, FormulaError, PiazziError
from piazzi.formula.graph import ONE, Node, columns_in
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.regression import Regression
from piazzi.kernels.passes import ONE_ROW, QrSummary
from piazzi.kernels.statistics import MEAN
from piazzi.model.baseline import baseline_from, baseline_summary
from piazzi.model.parameters import Parameters
from piazzi.model.problem import Problem
from piazzi.pipeline.estimation import Estimation
from piazzi.pipeline.loading import load_problem, loaded, none_usable
from piazzi.pipeline.specification import Specification
from piazzi.solve.linear import gram_key, linear_plan
from piazzi.solve.moments import Design, Moments, moments_of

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


def source_problem(
    table: FileTable | LazyTable | DaskTable, plan: Specification, given: Parameters, stream: bool | None
) -> Estimation:
    try:
        return _source_problem(table, plan, given, stream)
    except DataError as error:
        if other := plan.after_fault(error):
            return source_problem(table, other, given, stream)
        raise


def _source_problem(
    table: FileTable | LazyTable | DaskTable, plan: Specification, given: Parameters, stream: bool | None
) -> Estimation:
    if stream not in (None, True, False):
        raise FormulaError(f"stream is {stream!r}.", "Give True or False, or leave it out to decide by size.")
    solved = bool(plan.system and plan.system.stages)
    if (plan.stacking or solved) and stream:
        raise _cannot_stream("a system" if plan.system else "several columns in `y`", "")
    if plan.stacking or solved or (stream is not None and not stream):
        return load_problem(table, plan, given)
    option = _UNTRACED if not (plan.evaluator.compiled or stream) else "" if plan.noise.streams else plan.noise.name
    decoder = plan.decoder
    if option and (stream or isinstance(table, DaskTable)):
        raise _cannot_stream(option, "")
    if isinstance(table, DaskTable):
        from piazzi.data.cluster import DaskFeed

        for name in plan.arrays:
            raise DataError(f"{name.lstrip(HIDDEN)} is an array, but the rows are on a cluster.", "Make it a column.")
        return _streamed(DaskFeed(table, plan.needed, decoder), plan, given)
    feed, limit = LocalFeed(table, plan.needed, plan.arrays, decoder), memory_limit() * (_IF_NEEDED if option else 1)
    if stream:
        return _streamed(feed, plan, given)
    small_file = isinstance(table, FileTable) and table.file.size <= limit
    if small_file and table.is_bulky:  # type: ignore[union-attr]
        return load_problem(table, plan, given)
    try:
        columns = feed.whole(limit)
    except DataError:
        if not small_file:
            raise
        return load_problem(table, plan, given)  # What is a fault in one batch may be none in the whole column.
    if columns is not None:
        return loaded(columns, plan, given, table.notes)
    if option:
        feed.close()
        raise _cannot_stream(option, f", and these take more than {limit / 1e6:,.0f} MB")
    return _streamed(feed, plan, given)


def _cannot_stream(option: str, reason: str) -> DataError:
    other = "stream=True if it treats each row on its own" if option == _UNTRACED else "fit a sample of the rows"
    return DataError(
        f"A fit with {option} needs all the rows in memory{reason}.", f"Give stream=False to load them, or {other}."
    )


class _FirstPass(NamedTuple):
    """All that the first pass gathers."""

    scan: Scan
    filled: frozenset[str]  # The columns that have a value somewhere.
    origins: frozenset[dt.datetime]  # Those that its batches counted days from.
    excluded: int
    baseline: QrSummary | None = None
    moments: Moments | None = None

    def merge(self, other: _FirstPass) -> _FirstPass:
        seen = (
            self.scan.merge(other.scan),
            self.filled | other.filled,
            self.origins | other.origins,
            self.excluded + other.excluded,
        )
        if not (self.scan.used and other.scan.used):
            return _FirstPass(*seen, *(self if self.scan.used else other)[4:])
        baseline = self.baseline.merge(other.baseline) if self.baseline and other.baseline else None
        try:
            moments = self.moments.merge(other.moments) if self.moments and other.moments else None
        except FormulaError:  # With a column for every level the model may break a rule that it keeps without.
            moments = None
        return _FirstPass(*seen, baseline, moments)


def _first_pass_of(left: Node, weight: Node, design: Design | None, chunk: Chunk) -> _FirstPass:
    rows, levels, scan = chunk.rows, chunk.coding.levels, scan_of(chunk)
    seen = scan, chunk.filled, frozenset(chunk.coding.origins.values()), chunk.excluded
    if not rows.count:
        return _FirstPass(*seen)
    baseline = moments = None
    if (weight is not ONE or left.op != "column") and not any(is_worded(levels.get(n, ())) for n in columns_in(left)):
        baseline = baseline_summary(left, weight, rows)
    # Which parameters there are to hold is not known before all the levels are.
    if design is not None and not (levels and design.fixed):
        try:
            moments = moments_of(design, levels, rows, rows.statistics[:, MEAN], exact=False)
        except FormulaError:
            moments = None
    return _FirstPass(*seen, baseline, moments)


def _streamed(feed: Feed, plan: Specification, given: Parameters) -> Estimation:
    """Make the first pass. What it sums is left with the rows, where the solvers look before they read again."""
    left, weight = plan.draft.left, plan.root_weight
    job = partial(_first_pass_of, left, weight, _design(plan, given))
    scan, filled, origins, excluded, baseline, moments = feed.fold(job, _FirstPass.merge)
    if len(origins) > 1:  # The earliest date was not in the first batch.
        feed.decoder = feed.decoder._replace(roles=feed.decoder.roles._replace(origin=min(origins)))
    if plan.indicators and plan.indicators.timed:  # Only now is it known which turn of a clock is meant.
        plan = plan._replace(indicators=plan.indicators.with_clocks({**scan.coding.manners, **manners_in(feed.notes)}))
        feed.decoder = feed.decoder._replace(indicators=plan.indicators)
    if len(origins) > 1 or (plan.indicators and plan.indicators.clocks):
        scan, filled, _, excluded, baseline, moments = feed.fold(job, _FirstPass.merge)
    early = plan.lags.depth if plan.lags else 0
    plan.check_selection(scan.length, not excluded or excluded < scan.length - early)
    if not scan.used:
        raise none_usable(scan.length, [name for name in scan.names if name not in filled])
    missing, choice = scan.length - scan.used - early - excluded, plan.selection and plan.selection.excluded(excluded)
    problem = plan.problem(given, rows := Stream(feed, scan), scan.coding, missing, feed.notes, choice)
    if baseline is not None:
        rows.summaries[left, weight] = baseline_from(problem, baseline)
    if moments is not None:
        with contextlib.suppress(FormulaError):
            rows.summaries[gram_key(problem)] = moments.known_gram(linear_plan(problem))
    return problem


def _design(plan: Specification, given: Parameters) -> Design | None:
    """The model, if its moments are all that its fit needs."""
    draft = plan.draft
    # Levels may add to a ~ formula's parameters, so for now any name passes. The rest fails before a row is read.
    given = given.checked(given.mentioned if isinstance(draft, Regression) else draft.parameters)
    linear = isinstance(draft, Regression) or Problem(model=draft, rows=ONE_ROW, parameters=given).is_linear
    if linear and plan.noise.quadratic and not given.penalised:
        return Design(draft, plan.root_weight, plan.row_names, given.fixed)
    return None
