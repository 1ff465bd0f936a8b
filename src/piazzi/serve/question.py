"""What the page asks, and the fit that it stands for."""

from __future__ import annotations

import contextlib
import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

import piazzi as pz
from piazzi.formula.catalogue import bind_catalogue
from piazzi.formula.tokens import quote, renamed, tokenize
from piazzi.serve.aliases import parameter_aliases
from piazzi.serve.cells import read_number
from piazzi.serve.fields import OPTIONS, malformed
from piazzi.serve.tables import Upload, kind_of
from piazzi.serve.wording import SettingError

_BY_PARAMETER = ("fixed", "bounds", "start")
_EXPRESSIONS = ("sigma", "weights", "where")
_OF_ERRORS = ("errors", "cluster", "lags")  # They leave the curve as it is.


class Question(NamedTuple):
    table: Upload
    model: str
    x: str
    y: str
    options: dict[str, Any]  # Of `pz.fit`.
    asked: dict[str, Any]  # The request, for the fields of one task.
    spelt: str = ""  # The equation, if the model was asked for by its name in the catalogue.
    title: str = ""  # The response, if that is a name merged over several columns. `y` is then the first of them.

    @property
    def words(self) -> tuple[str, ...]:
        """The user's own names and text, which a message may repeat."""
        texts = (self.options.get(name, "") for name in _EXPRESSIONS)
        return (
            *self.table.names,
            *re.split("[\n;]", self.spelt or self.model),
            *texts,
            *self.asked.get("settings", ()),
        )

    @property
    def replicates(self) -> list[str]:
        return self.options["y"] if isinstance(self.options.get("y"), list) else []

    def fit(self) -> pz.Fit:
        return self._fitted()[0]

    def text_of(self, fit: pz.Fit) -> str:
        """A fit's formula, as the user would type it."""
        is_named = self.title and len(fit.responses) == 1 and not _is_equation(self.model)
        return renamed(fit.model, {fit.responses[0]: self.title}) if is_named else fit.model

    def keywords(self) -> dict[str, Any]:
        """The options that the fit was made with."""
        return self._fitted()[1]

    def unused(self) -> list[str]:
        """The parameters that have a setting, and that this model lacks."""
        given, used = _with_settings(self.options), _with_settings(self.keywords())
        return sorted(name for name in given - used if (used - given).isdisjoint(self.aliases(name)))

    def aliases(self, parameter: str) -> list[str]:
        """What a group's parameter is called when the groups are named in another way."""
        return parameter_aliases(self.table, self.options.get("by", ""), parameter)

    def fit_at(self, values: dict[str, float]) -> pz.Fit:
        """The model with these values held. Peaks are not counted again."""
        options = {name: value for name, value in self.keywords().items() if name not in _BY_PARAMETER + _OF_ERRORS}
        return pz.fit(self.fit().name if "peaks(" in self.model else self.model, self.table, **options, fixed=values)

    def _fitted(self) -> tuple[pz.Fit, dict[str, Any]]:
        return _fit(self.table, self.model, json.dumps(self.options))


@lru_cache(maxsize=4)
def _fit(table: Upload, model: str, written: str) -> tuple[pz.Fit, dict[str, Any]]:
    """A setting outlives its parameter, which may be half typed. The library says which it does not know."""
    options = json.loads(written)
    given = _with_settings(options)
    while True:
        try:
            fit = pz.fit(model, table, **options)
            break
        except pz.FormulaError as error:
            settings = ((kind, name) for kind in _BY_PARAMETER for name in options.get(kind, ()))
            unknown = [(k, n) for k, n in settings if error.cause.startswith(f"{k} names {n!r}, which is not a param")]
            if not unknown:
                raise
            kind, name = unknown[0]
            setting = options[kind].pop(name)
            if name in given:  # Its group may only have been renamed.
                others = parameter_aliases(table, options.get("by", ""), name)
                options[kind] |= {other: setting for other in others if other not in given}
            options = {option: value for option, value in options.items() if value != {}}
    replicates = options.get("y")
    if isinstance(replicates, list) and "y" in fit.responses and "y" in table.names and "y" not in replicates:
        # To the library, y always stands for the replicates. Here it is also a column in the menus.
        raise _another_column(replicates, "y")
    return fit, options


def _with_settings(options: dict[str, Any]) -> set[str]:
    return {name for kind in _BY_PARAMETER for name in options.get(kind, ())}


def parse_question(asked: dict[str, Any], table: Upload) -> Question:
    model, x, y = (asked.get(name, "") for name in ("model", "x", "y"))
    excluded, replicates = sorted(set(asked.get("excluded", ()))), asked.get("replicates", [])
    if excluded and not 0 <= excluded[0] <= excluded[-1] < table.frame.height:
        raise malformed("it leaves out a row that the table does not have")
    if title := _title_in(model, y, table.titles):
        under = table.titles[title]
        if replicates and y != title and {y, *replicates} != set(under):
            raise _another_column([y, *replicates], title)
        y, replicates = under[0], [*under, *replicates]
    elif y in table.titles:  # The menu has yet to follow the formula.
        y, replicates = table.titles[y][0], replicates and [*table.titles[y], *replicates]
    named = {x, y, asked.get("range", {}).get("column", ""), *replicates, *asked.get("candidates", ())}
    if not named <= {"", *table.columns}:
        raise malformed("it names a column that the table does not have")

    options: dict[str, Any] = {name: asked[name] for name in OPTIONS if asked.get(name, []) != []}
    for name in {"sigma", "weights"}.intersection(options):
        if "," in (text := options[name]) and text not in table.names and (size := read_number(table, text)):
            options[name] = repr(size)
    spelt, clashes = _spelt_out(model, (*table.names, *filter(None, [title])), x, title or y)
    if clashes:  # What is fitted must be what is shown, and an equation has no x or y that stands for a column.
        taken = set(map(str.casefold, table.names))
        roles = {role: name for role, name in (("x", x), ("y", title or y)) if role not in taken}
        model, options = spelt, options | {n: renamed(options[n], roles) for n in _EXPRESSIONS if n in options}
    elif model and not _is_equation(model):  # Names from the catalogue.
        options = {"x": x or None, "y": y or None} | options
    elif re.search(r"peaks\([^)=]*\)", model) and x:
        options = {"x": x} | options
    conditions = [text for text in (_within(asked.get("range", {}), table), options.pop("where", "").strip()) if text]
    given = {
        "y": list(dict.fromkeys([y, *replicates])) if replicates else None,
        "where": " & ".join(f"({text})" for text in conditions) if conditions[1:] else "".join(conditions),
        "exclude": [row + 1 for row in excluded],
        **_by_parameter(asked.get("settings", {}), table),
    }
    options |= {name: value for name, value in given.items() if value}
    return Question(table, model, x, y, options, asked, spelt, title)


def _is_equation(model: str) -> bool:
    return not set(re.sub(r"peaks\([^)]*\)", "", model)).isdisjoint("=~＝～")


def _title_in(model: str, y: str, titles: dict[str, list[str]]) -> str:
    """The merged name that is the model's response, if one is. As in the library, a model may not use its parts too."""
    if not (titles and _is_equation(model)):
        return y if y in titles else ""
    left, right = set[str](), set[str]()
    with contextlib.suppress(pz.FormulaError):  # The fit will say why.
        for line in re.split("[\n;]", model):
            side = left
            for token in tokenize(line):
                side = right if token[:2] in (("symbol", "="), ("symbol", "~")) else side
                side.update([token.text] * (token.kind in ("name", "quoted")))
    whole = [title for title, under in titles.items() if (left | right).isdisjoint(under)]
    if title := next((title for title in whole if title in left), ""):
        return title
    for title in (title for title in whole if title in right):  # It would pass for a parameter.
        cause = f"{title!r} stands for {len(titles[title])} columns, and on this page only a response may."
        raise pz.FormulaError(cause, f"Name one of them, such as {quote(titles[title][0])}.")
    return ""


def _another_column(replicates: list[str], name: str) -> pz.FormulaError:
    cause = (
        f"`y` lists the replicates {', '.join(map(repr, replicates))}, but the model is of another column, {name!r}."
    )
    return pz.FormulaError(cause, f"Put {quote(replicates[0])} in its place, or fit it without these replicates.")


def _spelt_out(model: str, columns: tuple[str, ...], x: str, y: str) -> tuple[str, bool]:
    """The equation for a name in the catalogue, and whether a parameter had to be renamed in it."""
    if x and y and re.fullmatch(r"[\w -]{1,60}", model.strip()):
        with contextlib.suppress(pz.FormulaError):
            named = bind_catalogue(model.strip(), columns, x, y)
            text = told_apart(named.text, named.parameters, columns)
            return text, text != named.text
    return "", False


def told_apart(model: str, parameters: tuple[str, ...], columns: tuple[str, ...]) -> str:
    """With other names for the parameters that would be taken for columns if this text were typed."""
    taken, names = set(map(str.casefold, columns)), {}
    for name in parameters:
        other = name
        while other.casefold() in taken:
            other = names[name] = f"{other}_"
    return renamed(model, names) if names else model


def _within(span: dict[str, str], table: Upload) -> str:
    """The condition for a range that was dragged on the plot."""
    if not (column := span.get("column")):
        return ""
    name, spell = quote(column), json.dumps if kind_of(table.columns[column]) == "date" else str
    return f"{name} >= {spell(span.get('low', ''))} & {name} <= {spell(span.get('high', ''))}"


def _by_parameter(settings: dict[str, dict[str, str]], table: Upload) -> dict[str, dict[str, Any]]:
    options: dict[str, dict[str, Any]] = {kind: {} for kind in _BY_PARAMETER}
    for name, own in settings.items():
        hold, low, high, start = (_number(table, name, own.get(key, "")) for key in ("hold", "low", "high", "start"))
        if hold is not None:  # Its bounds and start wait until it is free again.
            options["fixed"][name] = hold
            continue
        if (low, high) != (None, None):
            options["bounds"][name] = (low, high)
        if start is not None:
            options["start"][name] = start
    return options


def _number(table: Upload, name: str, text: str) -> float | None:
    if not text.strip():
        return None
    if (value := read_number(table, text)) is not None:
        return value
    raise SettingError(
        f"{text[:40]!r} is no number, or can be read in two ways, and is given for {name!r}.",
        "Write it as 1.5 or 2e-3.",
    )
