"""The library's messages in the page's terms: each option becomes the control that sets it."""

from __future__ import annotations

import re
from typing import Any

import piazzi as pz

_READING = {
    "table": "Table", "sheet": "Sheet", "header_row": "Header line", "separator": "Separator", "decimal": "Decimals",
    "day_first": "Dates", "year_first": "Years", "clock": "Clock", "missing": "Missing", "encoding": "Encoding",
}  # fmt: skip
_LABELS = _READING | {
    "x": "x", "y": "y", "by": "Groups", "shared": "Shared", "where": "Only where", "exclude": "Rows",
    "sigma": "Known σ", "weights": "Relative weights", "family": "Model", "loss": "Model",
    "errors": "Std. errors", "cluster": "Std. errors", "correlation": "Std. errors", "stderr": "Std. errors",
    "lags": "Lags",
    "start": "Start", "bounds": "Min and Max", "fixed": "Hold",
}  # fmt: skip
_CHOICES = {
    "poisson": "Poisson", "binomial": "Binomial", "gamma": "Gamma", "student": "Student t", "huber": "Huber",
    "bisquare": "Bisquare", "absolute": "Least absolute", "HC3": "HC3", "HAC": "HAC", "ar1": "AR(1)",
}  # fmt: skip
_OPENINGS = {"There is no sheet": "sheet", "Too few clusters": "cluster"}
# The options that only Python and the command line have.
_ELSEWHERE = (
    "prior|ridge|df|dispersion|firth|quantile|x_sigma|method|seed|parameters|origin|stream|within|at|kind|scale|text"
    "|models|effort|predict|interval|derive|replicates"
)

_VALUE = r"""(?:"[^"]*"|\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[\w.+-]*\w)?"""
_QUOTED = r"(?<![\w=])'[^']*'(?!\w)"  # The user's own names and cells, which stay as they are.
_NAMES = "|".join(_LABELS)
_OPTION = re.compile(rf"{_QUOTED}|`(?P<bare>{_NAMES})`|\b(?P<given>{_NAMES})=(?!=)(?P<value>{_VALUE})")
_SUBJECT = re.compile(rf"^({_NAMES})(?= (?:cannot|must|names|is|has|gives|lists|for|of) )")
_FOREIGN = re.compile(rf"\bpz\.\w|\bpiazzi \w|`(?:{_ELSEWHERE})`|\b(?:{_ELSEWHERE})=|\bNone\b")
_PHRASES = [
    (r" \(--[\w-]+(?:[^()]*)\)", ""),
    (r'Give decimal="," or decimal="\."', "Choose 1,5 or 1.5 under “Decimals”"),
    (r"Give (day_first|year_first|clock)=\S+ (?:[\w ]+ )?or \1=[^\s,]*[^\s,.]", r"Choose under `\1`"),
    (r"In a file, missing=", "`missing`"),
    (r"Give a number that pz\.tables.*", "Choose one under “Table”."),
    (r"; pz\.tables \(piazzi tables\) lists", "; “Table” lists"),
    (r'or "gamma" for', "or Gamma for"),
    (r"Pass \S+ for the new reading", "Under “From”, give a number or an expression of the predictors"),
    (r"(?<=combined with )(sigma|weights)(?=\.)", r"`\1`"),
    (r"It can be combined with .*", ""),
    (r", as in header_row=3", " under `header_row`"),
    (r"`piazzi models`", "“Catalogue”"),
    (r"give text= to pz\.read or ", ""),
    (r"table\((stderr=\S+)\)", r"\1"),
    (r", or (?:\w+ )+`(?:prior|ridge)`(?: or `ridge`)?(?: instead)?", ""),
    (r"Give \(low, high\) with low below high, and None for an open end", "Put Min below Max, or leave one empty"),
]


class SettingError(pz.FormulaError):
    """A fault in the fields of a parameter."""


def reworded(message: str) -> str:
    """Advice that the page cannot follow is left out, unless there is no other."""
    for pattern, phrase in _PHRASES:
        message = re.sub(rf"({_QUOTED})|{pattern}".replace(r"\1", r"\2"), _unless_quoted(pattern, phrase), message)
    sentences = re.split(r"(?<=\.) (?=[A-Z`])", _SUBJECT.sub(r"`\1`", message))
    kept = [sentence for sentence in sentences if not _FOREIGN.search(re.sub(_QUOTED, "", sentence))]
    return _OPTION.sub(_as_control, " ".join(kept or sentences)).strip()


def _unless_quoted(pattern: str, phrase: str) -> Any:
    return lambda match: match[1] or re.sub(pattern, phrase, match[0])


def _as_control(match: re.Match[str]) -> str:
    option, value = match["bare"] or match["given"], (match["value"] or "").strip('"')
    if not option:
        return match[0]
    if value in _CHOICES:
        return f"{_CHOICES[value]} under “{_LABELS[option]}”"
    return f"“{_LABELS[option]}”" + f" ({value.strip('{}')})" * (value not in ("", "..."))


def for_the_page(error: pz.PiazziError, asked: dict[str, Any]) -> dict[str, Any]:
    """The fields of a refusal. `control` is the option at fault, beside whose control the page shows it."""
    remedy = reworded(error.remedy)
    if _FOREIGN.search(re.sub(_QUOTED, "", remedy)):
        remedy = "The page has no control for the remedy, but the library and the command line do."
    told: dict[str, Any] = {"cause": reworded(error.cause), "remedy": remedy, "control": _control(error, asked)}
    if isinstance(error, pz.FormulaError) and error.span:
        line, text, span = error.excerpt()
        told |= {"line": line, "text": text, "span": span}
    return told | {"column": getattr(error, "column", None)}


def _control(error: pz.PiazziError, asked: dict[str, Any]) -> str:
    if isinstance(error, SettingError):
        return "fixed"
    if text := getattr(error, "text", "").strip():
        if text == asked.get("model", "").strip():
            return "model"
        for name in ("sigma", "weights", "where"):
            if (own := asked.get(name, "").strip()) and own in text:
                return name
    in_cause = _options_in(_SUBJECT.sub(r"`\1`", error.cause))
    in_cause += [name for name in ("sigma", "weights") if name in asked and name[:-1] in error.cause.lower()]
    in_cause += ["family"] * bool((family := asked.get("family")) and family in error.cause.lower())
    in_cause += [name for words, name in _OPENINGS.items() if error.cause.startswith(words)]
    if isinstance(error, pz.FormulaError) and re.search(r"\b(bounds?|start|fixed)\b", error.cause):
        in_cause += ["fixed"] * bool(asked.get("settings"))
    in_remedy = [name for name in _options_in(error.remedy) if name in _READING]
    return next(iter(in_cause + in_remedy), "model")


def _options_in(message: str) -> list[str]:
    return [name for match in _OPTION.finditer(message) if (name := match["bare"] or match["given"])]
