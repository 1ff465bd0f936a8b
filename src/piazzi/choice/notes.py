"""What a reader of a ranking must know, in sentences."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from piazzi.choice.candidates import Candidate
from piazzi.choice.criteria import charge
from piazzi.choice.scales import Scale
from piazzi.formula.names import listed
from piazzi.formula.tokens import quote
from piazzi.inference.rounding import significant
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE
from piazzi.pipeline.estimation import Estimation

_CLOSE = 6.0  # A difference of scores that is odds of 20 to 1.
_MOST_NAMED = 3
_ALIKE = 0.999  # A correlation.
_BEYOND = (0.1, 0.25, 0.5, 1.0, 2.0)  # Shares of a predictor's range.
_APART = 2.0  # Standard deviations of a reading.


def notes_on(problem: Estimation, ranked: Sequence[Candidate], scale: Scale, uneven: bool) -> Iterator[str]:
    best, names, y = ranked[0], problem.model.predictors, problem.model.responses[0]
    if rivals := [entry for entry in ranked[1:] if _is_rival(entry, best)]:
        shown = ", ".join(repr(entry.fit.name) for entry in rivals[:_MOST_NAMED])
        more = f" or {len(rivals) - _MOST_NAMED} more" * (len(rivals) > _MOST_NAMED)
        x, parting = _parting(problem, best, rivals, scale)
        yield (
            f"The data cannot choose between {best.fit.name!r} and {shown}{more}. {parting}"
            f"Choose by what you know of the subject, or measure over a wider range of {x or ', '.join(names)}."
        )
    if best.fit.name == "constant":
        tried = names[0] if len(names) == 1 else "any column"
        yield f"The data does not show that {y} depends on {tried} in any of the ways tried."
    elif idle := [name for name in names if name not in best.model.predictors]:
        yield on_idle(idle)
        rows = problem.rows.sample(SAMPLE)
        for x, other in product(best.model.predictors, idle):
            with np.errstate(all="ignore"):
                if abs(np.corrcoef(rows[x], rows[other])[0, 1]) > _ALIKE:
                    yield f"But {other!r} moves with {x!r}, so the data can hardly say which of them matters."
    if not best.leaves_only_noise:
        yield "Even the best model leaves more than noise in its residuals, so the true curve may not be listed."
    if scale.power:
        yield (
            f"The scatter grows with {y}, so the models are fitted and ranked as {scale.function}({quote(y)}). "
            "Their constants and predictions are in the data's own units. For the plain scale, give weights=1."
        )
    if uneven:
        remedy = 'for errors that are a fixed share give family="gamma", and for counts family="poisson"'
        if problem.column_range(y)[0] < 0:
            remedy = 'fit the chosen formula with `sigma`, or with errors="HC3"'
        yield f"The scatter grows with {y}. The choice allows for that, but the estimates and errors do not: {remedy}."
    levels = {x: len(np.unique(problem.rows.sample(SAMPLE)[x])) for x in best.model.predictors}
    if coarse := [x for x, count in levels.items() if count == 2]:
        yield f"With only two values of {listed(coarse)}, the data cannot show how {y} bends between them or beyond."


def passed_over(reasons: Mapping[str, str]) -> Iterator[str]:
    for reason in dict.fromkeys(reasons.values()):
        yield f"Not tried, as {reason}: {listed([name for name in reasons if reasons[name] == reason])}."


def on_idle(names: Sequence[str]) -> str:
    return f"The best formula has no use for {listed(names)}."


def on_strays(rows: Sequence[int]) -> Iterator[str]:
    if rows:
        yield (
            f"Far from the curve of the others, and so given no say in the choice: row{'s' * (len(rows) > 1)} "
            f"{', '.join(map(str, rows))}. The estimates are still from every row. Check the readings, and then give "
            f'exclude={list(rows)} or family="student".'
        )


def _is_rival(entry: Candidate, best: Candidate) -> bool:
    """A larger model that gains nothing can be close behind, so it must earn half of its extra charge."""
    behind = entry.score - best.score
    extra = charge(entry.problem) + entry.price - charge(best.problem) - best.price
    return behind < _CLOSE and not (len(entry.fit.params) > len(best.fit.params) and 2 * behind > extra)


def _parting(problem: Estimation, best: Candidate, rivals: Sequence[Candidate], scale: Scale) -> tuple[str, str]:
    """The predictor along which the curves first differ by more than the noise, and a sentence that says where."""
    rows, noise = problem.rows.sample(64), _APART * best.fit.rmse
    for share in _BEYOND:
        for x in dict.fromkeys(name for each in (best, *rivals) for name in each.model.predictors):
            low, high = problem.column_range(x)
            below = low - share * (high - low)
            for place in (high + share * (high - low), max(below, low / (1 + 4 * share)) if low >= 0 else below):
                moved = rows.with_columns({x: np.full(rows.count, place)})
                own, *others = (evaluate([each.model.curve], moved, each.fit.params)[0] for each in (best, *rivals))
                with np.errstate(all="ignore"):  # The noise of a reading is that of the fit's own scale.
                    gaps = np.nan_to_num(np.abs(others - own) * (np.abs(own) ** (-scale.power / 2)))
                least, most = (0, np.inf) if scale.power else problem.noise.support
                gaps *= (np.minimum(own, others) >= least) & (np.maximum(own, others) <= most)
                k = int(np.argmax(np.median(gaps, axis=1)))
                row = np.argsort(gaps[k])[rows.count // 2]
                if gaps[k, row] > noise * (2 if scale.power == 1 else 1):
                    pair = own[row], others[k][row]
                    digits = _digits(max(map(abs, pair)), abs(pair[0] - pair[1]) * 10)
                    values = " and ".join(significant(value, digits) for value in pair)
                    which = f"the best and {rivals[k].fit.name!r}" if len(rivals) > 1 else "they"
                    typical = " in a typical row" * (len(best.model.predictors) > 1)
                    return (
                        x,
                        f"They part beyond it: at {x} = {_spelt(problem, x, place)}{typical}, {which} give {values}. ",
                    )
    return "", "They keep within the noise of each other well beyond it too. "


def _spelt(problem: Estimation, x: str, value: float) -> str:
    if origin := problem.coding.origins.get(x):
        return f"{origin + dt.timedelta(days=value):%Y-%m-%d %H:%M}"
    low, high = problem.column_range(x)
    return significant(value, _digits(abs(value), high - low))


def _digits(size: float, detail: float) -> int:
    return 3 + int(np.log10(np.clip(size / detail, 1, 1e12)))
