"""What each command does. Each imports only what it needs, and returns the exit status."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import piazzi as pz
from piazzi.errors import DataError, FormulaError, printable
from piazzi.formula.names import listed


def _show(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), allow_nan=False) if as_json else result)


def fit(file: str, model: str | None = None, as_json: bool = False, confint: str = "auto", **options: Any) -> int:
    from piazzi.present.text import report_text

    outputs: dict[str, str] = {kind: options.pop(kind) for kind in ("save", "report", "plot") if kind in options}
    source = model[1:] if model and model.startswith("@") else None
    _check_outputs({file: "the data"} | ({source: "the model"} if source else {}), outputs)
    if model is not None and os.path.isfile(model) and not os.path.exists(file):
        raise FormulaError("The file comes before the model.", f'Write: piazzi fit {model} "{file}"')
    if source is not None:
        model = _read_model(source)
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


def _read_model(path: str) -> str:
    from piazzi.formula.tokens import LONGEST_FORMULA

    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(4 * LONGEST_FORMULA + 4)  # Enough to be refused as too long.
    except OSError as error:
        raise DataError(f"Cannot read the model in {path!r}: {error.strerror}.", "Name a text file after @.") from None
    try:
        return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"The model in {path!r} is not UTF-8 text.", "Save it as that.") from None


def _check_outputs(inputs: dict[str, str], outputs: dict[str, str]) -> None:
    """Refuse before a long fit, and never write over the `inputs`, which are paths with what each holds."""
    taken = {os.path.realpath(path): holds for path, holds in inputs.items()}
    for kind, path in outputs.items():
        real = os.path.realpath(path)
        for other, holds in taken.items():
            if real == other or (os.path.exists(real) and os.path.exists(other) and os.path.samefile(real, other)):
                raise DataError(f"--{kind} {path} would overwrite {holds}.", "Choose another name.")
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
    from piazzi.cli.predict import predictions

    return _write(predictions, options)


def simulate(**options: Any) -> int:
    from piazzi.cli.predict import simulation

    return _write(simulation, options)


def _write(work: Callable[..., str], options: dict[str, Any]) -> int:
    import warnings

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        sys.stdout.write(work(**options))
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
