"""Rows that are read again for each pass, as a `kernels.rows.Source`."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from piazzi.data.coding import recoded
from piazzi.data.decoding import Chunk
from piazzi.data.feeds import Feed
from piazzi.data.scan import Scan, fingerprint
from piazzi.errors import DataError
from piazzi.formula.design import Levels
from piazzi.kernels.rows import SAMPLE, Rows

T = TypeVar("T")


class _Checked(NamedTuple):
    used: int
    fingerprint: int
    value: Any  # It means nothing if there were no rows.


class Stream:
    """Every pass proves by its fingerprint that it saw the rows of the first, or raises DataError."""

    def __init__(self, feed: Feed, scan: Scan) -> None:
        self.names, self.count, self.statistics = scan.names, scan.used, scan.final_statistics()
        self.summaries: dict[Any, Any] = {}
        self._feed: Feed | None = feed
        self._scan = scan
        self._samples: dict[int, Rows] = {}

    def __getstate__(self) -> dict[str, Any]:
        # A query that holds a lambda cannot be pickled, but its fit can: it loses only the members that need rows.
        with contextlib.suppress(Exception):
            pickle.dumps(self._feed)
            return vars(self)
        return vars(self) | {"_feed": None}

    def fold(self, job: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        if self._feed is None:
            raise DataError(
                "This needs the rows that were fitted, and their source could not be pickled with the fit.",
                "Fit the data with pz.fit.",
            )
        seen = self._feed.fold(partial(_checked_job, job, self._scan.coding.levels), partial(_checked_merge, merge))
        if seen[:2] != (self.count, self._scan.fingerprint):
            raise _changed()
        return seen.value

    def sample(self, size: int) -> Rows:
        if size not in self._samples:
            self._samples[size] = self._scan.sample.lowest(min(size, SAMPLE)).rows(self.names)
        return self._samples[size]

    @property
    def head(self) -> Rows:
        return self._scan.sample.head().rows(self.names)

    def check_unchanged(self) -> None:
        """Nothing to do: `fold` checks as it reads, and the sample is a copy."""


def _checked_job(job: Callable[[Rows], Any], levels: Mapping[str, Levels], chunk: Chunk) -> _Checked:
    rows, own = chunk.rows, chunk.coding.levels
    if not rows.count:
        return _Checked(0, 0, None)
    if own.keys() != levels.keys() or any(set(own[name]).difference(levels[name]) for name in own):
        raise _changed()
    changed = recoded(rows.columns(), own, levels)
    return _Checked(rows.count, fingerprint(chunk), job(rows.with_columns(changed) if changed else rows))


def _checked_merge(merge: Callable[[Any, Any], Any], first: _Checked, second: _Checked) -> _Checked:
    if not (first.used and second.used):
        return first if first.used else second
    mark = (first.fingerprint + second.fingerprint) % 2**64
    return _Checked(first.used + second.used, mark, merge(first.value, second.value))


def _changed() -> DataError:
    return DataError(
        "The data has been changed since it was first read: it no longer gives the same rows.",
        "Fit it again once it is complete. If it is a query that draws at random, write its result to a file first.",
    )
