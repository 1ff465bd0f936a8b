"""`pz.discover`: find the simplest formula that the data supports, in the catalogue or by composing one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from piazzi.api.options import DiscoverOptions, make_request, spelt_out
from piazzi.choice.discovery import Discovery
from piazzi.choice.notes import on_idle, on_strays
from piazzi.choice.predictors import Predictors
from piazzi.choice.ranking import Interrupted, Ranking, ranking_of
from piazzi.errors import FormulaError
from piazzi.formula.catalogue import find_entry, models
from piazzi.model.parameters import require_number

_ONE_MODEL_ONLY = (
    "start", "bounds", "fixed", "prior", "ridge", "parameters", "by", "shared", "x_sigma", "method", "firth", "stream",
)  # fmt: skip
_MOST_EFFORT = 100


@spelt_out(DiscoverOptions)
def discover(
    data: Any, x: str | Sequence[str] | None = None, y: str | Sequence[str] | None = None, *,
    models: Sequence[str] | None = None, effort: float = 1, **options: Unpack[DiscoverOptions],
) -> Ranking:  # fmt: skip
    """Rank the catalogue's models and composed formulas for y: a sequence of `Fit`, best first.

    `x` is a column or a list of up to 20, and defaults to every other numeric column. With two columns, `y` may be
    left out too. `effort` scales the work of composing, and 0 means the catalogue alone. `models` limits the choice
    to these names, and has each of them fitted in full, however far behind. The other options are as for `pz.fit`.
    """
    _refuse_options(options)
    require_number("effort", effort, lambda value: 0 <= value <= _MOST_EFFORT, f"from 0 to {_MOST_EFFORT}")
    predictors = Predictors(data, x, y, make_request(options))
    problem = predictors.problem(predictors.names)
    if not problem.noise.rankable:
        cause = "Discovery does not rank fits by a robust loss, by absolute deviations or by a quantile."
        raise FormulaError(cause, 'For data with outliers, use family="student".')
    begin = partial(Discovery, names=_names(models), in_full=models is not None, effort=effort)
    discovery, notes = begin(problem), list[str]()
    try:
        discovery.run()
        used = discovery.contest.leader.model.predictors if discovery.contest.found else ()
        if problem.dropped and 0 < len(used) < len(problem.model.predictors):
            # Gaps in a column that does not matter must not cost the result its rows.
            whole = predictors.problem(used)
            if whole.rows.count > problem.rows.count:
                (again := begin(whole)).run()  # Until it ends, the first run's result is the best so far.
                discovery, notes = again, [on_idle([x for x in problem.model.predictors if x not in used])]
    except KeyboardInterrupt:
        discovery.salvage()
        if not discovery.contest.found:
            raise
        notes = [*on_strays(discovery.strays), "The search was stopped early, and this is the best so far."]
        raise Interrupted(ranking_of(discovery.contest, predictors.passed_over, notes)) from None
    return ranking_of(discovery.contest, predictors.passed_over, [*on_strays(discovery.strays), *notes])


def _names(chosen: Sequence[str] | None) -> list[str]:
    """In the catalogue's order, which settles ties."""
    if chosen is None:
        return [entry.name for entry in models()]
    wanted = {find_entry(str(name)) for name in ([chosen] if isinstance(chosen, str) else chosen)}
    if not wanted:
        raise FormulaError("`models` is empty.", "Name some from `piazzi models`, or leave it out to try them all.")
    return [entry.name for entry in models() if entry in wanted]


def _refuse_options(options: Mapping[str, Any]) -> None:
    for name in _ONE_MODEL_ONLY:
        value = options.get(name)
        if not (
            value is None or (isinstance(value, (bool, str, dict, list, tuple)) and (not value or value == "auto"))
        ):
            raise FormulaError(f"`{name}` needs one model, and discovery tries many.", "Leave it out, or name a model.")
