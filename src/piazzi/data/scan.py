"""What the first pass over a stream learns of its rows, in a form that merges."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from piazzi.data.coding import Coding, is_worded, merge_levels, recoded
from piazzi.data.decoding import Chunk
from piazzi.errors import DataError
from piazzi.formula.design import Levels
from piazzi.formula.model import MOST_PARAMETERS
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.fingerprint import hash_rows
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.kernels.simd import WIDTH
from piazzi.kernels.statistics import DIGEST, HIGH, LOW, MEAN, merge_statistics

_IRRATIONALS = np.sqrt([[2.0], [5.0]]) / [[1], [2]]


class Sample(NamedTuple):
    """Each row of the table has a lot between 0 and 1, and those with the lowest are kept, in their order.

    The first rows of the table are kept as well, with a lot of infinity.
    """

    lots: Floats
    numbers: Integers  # Counted from the first row of the scan.
    values: Floats  # (columns, rows)

    def at(self, index: Any) -> Sample:
        return Sample(self.lots[index], self.numbers[index], self.values[:, index])

    def lowest(self, size: int) -> Sample:
        return self.at(self._lowest(size))

    def head(self) -> Sample:
        return self.at(self._head())

    def rows(self, names: tuple[str, ...]) -> Rows:
        return Rows(dict(zip(names, self.values, strict=True)), len(self.numbers), self.numbers)

    def thinned(self) -> Sample:
        return self.at(np.union1d(self._lowest(SAMPLE), self._head()))

    def _lowest(self, size: int) -> Integers:
        drawn = np.flatnonzero(self.lots < np.inf)
        return drawn if len(drawn) <= size else np.sort(drawn[np.argpartition(self.lots[drawn], size)[:size]])

    def _head(self) -> Integers:
        return np.flatnonzero((self.lots == np.inf) & (self.numbers < SAMPLE))


class Scan(NamedTuple):
    """Of consecutive batches. Text is coded by the levels that they hold between them."""

    names: tuple[str, ...]
    length: int
    used: int  # The rows that can be fitted.
    fingerprint: int
    coding: Coding
    statistics: Floats
    sample: Sample
    level_counts: Mapping[str, Counter[Any]]  # How many rows have each level of text.

    def merge(self, other: Scan) -> Scan:
        length = self.length + other.length
        later = other.sample._replace(numbers=other.sample.numbers + self.length)
        if not (self.used and other.used):
            kept, empty = (self, other) if self.used else (other._replace(sample=later), self)
            return kept._replace(length=length, coding=kept.coding.with_manners(empty.coding.manners))
        levels = merge_levels(self.coding.levels, other.coding.levels)
        _check_levels(levels)
        pair = zip(self._recoded(self.sample, levels), other._recoded(later, levels), strict=True)
        sample = Sample(*(np.concatenate(parts, axis=-1) for parts in pair))
        return Scan(
            self.names,
            length,
            self.used + other.used,
            (self.fingerprint + other.fingerprint) % 2**64,
            self.coding._replace(levels=levels).with_manners(other.coding.manners),
            merge_statistics([self.statistics, other.statistics], [self.used, other.used]),
            sample.thinned() if len(sample.lots) > 2.5 * SAMPLE else sample,  # Thinning costs more than joining.
            {name: counted + other.level_counts[name] for name, counted in self.level_counts.items()},
        )

    def shifted(self, names: Collection[str], days: float) -> Scan:
        """With so many days added to these columns of dates."""
        steps, statistics = days * np.isin(self.names, list(names))[:, None], self.statistics.copy()
        statistics[:, [LOW, HIGH, MEAN]] += steps
        return self._replace(statistics=statistics, sample=self.sample._replace(values=self.sample.values + steps))

    def final_statistics(self) -> Floats:
        """The statistics, with text as its final codes: each batch was surveyed with codes of its own."""
        statistics = self.statistics.copy()
        for name, counted in self.level_counts.items():
            counts = np.array([counted[level] for level in self.coding.levels[name]])
            codes = np.arange(len(counts))
            mean = counts @ codes / self.used
            statistics[self.names.index(name), :DIGEST] = 0, codes[-1], mean, counts @ (codes - mean) ** 2
        return statistics

    def _recoded(self, sample: Sample, levels: Mapping[str, Levels]) -> Sample:
        columns = dict(zip(self.names, sample.values, strict=True))
        changed = recoded(columns, self.coding.levels, levels)
        return sample._replace(values=np.array(list((columns | changed).values()))) if changed else sample


def scan_of(chunk: Chunk, before: int = 0) -> Scan:
    """`before` counts the rows of earlier tables, whose scan this one will join."""
    rows, levels = chunk.rows, chunk.coding.levels if chunk.rows.count else {}
    _check_levels(levels)
    level_counts = {name: _counted(rows[name], found) for name, found in levels.items() if is_worded(found)}
    mark = fingerprint(chunk)
    sample = _draw(chunk, mark, before + chunk.first_row)
    return Scan(rows.names, chunk.length, rows.count, mark, chunk.coding, rows.statistics, sample, level_counts)


def _counted(codes: Floats, levels: Levels) -> Counter[Any]:
    return Counter(dict(zip(levels, np.bincount(codes.astype(np.intp), minlength=len(levels)).tolist(), strict=True)))


def fingerprint(chunk: Chunk) -> int:
    """These add modulo 2⁶⁴, in any order: a query with a join need not give its rows in the same one twice."""
    rows = chunk.rows
    if not rows.count:
        return 0
    words = {
        name: np.array([float(zlib.crc32(str(level).encode())) for level in found])[rows[name].astype(np.intp)]
        for name, found in chunk.coding.levels.items()
        if is_worded(found)
    }
    rows = rows.with_columns(words) if words else rows
    scratch = np.empty(WIDTH)
    return hash_rows(rows.table, rows.count, scratch, scratch.view(np.int64)) % 2**64


def _draw(chunk: Chunk, seed: int, earlier: int) -> Sample:
    """Only lots below SAMPLE/n can be kept from the n rows so far, so only about those are drawn, evenly spread."""
    rows = chunk.rows
    size = min(rows.count, SAMPLE, 2 * SAMPLE * chunk.length // (earlier + chunk.length + 1) + 1)
    # Multiples of irrationals are spread evenly, at less cost than starting a random generator for each batch.
    jitter, lots = (np.arange(size) * _IRRATIONALS + (seed % 2**32) / 2**32) % 1
    edges = np.arange(size + 1) * rows.count // max(size, 1)
    index = edges[:-1] + (jitter * np.diff(edges)).astype(np.int64)
    head = np.arange(min(rows.count, max(SAMPLE - earlier, 0)))
    lots, index = np.append(lots * (size / max(rows.count, 1)), np.full(len(head), np.inf)), np.append(index, head)
    return Sample(lots, rows.number(index) - 1 - chunk.first_row, np.array([a[index] for a in rows.arrays]))


def _check_levels(levels: Mapping[str, Levels]) -> None:
    for name, found in levels.items():
        if len(found) > MOST_PARAMETERS:
            raise DataError(
                f"The category {name!r} has more than {MOST_PARAMETERS:,} levels, which is the limit on parameters.",
                "Leave it out of the formula, or fit the groups apart with `by`.",
            )
