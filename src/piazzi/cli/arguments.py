"""The command line's options. This imports nothing heavy, so that --help is instant."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any

from piazzi import __version__

_LONGEST_RANGE = 1_000_000
_SWITCHES = {
    "--log-x": "a logarithmic x axis; by default, if x rises by a factor",
    "--log-y": "a logarithmic y axis",
    "--bands": "the confidence and prediction bands",
    "--residuals": "the panel of residuals",
    "--excluded": "crosses for the rows that were left out by choice",
    "--estimates": "the line of estimates",
}
PICTURE = ("components", "replicates", "size", "title", "color", *(flag[2:].replace("-", "_") for flag in _SWITCHES))
_EXAMPLES = """examples:
  piazzi fit data.csv "y = a*exp(-x/tau) + c"
  piazzi fit data.csv "y ~ x*group" --json
  piazzi fit data.xlsx gaussian --x nm --y counts --plot peak.png
  piazzi fit kinetics.csv "dA/dt = -k1*A; dB/dt = k1*A - k2*B; B(0) = 0"
  piazzi fit data.csv
"""


def _span(text: str) -> tuple[float | None, float | None]:
    low, high = text.split(":")
    return float(low) if low.strip() else None, float(high) if high.strip() else None


def _by_name(convert: Callable[[str], Any], form: str) -> dict[str, Any]:
    """How to add an option of NAME=VALUE pairs, which may be repeated or joined by commas."""

    class Collect(argparse.Action):
        def __call__(self, parser: Any, namespace: Any, text: Any, flag: Any = None) -> None:
            pairs = vars(namespace).setdefault(self.dest, {})
            pieces = text.split(",")
            for piece in pieces if all("=" in piece for piece in pieces) else [text]:
                name, _, value = piece.rpartition("=")
                try:
                    if not name.strip() or name.strip() in pairs:
                        raise ValueError
                    pairs[name.strip()] = convert(value)
                except ValueError:
                    parser.error(f"{flag} takes {form}, once for each name, not {piece!r}")

    return {"action": Collect, "metavar": form}


class _Once(argparse.Action):
    """An option that takes one value. argparse would keep the last of several, in silence."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
        if self.dest in vars(namespace):
            parser.error(f"{flag} is given more than once, but takes one value")
        setattr(namespace, self.dest, value)


class _ByResponse(_Once):
    """One expression for all responses, or NAME=EXPR for each. No expression holds a lone `=` outside backticks."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
        masked = re.sub(r"`[^`]*`", lambda quoted: "_" * len(quoted[0]), value)
        heads = list(re.finditer(r"(?:^|,)([^,=]*[^,<>=!])=(?!=)", masked))
        if not heads or heads[0].start() or isinstance(vars(namespace).get(self.dest), str):
            super().__call__(parser, namespace, value, flag)
            return
        pairs = vars(namespace).setdefault(self.dest, {})
        for head, end in zip(heads, [*(head.start() for head in heads[1:]), None], strict=True):
            if (name := value[slice(*head.span(1))].strip().strip("`")) in pairs:
                parser.error(f"{flag} is given more than once for {name!r}")
            pairs[name] = value[head.end() : end].strip()


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _row_numbers(text: str) -> list[int]:
    numbers: list[int] = []
    for piece in _names(text):
        found = re.fullmatch(r"([0-9]{1,15})(?:\s*-\s*([0-9]{1,15}))?", piece)
        if not found or not 0 <= int(found[2] or found[1]) - int(found[1]) < _LONGEST_RANGE:
            raise argparse.ArgumentTypeError(
                f"{piece!r} is not a row's number, or a range such as 10-12 of at most {_LONGEST_RANGE:,} rows"
            )
        numbers += range(int(found[1]), int(found[2] or found[1]) + 1)
    return numbers


_SPREAD: dict[str, Any] = {"action": _ByResponse, "metavar": "[NAME=]EXPR"}


def _size(text: str) -> tuple[float, float]:
    try:
        width, height = map(float, re.split("[x×,]", text.lower()))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a width and a height in inches, such as 3.5x2.8") from None
    return width, height


def _table(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _add_reading(parser: argparse.ArgumentParser, *, values: bool = True) -> None:
    """Without `values`, only the options that bear on where the tables lie."""
    add = parser.add_argument_group("reading the file").add_argument
    add("--sheet", help="the sheet of a workbook")
    add("--encoding", help="the text encoding, such as gbk or utf-16")
    add("--separator", help="what parts the columns")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--header-row", type=int, metavar="N", help="the line that names the columns")
    if not values:
        return
    add("--table", type=_table, metavar="N|all", help="a table that `piazzi tables` lists, or all that are alike")
    add("--day-first", action=argparse.BooleanOptionalAction, help="whether 01/02/2024 is 1 February")
    add("--year-first", action=argparse.BooleanOptionalAction, help="whether 21.04.08 is in 2021")
    add("--clock", choices=["h:mm", "m:ss"], help="what a time such as 2:30 means")
    add("--missing", action="append", metavar="CODE", help="a code for a missing value, such as -999; may be repeated")


def _add_columns(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("rows and columns").add_argument
    add("--x", action="append", metavar="COLUMN", help="the predictor of a catalogue model; to discover one, repeat it")
    add("--y", action="append", metavar="COLUMN", help="its response; for any model, repeat it for replicate columns")
    add(
        "--where",
        metavar="CONDITION",
        help="fit only the rows where this holds, such as '1 < x < 9' or 'site == \"a\"'",
    )
    add("--exclude", type=_row_numbers, action="extend", metavar="ROWS", help="leave out rows, from 1: 4,7,10-12")
    meaning = "known standard deviations: a number, a column or an expression; with NAME=, for one response"
    add("--sigma", **_SPREAD, help=meaning)
    add("--weights", **_SPREAD, help="relative weights, given in the same ways")
    add("--effort", type=float, metavar="E", help="scales the work of discovery; 0 tries the catalogue alone")
    add("--origin", metavar="DATE", help="the date that counts as day 0")


def _add_fitting(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("parameters").add_argument
    add("--start", **_by_name(float, "NAME=VALUE"), help="a starting value; none is needed")
    add("--bounds", **_by_name(_span, "NAME=LOW:HIGH"), help="bounds; leave an open end empty, as in k=0:")
    add("--fixed", **_by_name(float, "NAME=VALUE"), help="a value to hold")
    add("--prior", **_by_name(_span, "NAME=MEAN:SD"), help="a normal prior")
    add("--ridge", type=float, metavar="LAMBDA", help="a ridge penalty")
    add(
        "--parameters",
        type=_names,
        action="extend",
        metavar="NAMES",
        help="names to fit though a column has them",
    )
    add("--by", action="append", metavar="COLUMN", help="fit each group of this column")
    add("--each", action="store_true", help="fit each --y column apart; with no --y, each column that is not named")
    add(
        "--shared",
        type=_names,
        action="extend",
        metavar="NAMES",
        help="with --by: one joint fit, sharing these",
    )
    add = parser.add_argument_group("errors and solver").add_argument
    add("--family", help="normal, laplace, student, binomial, poisson or gamma")
    add("--df", type=float, help="the degrees of freedom of the student family")
    add("--dispersion", type=float, help="the dispersion of a family, if it is known")
    add("--firth", action="store_true", help="fit separated binomial data")
    add("--loss", help="squared, absolute, huber or bisquare")
    add("--quantile", type=float, metavar="Q", help="fit this quantile, between 0 and 1")
    add("--x-sigma", **_by_name(str, "COLUMN=EXPR"), help="known errors in a predictor; needs --sigma")
    add("--covariance", metavar="FILE", help="the known covariance of the rows: a square matrix, as text or .npy")
    add("--correlation", metavar="ar1", help="errors that are correlated from row to row")
    add("--errors", metavar="KIND", help="sandwich standard errors: HC1, HC3 or HAC")
    add("--lags", type=int, metavar="N", help="how far HAC errors reach; by default, chosen from the residuals")
    add("--cluster", metavar="COLUMN", help="standard errors that allow for correlation within these groups")
    add("--confint", choices=["auto", "wald", "profile", "bootstrap"], help="the method of the intervals (auto)")
    add("--method", help="auto, qr, svd, normal, newton or gradient")
    add("--stream", action=argparse.BooleanOptionalAction, help="read the file in batches; by default, if it is large")
    add("--seed", type=int, help="the seed of the search")
    add("--derive", action="append", metavar="[NAME=]EXPR", help='also estimate this, as in "pIC50 = -log10(ec50)"')
    add("--anova", action="store_true", help="also test each term of a ~ formula (Type II)")
    add("--cross-validate", metavar="N|loo", help="also give the held-out error, in N folds or leaving out each row")
    add = parser.add_argument_group("files to write").add_argument
    add("--plot", metavar="OUT.png", help="a picture: PNG, SVG or PDF")
    add("--report", metavar="OUT.html", help="a self-contained report")
    add("--save", metavar="OUT.json", help="the fit, for `piazzi predict` and `piazzi invert`")
    add("--csv", metavar="OUT.csv", help="the estimates with their intervals, as a table")
    add = parser.add_argument_group("the picture of --plot").add_argument
    add("--components", action="store_true", help="draw each term of a sum, or each peak on its baseline")
    add("--replicates", choices=["points", "sem", "sd"], help="draw every reading, or their mean ± SEM or SD")
    for flag, what in _SWITCHES.items():
        add(flag, action=argparse.BooleanOptionalAction, help=what)
    add("--size", type=_size, metavar="WxH", help="in inches, such as 3.5x2.8")
    add("--title", help='in place of the formula; "" for none')
    add("--color", help="of the points and the curve")


def _add_inversion(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--y", action="append", metavar="COLUMN", help="the readings; repeat it for replicates, which are averaged")
    add("--x", metavar="NAME", help="the predictor to solve for, if the table has a column for every one")
    add("--at", **_by_name(str, "NAME=VALUE"), help="another predictor, if the table has no column for it")
    add("--within", type=_span, metavar="LOW:HIGH", help="the range that picks one root; an end may be empty")
    add("--level", type=float, help="of the intervals (0.95)")
    add("--kind", choices=["prediction", "confidence"], help="whether the reading has its own scatter (prediction)")
    add("--replicates", type=int, metavar="N", help="each reading is the mean of this many")
    add("--sigma", metavar="EXPR", help="the standard deviation of a reading")
    add("--weights", metavar="EXPR", help="its weight")
    _add_reading(parser)


def parse_options(arguments: Sequence[str] | None) -> dict[str, Any]:
    parser = _build_parser()
    known, rest = parser.parse_known_args(arguments)
    options = vars(known)
    # argparse leaves over a model or a value that follows an option, or begins with a minus sign.
    if not any(word.startswith("-") and ("=" not in word or word.startswith("--")) for word in rest):
        if options["command"] == "fit" and len(rest) == 1 and "model" not in options:
            options["model"] = rest.pop()
        elif options["command"] in ("predict", "simulate", "invert"):
            options["inputs"], rest = options["inputs"] + rest, []
    if rest:
        unquoted = options["command"] == "fit" and not rest[0].startswith("--")
        parser.error(f"unrecognized arguments: {' '.join(rest)}" + ". Put the model in quotes." * unquoted)
    for role in ("x", "y"):
        if len(options.get(role, ())) == 1:
            options[role] = options[role][0]
    if "model" in options and isinstance(options.get("x"), list):
        parser.error("--x is given more than once, which only discovery allows")
    if "model" in options and "effort" in options:
        parser.error("--effort is for discovery, so leave out the model")
    return options


def _build_parser() -> argparse.ArgumentParser:
    layout: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    description = "Least squares from a typed formula, with no starting values."
    parser = argparse.ArgumentParser("piazzi", description=description, epilog=_EXAMPLES, **layout)
    parser.add_argument("--version", action="version", version=f"piazzi {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, prints: bool = True, **more: Any) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=purpose, description=purpose, argument_default=argparse.SUPPRESS, **layout, **more
        )
        added.register("action", None, _Once)
        if prints:
            added.add_argument("--json", dest="as_json", action="store_true", help="print one JSON object")
        return added

    file_help = "a table, a quoted glob, or - for standard input"
    fit = command("fit", "fit a model to a file", epilog=_EXAMPLES, usage="piazzi fit FILE [MODEL] [options]")
    fit.add_argument("file", metavar="FILE", help=file_help)
    fit.add_argument(
        "model", metavar="MODEL", nargs="?", help="a formula, a catalogue name or @FILE; left out, one is discovered"
    )
    _add_columns(fit)
    _add_fitting(fit)
    _add_reading(fit)

    predict = command("predict", "predict from a saved fit")
    simulate = command("simulate", "give every state, definition and response of a saved fit")
    invert = command("invert", "find the x at which each reading was taken, from a saved calibration curve")
    for each in (predict, simulate, invert):
        each.add_argument("saved", metavar="FIT.json")
        each.add_argument(
            "inputs", metavar="FILE|NAME=5", nargs="+", help="a table, or NAME=VALUE[,VALUE...] for each column"
        )
        each.add_argument("--group", metavar="KEY", help="of a saved batch, the curve to use")
    _add_inversion(invert)
    predict.add_argument("--interval", choices=["confidence", "prediction"], help="add the ends of an interval")
    predict.add_argument("--level", type=float, help="its level (0.95)")
    predict.add_argument("--sigma", **_SPREAD, help="the standard deviation of a new observation")
    predict.add_argument("--weights", **_SPREAD, help="its weight")
    _add_reading(predict)
    _add_reading(simulate)

    discover = command("discover", "rank catalogue models and composed formulas on a file")
    discover.add_argument("file", metavar="FILE", help=file_help)
    discover.add_argument("--plot", metavar="OUT.png", help="draw each formula's error against its size")
    discover.add_argument("--family", metavar="NAME", help="the distribution of the errors, as for fit")
    discover.add_argument("--seed", type=int, metavar="N", help="the seed of the search")
    _add_columns(discover)
    _add_reading(discover)

    tables = command("tables", "list the tables in a file")
    tables.add_argument("file", metavar="FILE", help="a file, or - for standard input")
    _add_reading(tables, values=False)

    command("models", "list the catalogue")
    command("compile", "compile every kernel now, so that no fit waits for it", prints=False)
    serve = command("serve", "open the workbench in a browser", prints=False)
    serve.add_argument("--port", type=int, metavar="N", help="the port on this computer")
    serve.add_argument("--no-browser", dest="open_browser", action="store_false", help="only print the address")
    return parser
