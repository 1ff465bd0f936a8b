"""Formulas for the rows and groups that are fitted, from `pz.discover`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

import piazzi as pz
from piazzi.serve.axes import axis_of, finite, thinned
from piazzi.serve.question import Question, told_apart
from piazzi.serve.tables import SomeRows
from piazzi.serve.wording import reworded

_MOST_FOUND = 8
_MOST_GROUPS = 4  # The largest are searched, and their best formulas are then fitted to all.
_BEST_OF_A_GROUP = 3


def suggest(question: Question) -> dict[str, Any]:
    table, by = question.table, question.options.get("by")
    xs = question.asked.get("candidates") or [question.x]
    effort = min(question.asked.get("effort", 0), 1)
    for name in (*xs, question.y, *question.replicates):
        if name in table.faults and not table.faults[name].strays:
            raise table.faults[name].error
    options = {
        name: value for name, value in question.options.items() if name in ("sigma", "weights", "family", "where")
    }
    options |= {"family": "student"} if "loss" in question.options else {}  # A loss has no likelihood to rank by.
    options["y"] = question.replicates or question.y
    rows = thinned(np.setdiff1d(np.arange(table.frame.height), question.asked.get("excluded", [])))

    if by not in table.columns:
        ranking = pz.discover(SomeRows(table, rows), x=xs, effort=effort, **options)
        found = zip(ranking[:_MOST_FOUND], ranking.table()["delta"], strict=False)
        notes = [reworded(note, question.words) for note in ranking.notes]
        return {"found": [_offer(fit, xs, delta, question) for fit, delta in found], "notes": notes}

    codes = axis_of("", table.cells(by)[rows])[0]
    levels, sizes = np.unique(codes[np.isfinite(codes)], return_counts=True)
    offers: dict[str, dict[str, Any]] = {}
    groups = (SomeRows(table, rows[codes == level]) for level in levels[np.argsort(-sizes, kind="stable")])
    for best in islice(_best_of_each(groups, x=xs, effort=effort, **options), _MOST_GROUPS):
        for fit in best:
            offers.setdefault(fit.name, _offer(fit, xs, 0, question))
    ranked = _ranked_jointly(list(offers.values()), SomeRows(table, rows), xs[0], options | {"by": by})
    return {"found": ranked[:_MOST_FOUND], "notes": [f"Ranked by BIC, with a curve for each {by}."]}


def _best_of_each(groups: Iterable[SomeRows], **options: Any) -> Iterator[Iterable[pz.Fit]]:
    """A group that cannot be searched is passed over, since the condition may leave it no rows."""
    for group in groups:
        with contextlib.suppress(pz.PiazziError):
            yield pz.discover(group, **options)[:_BEST_OF_A_GROUP]


def _ranked_jointly(offers: list[Any], data: Any, x: str, options: dict[str, Any]) -> list[dict[str, Any]]:
    fits, kept = [], []
    for offer in offers:
        is_named = offer["use"] != offer["model"]
        own = options | {"x": x} if is_named else options | {"y": None} if isinstance(options["y"], str) else options
        with contextlib.suppress(pz.PiazziError):
            fits.append(pz.fit(offer["use"], data, **own))
            kept.append(offer)
    # `compare` puts left sides such as y and log(y) on one scale.
    scores = pz.compare(*fits)["bic"].to_numpy() if fits[1:] else np.zeros(len(fits))
    return [kept[k] | {"delta": finite(scores[k] - scores.min())} for k in np.argsort(scores, kind="stable")]


def _offer(fit: pz.Fit, xs: list[str], delta: float, question: Question) -> dict[str, Any]:
    """`use` is what the page fits: the name in the catalogue where that is the whole of it, or else the formula."""
    is_named = fit.name != fit.model
    is_plain = len(xs) == 1 and not fit.model.startswith(("log(", "sqrt("))
    label = fit.name.replace("_", " ") if is_named else fit.model.partition("=")[2].strip()
    model = told_apart(question.text_of(fit), tuple(fit.params), question.table.names)
    return {"label": label, "model": model, "use": fit.name if is_named and is_plain else model, "delta": finite(delta)}
