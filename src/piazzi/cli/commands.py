"""What each command does. Each imports only what it needs, and returns the exit status."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

import piazzi as pz
from piazzi.errors import DataError, FormulaError, printable
from piazzi.formula.names import listed


def _show(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), allow_nan=False) if as_json else result)


def fit(file: str, model: str | None = None, as_json: bool = False, confint: str = "auto", **options: Any) -> int:
    from piazzi.present.text import report_text

    outputs: dict[str, str] = {kind: options.pop(kind) for kind in ("save", "report", "plot") if kind in options}
    _check_outputs(file, outputs)
    if model is not None and os.path.isfile(model) and not os.path.exists(file):
        raise FormulaError("The file comes before the model.", f'Write: piazzi fit {model} "{file}"')
    if model is not None and "by" in options and "shared" not in options:
        if outputs or confint != "auto":
            raise FormulaError(
                f"--{next(iter(outputs), 'confint')} needs one fit, and --by gives a fit for each group.",
                'Add --shared NAMES for a joint fit, or --shared "" for one with nothing in common.',
            )
        by = options.pop("by")
        fits = pz.fit_many(model, file, by=by[0] if len(by) == 1 else by, **options)
        _show(fits, as_json)
        return 0 if fits.ok.any() else 1

    if model is None:
        ranking = pz.discover(file, **options)
        result, ranked = ranking[0], f"\n\nChosen from the catalogue:\n{ranking}"
        discovery = {"discovery": ranking.notes}
    else:
        result, ranked, discovery = pz.fit(model, file, **options), "", {}
    if as_json:
        print(json.dumps(result.to_dict(method=confint) | discovery, allow_nan=False))
    else:
        print(report_text(result.summary(method=confint)) + ranked)
    if "save" in outputs:
        result.save(outputs["save"])
    if "report" in outputs:
        result.report(outputs["report"], method=confint)
    if "plot" in outputs:
        from piazzi.present.plots import save_figure

        save_figure(result.plot(), outputs["plot"])
    return 0


def _check_outputs(file: str, outputs: dict[str, str]) -> None:
    """Refuse before a long fit, and never write over the data."""
    taken = {os.path.realpath(file): "the data"}
    for kind, path in outputs.items():
        real = os.path.realpath(path)
        if real in taken or (os.path.exists(real) and os.path.exists(file) and os.path.samefile(real, file)):
            raise DataError(f"--{kind} {path} would overwrite {taken.get(real, 'the data')}.", "Choose another name.")
        if os.path.isdir(real) or not os.path.isdir(os.path.dirname(real)):
            raise DataError(f"--{kind} cannot write {path!r}.", "Name a file in a folder that exists.")
        taken[real] = f"the output of --{kind}"
    if "plot" in outputs:
        from piazzi.present.plots import picture_format

        picture_format(outputs["plot"])


def discover(file: str, as_json: bool = False, **options: Any) -> int:
    _show(pz.discover(file, **options), as_json)
    return 0


def predict(**options: Any) -> int:
    import warnings

    from piazzi.cli.predict import predictions

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        sys.stdout.write(predictions(**options))
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print("piazzi:", printable(message), file=sys.stderr)
    return 0


def tables(file: str, as_json: bool = False, **options: Any) -> int:
    found = pz.tables(file, **options)
    if as_json:
        print(json.dumps({"tables": found.to_dicts()}))
        return 0
    for number, place, title, rows, columns in found.iter_rows():
        heading = ", ".join(filter(None, [place, title and repr(title), f"{rows:,} row{'s' * (rows != 1)}"]))
        print(printable(f"{number}  {heading}"), printable(f"   {listed(columns)}"), sep="\n")
    return 0


def models(as_json: bool = False) -> int:
    if as_json:
        print(json.dumps({"models": [entry._asdict() for entry in pz.models()]}))
        return 0
    width = max(len(entry.name) for entry in pz.models())
    for name, formula, description in pz.models():
        print(f"{name:{width}}  {formula}\n{'':{width}}  {description}")
    return 0


def serve(**options: Any) -> int:
    from piazzi.serve import run

    run(**options)
    return 0
