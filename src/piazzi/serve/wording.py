"""The library's messages in the page's terms: each option becomes the control that sets it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache, partial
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
_QUOTED = r"""(?<![\w=])(?:'(?:[^'\\]|\\.)*'|"[^" ][^"]*'[^"]*")(?!\w)"""  # A name or a cell, as `repr` writes it.
_NAMES = "|".join(_LABELS)
_OPTION = re.compile(rf"`(?P<bare>{_NAMES})`|\b(?P<given>{_NAMES})=(?!=)(?P<value>{_VALUE})")
_SUBJECT = re.compile(rf"^({_NAMES})(?= (?:cannot|must|names|is|has|gives|lists|for|of) )")
_FOREIGN = re.compile(rf"\bpz\.\w|\bpiazzi \w|`(?:{_ELSEWHERE})`|\b(?:{_ELSEWHERE})=|\bNone\b")
_PHRASES = [
    (r"^The prediction for row \d+ depends", "The curve there depends"),
    (r"or fix one of those", "or hold one of those"),
    (r" \(--[\w-]+(?:[^()]*)\)", ""),
    (r'Give decimal="," or decimal="\."', "Choose 1,5 or 1.5 under “Decimals”"),
    (r"Give (day_first|year_first|clock)=\S+ (?:[\w ]+ )?or \1=[^\s,]*[^\s,.]", r"Choose under `\1`"),
    (r"^`y` lists (?:the replicates )?(\S+(?:, \S+)*)(?=, but| as a)", r"“Replicates of y” has \1"),
    (r'Choose one with table=, or stack (.*) with table="all"', r"Choose one under `table`, or stack \1"),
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


def reworded(message: str, own: Iterable[str] = (), is_cause: bool = False) -> str:
    """Whatever is in quotes, and the user's `own` names and text, stay as they are.

    Only an error's cause may begin with an option's bare name.
    """
    own = [text for text in map(str.strip, own) if text]
    masked, restore = _masked(message, own)
    if is_cause and (subject := _SUBJECT.match(masked)) and not re.search(rf"\b{subject[0]}\b", " ".join(own)):
        masked = _SUBJECT.sub(r"`\1`", masked)
    return restore(_in_controls(masked))


def _masked(message: str, own: Iterable[str]) -> tuple[str, Callable[[str], str]]:
    """The message with a mark for each text that no pattern may see, and the way back."""
    hidden: list[str] = []

    def hide(match: re.Match[str]) -> str:
        hidden.append(match[0])
        return f"\0{len(hidden) - 1}\0"

    exposed = {text for text in own if text in message and (_in_controls(text) != text or _FOREIGN.search(text))}
    patterns = ["\0", _QUOTED, *map(re.escape, sorted(exposed, key=len, reverse=True))]
    masked = re.sub("|".join(patterns), hide, message)
    return masked, partial(re.compile(r"\0(\d+)\0").sub, lambda mark: hidden[int(mark[1])])


@lru_cache(maxsize=256)
def _in_controls(message: str) -> str:
    """Advice that the page cannot follow is left out, unless there is no other."""
    for pattern, phrase in _PHRASES:
        message = re.sub(pattern, phrase, message)
    sentences = re.split(r"(?<=\.) (?=[A-Z`\0])", message)
    kept = [sentence for sentence in sentences if not _FOREIGN.search(sentence)]
    return _OPTION.sub(_as_control, " ".join(kept or sentences)).strip()


def _as_control(match: re.Match[str]) -> str:
    option, value = match["bare"] or match["given"], (match["value"] or "").strip('"')
    if value in _CHOICES:
        return f"{_CHOICES[value]} under “{_LABELS[option]}”"
    return f"“{_LABELS[option]}”" + f" ({value.strip('{}')})" * (value not in ("", "..."))


def for_the_page(error: pz.PiazziError, asked: dict[str, Any], own: Collection[str] = ()) -> dict[str, Any]:
    """The fields of a refusal. `control` is the option at fault, beside whose control the page shows it."""
    cause, remedy = reworded(error.cause, own, is_cause=True), reworded(error.remedy, own)
    if _FOREIGN.search(_masked(remedy, own)[0]):
        remedy = "The page has no control for the remedy, but the library and the command line do."
    told: dict[str, Any] = {"cause": cause, "remedy": remedy, "control": _control(error, asked, own)}
    if isinstance(error, pz.FormulaError) and error.span:
        line, text, span = error.excerpt()
        told |= {"line": line, "text": text, "span": span}
    return told | {"column": getattr(error, "column", None)}


def _control(error: pz.PiazziError, asked: dict[str, Any], own: Collection[str]) -> str:
    if isinstance(error, SettingError):
        return "fixed"
    if text := getattr(error, "text", "").strip():
        if text == asked.get("model", "").strip():
            return "model"
        for name in ("sigma", "weights", "where"):
            if (given := asked.get(name, "").strip()) and given in text:
                return name
    cause, remedy = (_masked(message, own)[0] for message in (error.cause, error.remedy))
    if cause.startswith("`y` lists") and asked.get("replicates"):
        return "replicates"
    in_cause = _options_in(_SUBJECT.sub(r"`\1`", cause))
    in_cause += [name for name in ("sigma", "weights") if name in asked and name[:-1] in cause.lower()]
    in_cause += ["family"] * bool((family := asked.get("family")) and family in cause.lower())
    in_cause += [name for words, name in _OPENINGS.items() if cause.startswith(words)]
    if isinstance(error, pz.FormulaError) and re.search(r"\b(bounds?|start|fixed)\b", cause):
        in_cause += ["fixed"] * bool(asked.get("settings"))
    in_remedy = [name for name in _options_in(remedy) if name in _READING]
    return next(iter(in_cause + in_remedy), "model")


def _options_in(message: str) -> list[str]:
    return [match["bare"] or match["given"] for match in _OPTION.finditer(message)]
