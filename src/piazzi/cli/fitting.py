"""`piazzi fit` and `piazzi discover`."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import piazzi as pz
from piazzi.atomic import write_atomically
from piazzi.cli.arguments import PICTURE
from piazzi.cli.assessing import assessments
from piazzi.errors import DataError, FormulaError

if TYPE_CHECKING:
    from piazzi.choice.ranking import Ranking


def run(
    file: str, model: str | None = None, as_json: bool = False, confint: str | None = None,
    derive: Sequence[str] = (), each: bool = False, anova: bool = False, cross_validate: str | None = None,
    **options: Any,
) -> int:  # fmt: skip
    from piazzi.present.text import report_text

    outputs: dict[str, str] = {kind: options.pop(kind) for kind in ("save", "report", "plot", "csv") if kind in options}
    picture = {name: options.pop(name) for name in PICTURE if name in options}
    if picture and "plot" not in outputs:
        raise FormulaError(f"--{next(iter(picture)).replace('_', '-')} belongs to a picture.", "Add --plot OUT.png.")
    source = model[1:] if model and model.startswith("@") else None
    matrix = _covariance_file(options)
    inputs = {file: "the data", source: "the model", matrix: "the covariance"}
    _check_outputs({path: holds for path, holds in inputs.items() if path}, outputs)
    if model is not None and os.path.isfile(model) and not os.path.exists(file):
        raise FormulaError("The file comes before the model.", f'Write: piazzi fit {model} "{file}"')
    if source is not None:
        model = _read_model(source)
    if matrix is not None:
        from piazzi.data.matrices import read_matrix

        if model is None:
            raise FormulaError("Discovery cannot take a covariance matrix.", "Name a model.")
        options["sigma"] = read_matrix(matrix)

    result: Any
    ranked, discovery, method = "", {}, confint or "auto"
    if model is None:
        if each:
            raise FormulaError("--each needs one model, and discovery tries many.", "Name a model.")
        ranking = _discovered(file, options)
        result, ranked, discovery = ranking[0], f"\n\nChosen from:\n{ranking}", {"discovery": ranking.notes}
    elif each or ("by" in options and "shared" not in options):
        result = _fit_many(model, file, each, options)
    else:
        result = pz.fit(model, file, **options)
    is_batch = isinstance(result, pz.Fits)
    # A batch may be too large to profile unasked.
    shown = {"method": confint if is_batch else method, "derive": derive}
    fields, texts = assessments(result, anova, cross_validate, options.get("seed", 0))
    if as_json:
        print(json.dumps(result.to_dict(**shown) | fields | discovery, allow_nan=False))
    else:
        print("\n\n".join([report_text(result.summary(**shown)), *texts]) + ranked)
    if "csv" in outputs:
        _write_table(result, method, derive, outputs["csv"])
    if is_batch and len(result.errors) == len(result):
        return 1
    if "save" in outputs:
        result.save(outputs["save"])
    if "report" in outputs:
        result.report(outputs["report"], method=method, derive=derive)
    if "plot" in outputs:
        from piazzi.present.plots import save_figure

        save_figure(result.plot(**picture), outputs["plot"])
    return 1 if is_batch and not result.ok.any() else 0


def _covariance_file(options: dict[str, Any]) -> str | None:
    """That of --covariance, or of --sigma @FILE."""
    path, sigma = options.pop("covariance", None), options.get("sigma")
    if path is not None and sigma is not None:
        raise FormulaError("--covariance and --sigma are both given.", "The matrix holds the variances: leave one out.")
    return sigma[1:] if isinstance(sigma, str) and sigma.startswith("@") else path


def discover(file: str, plot: str | None = None, **options: Any) -> Ranking:
    _check_outputs({file: "the data"}, {"plot": plot} if plot else {})
    ranking = _discovered(file, options)
    if plot:
        from piazzi.present.plots import save_figure

        save_figure(ranking.plot(), plot)
    return ranking


def _discovered(file: str, options: dict[str, Any]) -> Ranking:
    from piazzi.choice.ranking import Interrupted

    try:
        return pz.discover(file, **options)
    except Interrupted as stopped:
        return stopped.ranking


def _fit_many(model: str, file: str, each: bool, options: dict[str, Any]) -> pz.Fits:
    from piazzi.api.options import ReadingOptions
    from piazzi.data.tables import as_table

    by, y, data = options.pop("by", None), options.get("y"), file
    if each and y is None:
        reading = {name: value for name, value in options.items() if name in ReadingOptions.__optional_keys__}
        table: Any = as_table(file, reading)  # Standard input can be read only once.
        options["y"], data = _unnamed_columns(table.names, model, by or (), options), table
    elif each and isinstance(y, str):
        options["y"] = [y]
    elif not each and isinstance(y, list):
        options["replicates"] = True
    return pz.fit_many(model, data, by=by[0] if by and len(by) == 1 else by, **options)


def _unnamed_columns(names: Sequence[str], model: str, by: Sequence[str], options: dict[str, Any]) -> list[str]:
    """Those that neither the model nor an option names. With no --x, a catalogue model takes the first for x."""
    from piazzi.formula.tokens import tokenize

    texts = [value for key in ("where", "sigma", "weights", "cluster") if isinstance(value := options.get(key), str)]
    named = {*by, *texts, options.get("x", "")}
    named |= {token.text for text in (model, *texts) if text not in names for token in tokenize(text)}
    left_side, *right_side = re.split("[=~＝～]", model)
    left = tokenize(left_side)
    if (
        right_side
        and len(own := {a.text for a, b in pairwise(left) if a.kind in ("name", "quoted") and b.text != "("}) == 1
    ):
        named -= own  # The name on the left stands for each column, and for its own too.
    if "x" not in options and not right_side:
        options["x"] = next((name for name in names if name not in named), "")
        named.add(options["x"])
    taken = {name.strip().casefold() for name in (*by, options.get("x", ""))}
    return [name for name in names if name not in named and name.casefold() not in taken]


def _write_table(result: pz.Fit | pz.Fits, method: str, derive: Sequence[str], path: str) -> None:
    import polars as pl

    from piazzi.present.spreadsheet import inert_frame

    if isinstance(result, pz.Fits):
        table = result.table(method=method, derive=derive)
    else:
        derived = result.to_dict(method=method, derive=derive).get("derived", {}) if derive else {}
        rows = [{"parameter": name, "estimate": own.pop("value"), **own} for name, own in derived.items()]
        table = result.table(method=method)
        table = pl.concat([table, pl.DataFrame(rows, schema=table.schema)])
    write_atomically(path, inert_frame(table.fill_nan(None).get_columns()).write_csv().encode())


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
