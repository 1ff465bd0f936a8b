"""Passes over a Dask DataFrame. Jobs go to the partitions, and their results are merged there too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import dask

from piazzi.data.decoding import Chunk, Decoder
from piazzi.data.tables import DaskTable, computing
from piazzi.errors import PiazziError
from piazzi.progress import Progress

T = TypeVar("T")

_FAN_IN = 8


class _Outcome(NamedTuple):
    """Of consecutive partitions. After an error, `lengths` has only those that came before it."""

    lengths: list[int]
    value: Any
    error: PiazziError | None = None


class _Clocks:
    """How the clocks stand after some partitions, and the last readings of those that have lags."""

    def __init__(self, decoder: Decoder) -> None:
        self.readers, last = decoder.clocks, decoder.history.last if decoder.history else {}
        self.last = {name: last[name] for name in self.readers if name in last}

    def set_on(self, decoder: Decoder) -> Decoder:
        history = decoder.history and decoder.history._replace(last={**decoder.history.last, **self.last})
        return decoder._replace(readers={**decoder.readers, **self.readers}, history=history)


class DaskFeed:
    """Runs on the current Dask client or scheduler. Tasks have no side effects, so lost ones can be run again."""

    notes = ()

    def __init__(self, table: DaskTable, names: Sequence[str], decoder: Decoder) -> None:
        self.keys = {name: table.key(name) for name in names}
        self.frame = table.data[list(dict.fromkeys(self.keys.values()))]
        self.decoder, self.passes = decoder, 0
        self.first_rows: list[int] = []  # Known after the first pass.
        self.clocks: list[_Clocks] = []  # Before each partition, if any column has times as text.

    def fold(self, job: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        parts = self.frame.to_delayed()
        if not self.first_rows and any(getattr(dtype, "kind", "O") not in "fiub" for dtype in self.frame.dtypes):
            self._settle(parts)
        decoder = self.decoder.restarted()
        run = dask.delayed(partial(_run, job, self.keys, decoder), name="piazzi-summarise", pure=False)
        firsts = self.first_rows or [0]
        if not self.first_rows and decoder.selection and decoder.selection.exclude:  # Each must know its rows' numbers.
            with computing("Dask"):
                firsts += accumulate(dask.compute(*map(dask.delayed(len), parts[:-1])))
        if len(firsts) < len(parts):
            # The others start no sooner than the first ends, so mostly they need not send any opening rows.
            with computing("Dask"):
                firsts += [dask.delayed(len)(parts[0]).compute()] * (len(parts) - 1)
        before: list[Any] = [None] * len(parts)
        for k in range(1, len(parts)) if decoder.history else ():
            before[k] = dask.delayed(partial(_last_rows, decoder.history))(before[k - 1], parts[k - 1])
        clocks = [*self.clocks, *[None] * (len(parts) - len(self.clocks))]
        tasks = list(map(run, parts, firsts, before, clocks))
        join, leaves = dask.delayed(partial(_join, merge), pure=False), tasks
        while len(tasks) > 1:
            tasks = [join(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        self.passes += 1
        with Progress(f"Pass {self.passes}, partitions", len(leaves)) as progress:
            outcome = _computed(tasks[0], leaves, progress)
        if outcome.error and not self.first_rows:
            # Only now is it known where the faulty partition starts, and so which row to name.
            k = len(outcome.lengths)
            raise _computed(run(parts[k], sum(outcome.lengths), before[k], clocks[k])).error or outcome.error
        if outcome.error:
            raise outcome.error
        self.first_rows = [0, *accumulate(outcome.lengths[:-1])]
        return outcome.value

    def _settle(self, parts: Sequence[Any]) -> None:
        """All partitions must agree on kinds and spellings, so the first ones with values decide.

        Only all the earlier ones can tell how often a clock has gone round.
        """
        first_row, self.clocks = 0, []
        for part in parts:
            self.clocks.append(_Clocks(self.decoder))
            outcome = _computed(dask.delayed(partial(_run, None, self.keys, self.decoder))(part, first_row))
            if outcome.error:
                raise outcome.error
            self.decoder, first_row = outcome.value, first_row + outcome.lengths[0]
            if not self.decoder.clocks and self.decoder.kinds.keys() >= set(
                self.decoder.indicators.names(self.keys) if self.decoder.indicators else self.keys
            ):
                return


def _computed(task: Any, steps: Sequence[Any] = (), progress: Progress | None = None) -> _Outcome:
    """On a cluster, `progress` counts those of the task's `steps` that are done."""
    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    with computing("Dask"):
        if progress is None or not hasattr(client, "cancel"):
            return task.compute()
        from distributed import as_completed

        futures = client.compute([task, *steps], optimize_graph=False)
        try:
            for future in as_completed(futures[1:], loop=client.loop):
                if future.status == "error":
                    break
                progress.advance()
            return futures[0].result()
        finally:
            # After Ctrl-C a traceback may keep the futures alive, and the cluster would work on.
            for future in futures:
                future.release()


def _last_rows(history: Any, before: Any, partition: Any) -> Any:
    """The rows that the next partition's lags reach back to, which may span several short partitions."""
    import pandas as pd

    depth = history.lags.depth
    return pd.concat([before, partition.tail(depth)]).tail(depth)


def _run(
    job: Callable[[Chunk], Any] | None, keys: dict[str, Any], decoder: Decoder, partition: Any, first_row: int,
    before: Any = None, clocks: _Clocks | None = None,
) -> _Outcome:  # fmt: skip
    """Without a job, the value is the decoder that this partition leaves."""
    try:
        if before is not None:
            decoder = decoder.decode({name: before[key] for name, key in keys.items()}, 0)[1]
        decoder = clocks.set_on(decoder) if clocks else decoder
        batch, decoder = decoder.decode({name: partition[key] for name, key in keys.items()}, first_row)
        return _Outcome([batch.length], decoder if job is None else job(batch))
    except PiazziError as error:
        return _Outcome([], None, error)


def _join(merge: Callable[[Any, Any], Any], *outcomes: _Outcome) -> _Outcome:
    lengths: list[int] = []
    for outcome in outcomes:
        lengths += outcome.lengths
        if outcome.error:
            return _Outcome(lengths, None, outcome.error)
    return _Outcome(lengths, reduce(merge, [outcome.value for outcome in outcomes]))
