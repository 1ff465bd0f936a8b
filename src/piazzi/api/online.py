"""`pz.Online`: a linear fit that takes its rows as they come."""

from __future__ import annotations

import datetime as dt
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from piazzi.api.options import ReadingOptions, make_request, reading_of, spelt_out
from piazzi.console import legible
from piazzi.data.coding import is_worded
from piazzi.data.decoding import Chunk, Decoder
from piazzi.data.labels import as_levels
from piazzi.data.manners import manners_in
from piazzi.data.scan import Scan, scan_of
from piazzi.data.tables import FileTable, LazyTable, Table, as_table
from piazzi.data.values import is_single, label_values
from piazzi.errors import DataError, FormulaError
from piazzi.forking import held_across_fork
from piazzi.formula.hidden import original
from piazzi.formula.model import Model
from piazzi.formula.names import listed
from piazzi.formula.regression import Regression
from piazzi.kernels.passes import ONE_ROW
from piazzi.kernels.rows import SAMPLE, AbsentRows, Rows
from piazzi.model.evaluator import Evaluator
from piazzi.model.parameters import UNCONSTRAINED, Names, finite_number
from piazzi.model.problem import Problem
from piazzi.pipeline.estimation import Estimation, estimate, fallback
from piazzi.pipeline.loading import none_usable
from piazzi.pipeline.prepare import open_data, specify
from piazzi.pipeline.queue import RowQueue
from piazzi.pipeline.recursive import Memory, keep_summaries, memory_of, refuse_unusable
from piazzi.pipeline.specification import Specification
from piazzi.results.fit import Fit
from piazzi.solve.moments import Design


class _State(NamedTuple):
    """An update replaces it whole, so one that fails changes nothing."""

    names: tuple[str, ...]  # The columns of the first update, which decided what is data.
    plan: Specification
    design: Design
    decoder: Decoder
    scan: Scan | None = None
    memory: Memory | None = None
    early: int = 0  # The rows that came too early to have every lag.

    def counted_from(self, origin: dt.datetime | None) -> _State:
        """With another day 0."""
        coding = self.decoder.coding
        if origin is None or coding.origin is None or origin == coding.origin:
            return self
        for name in sorted(coding.origins.keys() & (self.memory.moments.levels if self.memory else ())):
            cause = f"The levels of {name!r} are days since {coding.origin}, and other rows have an earlier date."
            raise DataError(cause, "Give `origin`, so that day 0 stays where it is.")
        shift = coding.origins, (coding.origin - origin) / dt.timedelta(days=1)
        decoder = self.decoder._replace(coding=coding._replace(origins=dict.fromkeys(coding.origins, origin)))
        scan, memory = self.scan and self.scan.shifted(*shift), self.memory and self.memory.shifted(*shift)
        return self._replace(decoder=decoder, scan=scan, memory=memory)

    def followed_by(self, scan: Scan | None, later: Memory | None, forget: float) -> _State:
        return self._replace(
            scan=self.scan.merge(scan) if self.scan and scan else self.scan or scan,
            memory=self.memory.followed_by(later, forget) if self.memory and later else self.memory or later,
        )

    def taking(self, chunk: Chunk, forget: float) -> _State:
        later = memory_of(self.design, chunk.coding.levels, chunk.rows, forget) if chunk.rows.count else None
        return self.followed_by(scan_of(chunk, self.scan.length - chunk.first_row if self.scan else 0), later, forget)


class Online:
    """Recursive least squares for a model that is linear in its parameters.

    Each new row multiplies the weight of all earlier ones by `forget`, so the fit remembers about
    1/(1 - forget) rows. Its size and the cost of an update are bounded. The other options are those of
    `pz.fit`; `sigma` and `weights` are a number, a column's name or an expression.
    """

    @spelt_out(ReadingOptions)
    def __init__(
        self, model: str | Callable[..., Any], forget: float = 1.0, *, sigma: float | str | None = None,
        weights: float | str | None = None, parameters: Sequence[str] | None = None, x: str | None = None,
        y: str | None = None, origin: Any = None, **reading: Unpack[ReadingOptions],
    ) -> None:  # fmt: skip
        self._model, self._forget = model, finite_number(forget, "forget")
        if not 0 < self._forget <= 1:
            raise FormulaError(f"forget is {forget!r}.", "Give a number above 0 and at most 1, such as 0.999.")
        if not (is_single(sigma) and is_single(weights)):
            raise FormulaError("An online fit cannot take an array of sigma or weights.", "Name a column instead.")
        if not is_single(y):
            raise FormulaError("An online fit takes one column as `y`.", "Give each replicate as a row of its own.")
        for name in sorted(reading.keys() & {"errors", "lags", "cluster", "correlation"}):
            raise FormulaError(
                f"An online fit cannot take `{name}`, which needs each row's residual from the final estimates.",
                "Use pz.fit, which gives sandwich errors for streamed files too.",
            )
        self._request = make_request(
            {"sigma": sigma, "weights": weights, "parameters": parameters, "x": x, "y": y, "origin": origin}
        )._replace(reading=reading_of(reading))
        self._state: _State | None = None
        self._queue: RowQueue | None = None
        self._lock = held_across_fork(threading.RLock())

    @property
    def forget(self) -> float:
        """What each new row multiplies the weight of all earlier ones by."""
        return self._forget

    @property
    def count(self) -> int:
        """The rows taken so far, forgotten or not."""
        with self._lock:
            memory = self._state.memory if self._state else None
            return (memory.used if memory else 0) + (self._queue.count if self._queue else 0)

    def update(self, data: Any) -> Self:
        """Add rows, oldest first: any table that `pz.fit` takes, or a mapping of names to single values."""
        with self._lock:
            queue = self._queue
            if queue is not None and type(data) is dict and queue.offer(data):
                return self
            if hasattr(data, "_asdict"):  # A row from pandas' itertuples.
                data = data._asdict()
            if isinstance(data, Mapping) or (hasattr(data, "items") and getattr(data, "ndim", 0) == 1):  # Or iterrows.
                data = {key: [value] if is_single(value) else value for key, value in data.items()}
            self._take(data)
        return self

    def merge(self, other: Online) -> Self:
        """Add the rows of another fit of the same model, as if they came after these. `other` is not changed."""
        if not isinstance(other, Online):
            raise FormulaError(f"An online fit cannot be merged with a {type(other).__name__}.", "Use `update`.")
        theirs = other._settled()
        with self._lock:
            ours = self._settled()
            if other._forget != self._forget:
                cause = f"These fits forget at different rates, {self._forget} and {other._forget}."
                raise FormulaError(cause, "Give both the same `forget`.")
            if theirs is not None:
                ours = ours or self._first_state(theirs.names)
                decoder = _common_decoder(ours, theirs)
                ours, theirs = (state.counted_from(decoder.coding.origin) for state in (ours, theirs))
                ours = ours._replace(decoder=decoder, early=ours.early + theirs.early)
                self._adopt(ours.followed_by(theirs.scan, theirs.memory, self._forget))
        return self

    def result(self) -> Fit:
        """The fit to the rows so far. Later updates do not change it."""
        state = self._settled()
        if state is None or (scan := state.scan) is None:
            raise DataError("This online fit has no rows yet.", "Give it some with `update`.")
        if state.memory is None:
            raise none_usable(scan.length, [name for name in state.design.columns if name not in state.decoder.kinds])
        memory, notes = state.memory, tuple[str, ...]()
        rows = AbsentRows(
            state.design.columns, memory.used, scan.final_statistics(), "an online fit does not keep them"
        )
        if self._forget < 1:
            notes = (f"With forget={self._forget}, the {memory.used:,} rows count for {memory.moments.mass:,.1f}.",)
        else:  # Rows that have faded say nothing of the fit.
            rows.specimens = scan.sample.lowest(SAMPLE).rows(scan.names), scan.sample.head().rows(scan.names)
        coding = state.decoder.coding._replace(levels=memory.moments.levels)
        problem = state.plan.problem(UNCONSTRAINED, rows, coding, scan.length - scan.used - state.early, notes)
        keep_summaries(problem, rows, memory, self._forget)
        return Fit(*estimate(problem))

    def __repr__(self) -> str:
        return legible(f"<Online {self._model!r}, forget={self._forget}, {self.count:,} rows>")

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return vars(self) | {"_state": self._settled(), "_queue": None, "_lock": None}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved, _lock=held_across_fork(threading.RLock()))

    def _first_state(self, names: tuple[str, ...]) -> _State:
        plan = specify(self._model, names, self._request)
        if isinstance(plan.draft, Model) and not _is_traced(plan.draft, plan.evaluator, names + plan.row_names):
            raise FormulaError(
                "An online fit needs a function that works row by row, in NumPy's arithmetic, and this one does not.",
                "Write the model as a formula, or use pz.fit.",
            )
        if not (isinstance(plan.draft, Regression) or Problem(model=plan.draft, rows=ONE_ROW).is_linear):
            raise FormulaError(
                "An online fit needs a model that is linear in its parameters, and this one is not.",
                "Transform it, as in log(y) = a + b*x, or use pz.fit, which streams large files.",
            )
        design = Design(plan.draft, plan.root_weight, plan.row_names)
        return _State(names, plan, design, plan.decoder)

    def _take(self, data: Any) -> None:
        table, others = as_table(data, self._request.reading), None
        if isinstance(table, FileTable):
            table, plan = open_data(self._model, table, self._request)
            others = plan.other_tables
        self._take_table(table, self._state or self._first_state(table.names), others)

    def _take_table(self, table: Table, state: _State, others: Callable[[], Any] | None) -> None:
        try:
            self._read(table, state, others)
        except DataError as error:
            if self._state or not (plan := state.plan.after_fault(error)):
                raise
            self._take_table(table, state._replace(plan=plan, decoder=plan.decoder), others)

    def _read(self, table: Table, state: _State, others: Callable[[], Any] | None) -> None:
        plan = state.plan
        needed = [name for name in plan.needed if name == original(name)]
        if missing := [name for name in needed if name not in table.names]:
            raise DataError(f"These rows lack {listed(missing)}.", f"Each update needs {listed(needed)}.")
        if isinstance(table, (FileTable, LazyTable)):
            frames = table.batches(plan.needed, plan.roles.written)
            self._absorb((dict(zip(plan.needed, frame, strict=True)) for frame in frames), table, state)
            if others and self._state and (found := others()):  # The answer is kept, and not the file.
                kept: Any = partial(tuple, found)
                self._state = self._state._replace(plan=plan._replace(other_tables=kept))
            return
        raw = table.fetch(plan.needed, plan.roles.written)
        if not (self._queue and self._queue.offer({name: label_values(name, values) for name, values in raw.items()})):
            self._absorb(iter([raw]), table, state)

    def _absorb(self, batches: Iterator[dict[str, Any]], table: Table, first: _State) -> None:
        state, first_row = self._settled() or first, 0
        known = state.memory.moments.levels if state.memory and isinstance(table, FileTable) else {}
        for raw in batches:
            # An earlier file may have held 2 where this one holds 2.0.
            raw |= {n: as_levels(raw[n], known[n]) for n in state.plan.roles.written if is_worded(known.get(n, ()))}
            chunk, decoder = state.decoder.decode(raw, first_row)
            state = state.counted_from(chunk.coding.origin)
            if history := state.decoder.history:
                state = state._replace(early=state.early + min(history.lacking, chunk.length))
                if not chunk.coding.origins.keys().isdisjoint(history.last):  # Day 0 cannot move under a history.
                    decoder = decoder._replace(roles=decoder.roles._replace(origin=chunk.coding.origin))
            if chunk.rows.count:
                refuse_unusable(state.design, chunk.coding.levels, chunk.rows)
            state, first_row = state._replace(decoder=decoder).taking(chunk, self._forget), first_row + chunk.length
        coding = state.decoder.coding.with_manners(manners_in(table.notes))
        if indicators := state.plan.indicators:
            indicators.with_clocks(coding.manners).require_plain_clocks()
        self._adopt(state._replace(decoder=state.decoder._replace(coding=coding)))

    def _adopt(self, state: _State) -> None:
        self._state = state
        if state.memory:
            coding = state.decoder.coding._replace(levels=state.memory.moments.levels)
            if self._queue is None or self._queue.coding != coding:
                self._queue = RowQueue(state.design, coding, state.plan.roles.origin is None, state.plan.lags)
            self._queue.follow(state.decoder.history)

    def _settled(self) -> _State | None:
        """The state, once the waiting rows are in it."""
        with self._lock:
            if self._state is not None and self._queue is not None and self._queue.count:
                state = self._state.taking(self._queue.waiting(), self._forget)
                if history := state.decoder.history:
                    state = state._replace(decoder=state.decoder._replace(history=self._queue.after(history)))
                self._state = state
                self._queue.follow(state.decoder.history)
            return self._state


def _is_traced(model: Model, evaluator: Evaluator, names: Names) -> bool:
    """Tried on made-up rows: the real ones may come singly, and one row cannot show that it looks at the others."""
    values = np.random.default_rng(0).uniform(0.1, 0.9, (len(names), 8))
    rows = Rows(dict(zip(names, values, strict=True)), 8)
    return evaluator.compiled and fallback(Estimation(model=model, rows=rows, evaluator=evaluator)) is None


def _common_decoder(ours: _State, theirs: _State) -> Decoder:
    def meaning(state: _State) -> tuple[Any, ...]:
        draft, weights = state.plan.draft, state.plan.weights
        right = (draft.terms, draft.offset) if isinstance(draft, Regression) else (draft.right, draft.parameters)
        return draft.left, right, state.design.columns, weights and (weights.option, weights.node)

    if meaning(ours) != meaning(theirs):
        raise FormulaError("These online fits differ in their model or their weights.", "Merge only like with like.")
    first, second = ours.decoder, theirs.decoder
    for name, kind in first.kinds.items():
        if second.kinds.get(name, kind) != kind:
            cause = f"{name!r} holds {kind} in one fit and {second.kinds[name]} in the other."
            raise DataError(cause, "Give it one kind of value throughout.")
    origins = {*first.coding.origins.values(), *second.coding.origins.values()}
    if len(origins) > 1 and (first.roles.origin or second.roles.origin):
        raise DataError(
            f"These fits count days from {min(origins)} and from {max(origins)}.", "Give both the same `origin`."
        )
    coding = first.coding.with_manners(second.coding.manners)._replace(
        origins={name: min(origins) for name in (*first.coding.origins, *second.coding.origins)},
        seconds=tuple(dict.fromkeys(first.coding.seconds + second.coding.seconds)),
    )
    return first._replace(
        coding=coding, kinds={**second.kinds, **first.kinds}, readers={**second.readers, **first.readers},
        history=second.history,
    )  # fmt: skip
