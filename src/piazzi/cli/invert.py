"""`piazzi invert`."""

from __future__ import annotations

import json
import sys
import warnings
from collections import Counter
from typing import Any

import numpy as np

import piazzi as pz
from piazzi.cli.predict import as_series, given_table, saved_fit
from piazzi.data.coding import is_worded
from piazzi.data.flaws import readings_in
from piazzi.data.table_choice import table_with
from piazzi.data.tables import Table
from piazzi.errors import DataError, FormulaError
from piazzi.formula.graph import columns_in
from piazzi.formula.names import find_column, listed
from piazzi.inference.prediction import require_units
from piazzi.present.spreadsheet import inert_frame
from piazzi.present.summary import strict
from piazzi.results.fit import parts_of

_OPTIONS = ("level", "within", "kind", "replicates", "sigma", "weights")


def inversions(
    saved: str, inputs: list[str], as_json: bool = False, y: str | list[str] | None = None, x: str | None = None,
    at: dict[str, str] | None = None, group: str | None = None, **reading: Any,
) -> str:  # fmt: skip
    """CSV of the table with each reading's answer beside it, or JSON of the answers."""
    options = {name: reading.pop(name) for name in _OPTIONS if name in reading}
    fit, wanted = saved_fit(saved, group), [y] if isinstance(y, str) else y
    table = table_with(given_table(inputs, reading), wanted or fit.responses)
    names = [find_column(name, table.names) for name in wanted] if wanted else [_response(fit, table)]
    cells = as_series(table.fetch(table.names, table.names))
    readings, wrong = np.array([readings_in(table, name, reading) for name in names]).transpose(1, 0, 2)
    if len(names) > 1 and "replicates" in options:
        raise FormulaError("--replicates is given with several --y, which are counted.", "Leave it out.")
    readings = np.where(wrong, np.inf, readings)
    if len(fit.responses) == 1:
        require_units(parts_of(fit)[0], table, [(fit.responses[0], name) for name in names])
    held = _held(fit, table, names, x, at or {}, [options.get("sigma"), options.get("weights")])
    found = fit.invert(readings.T if len(names) > 1 else readings[0], **options | held)
    for note in table.notes:
        warnings.warn(note, stacklevel=1)
    if others := Counter(status for status in found["status"] if status != "ok"):
        tally = ", ".join(f"{count:,} {status}" for status, count in others.items())
        print(f"piazzi: {others.total():,} of {len(found):,} readings are marked: {tally}.", file=sys.stderr)
    if as_json:
        return json.dumps(strict(found.to_dict(as_series=False))) + "\n"
    given = [own.alias(f"{own.name}_given") if own.name in found.columns else own for own in cells]
    return inert_frame([*given, *found.fill_nan(None)]).write_csv()


def _response(fit: pz.Fit, table: Table) -> str:
    named = [name for name in table.names if name.casefold() in map(str.casefold, fit.responses)]
    if len(found := named or table.names) != 1:
        cause = f"It is not clear which column holds the readings of {listed(fit.responses)}."
        raise DataError(cause, f"Name it with --y, once for each replicate. The columns are {listed(table.names)}.")
    return found[0]


def _held(
    fit: pz.Fit, table: Table, readings: list[str], x: str | None, at: dict[str, str], spreads: list[Any]
) -> dict[str, Any]:
    """The other predictors, and any column of sigma or weights, from --at or else from the table."""
    present = {name.casefold(): name for name in table.names if name not in readings}
    numbers = [name for name in fit.predictors if name in parts_of(fit)[0].model.predictors and name not in fit.levels]
    unknown = find_column(x, fit.predictors) if x else numbers[0] if len(numbers) == 1 else None
    stated = parts_of(fit)[0].weights
    wanted = [*fit.predictors, *(columns_in(stated.node) if stated and not any(spreads) else ())]
    own = {
        n: present[n.casefold()] for n in wanted if n.casefold() in present and n not in (unknown, *at, *fit.responses)
    }
    valued = [*numbers, *(name for name, levels in fit.levels.items() if not is_worded(levels))]
    labels = [column for name, column in own.items() if name in fit.predictors and name not in valued]
    fetched = table.fetch(list(own.values()), labels) if own else {}
    require_units(parts_of(fit)[0], table, own.items())
    held: dict[str, Any] = {"at": {name: fetched[column] for name, column in own.items()} | at}
    for option, given in zip(("sigma", "weights"), spreads, strict=True):
        if given and given.casefold() in present:
            held[option] = readings_in(table, present[given.casefold()], {})[0]
    return held
