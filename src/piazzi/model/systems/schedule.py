"""Lay rows out for the integrator: by experiment, outwards from its start, and cut where an input changes.

A segment is a stretch of time in which all columns are held. It has an experiment, a row of held values, a mark if it
begins with the initial state, and the range of stops in it. Each stop is a time, and the row that wants it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from piazzi.kernels.compile import Floats, Integers


class Run(NamedTuple):
    """Rows that lie on one trajectory. Its columns take each row of `held` from that entry of `changes` on."""

    experiment: int
    start: float
    changes: Floats
    held: Floats
    times: Floats
    rows: Integers


class Schedule(NamedTuple):
    segments: Integers
    limits: Floats
    held: Floats
    times: Floats
    targets: Integers


def changes_of(times: Floats, held: Floats) -> tuple[Floats, Floats]:
    """The times at which the columns take new values, and those values. Of rows with one time, the last counts."""
    order = np.argsort(times, kind="stable")
    order = order[np.append(np.diff(times[order]) > 0, True)]
    new = np.append(True, (np.diff(held[order], axis=0) != 0).any(axis=1))
    return times[order[new]], held[order[new]]


def schedule_of(runs: Iterable[Run], width: int) -> Schedule:
    """`width` is the number of held columns."""
    parts: list[tuple[np.ndarray, ...]] = []
    stops = levels = 0
    for run in runs:
        order = run.times.argsort(kind="stable")
        times, rows, changes = run.times[order] - run.start, run.rows[order], run.changes[1:] - run.start
        earlier = int(times.searchsorted(0.0))
        for sign, part in (
            (1, slice(earlier, None)),
            (-1, slice(earlier - 1 if earlier else 0, None if earlier else 0, -1)),
        ):
            if len(reach := sign * times[part]):
                segments, limits = _segments(sign * changes[::sign], reach)
                segments[:, 1] = levels + (segments[:, 1] if sign > 0 else len(changes) - segments[:, 1])
                segments[:, 0], segments[:, 3:] = run.experiment, segments[:, 3:] + stops
                limits[:, 1:], limits[:, 0] = sign * limits[:, 1:], run.start
                parts.append((segments, limits, run.held[:0], times[part], rows[part]))
                stops += len(reach)
        if parts:
            parts[-1] = (*parts[-1][:2], np.concatenate([parts[-1][2], run.held]), *parts[-1][3:])
            levels += len(run.held)
    if not parts:
        none = np.empty(0, np.int64)
        return Schedule(none.reshape(0, 5), np.empty((0, 3)), np.empty((0, width)), np.empty(0), none)
    return Schedule._make(np.ascontiguousarray(np.concatenate(arrays)) for arrays in zip(*parts, strict=True))


def _segments(changes: Floats, times: Floats) -> tuple[Integers, Floats]:
    """For rising times from 0 on. Held values are numbered by the changes that have passed."""
    if not len(changes):
        return np.array([[0, 0, 1, 0, len(times)]]), np.array([[0.0, 0.0, times[-1]]])
    first = int(changes.searchsorted(0.0, "right"))
    edges = np.concatenate([[0.0], changes[first : changes.searchsorted(times[-1])], times[-1:]])
    segments, limits = np.zeros((len(edges) - 1, 5), np.int64), np.zeros((len(edges) - 1, 3))
    ends = times.searchsorted(edges[1:], "right")
    segments[:, 1], segments[0, 2], segments[1:, 3], segments[:, 4] = first + np.arange(len(ends)), 1, ends[:-1], ends
    limits[:, 1], limits[:, 2] = edges[:-1], edges[1:]
    return segments, limits
