"""`pz.compare`: information criteria for the user's own candidates, and tests between those that are nested."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from piazzi.choice.common_scale import log_likelihoods, same_left_side, same_weights
from piazzi.choice.criteria import corrected_aic, evidence_weights
from piazzi.choice.nesting import nesting
from piazzi.errors import DataError
from piazzi.formula.graph import ZERO, Node, parameter, substitute
from piazzi.formula.model import JointModel
from piazzi.formula.names import listed
from piazzi.pipeline.estimation import Estimation
from piazzi.pipeline.scales import OWN_SCALES
from piazzi.present.summary import option_roles
from piazzi.results.fit import Fit, parts_of

if TYPE_CHECKING:
    import polars as pl


class _Test(NamedTuple):
    against: str | None = None
    test: str | None = None
    statistic: float | None = None
    df: float | None = None
    p_value: float | None = None


def compare(*fits: Fit | Iterable[Fit]) -> pl.DataFrame:
    """A row for each fit, in the order given: AICc, BIC, their weights, and a test where the fit extends another.

    Each fit is tested against the largest of the others that is a special case of it: by F where the
    scale is estimated, and otherwise by the likelihood ratio; under sandwich errors, by Wald's test.
    Fits to different data are refused.
    """
    import polars as pl

    from piazzi.results.comparison import Comparison

    given = _as_fits(fits)
    names = _told_apart(given)
    loglik, counted = (
        np.array(log_likelihoods(given)),
        np.array([parts_of(fit)[1].counted for fit in given], dtype=float),
    )
    count = given[0].nobs
    aicc = [corrected_aic(*pair, count) for pair in zip(loglik.tolist(), counted.tolist(), strict=True)]
    bic = math.log(count) * counted - 2 * loglik
    tests = zip(*(_best_test(fit, given, names) for fit in given), strict=True)
    kinds = (pl.String, pl.String, pl.Float64, pl.Float64, pl.Float64)
    figures = {
        "model": names,
        "parameters": [float(fit.nobs - fit.dof) for fit in given],
        "rss": [fit.rss for fit in given],
        "loglik": loglik,
        "aic": 2 * counted - 2 * loglik,
        "aicc": aicc,
        "bic": bic,
        "weight": evidence_weights(aicc),
        "bic_weight": evidence_weights(bic.tolist()),
    }
    verdicts = {
        name: pl.Series(cells, dtype=kind) for name, cells, kind in zip(_Test._fields, tests, kinds, strict=True)
    }
    return Comparison(figures | verdicts).sealed()


def _told_apart(fits: list[Fit]) -> list[str]:
    """Each fit's name, with the options in which it differs from others of that name, or else its place."""
    settings, names = [_settings(fit) for fit in fits], []
    for fit, own in zip(fits, settings, strict=True):
        alike = [other for twin, other in zip(fits, settings, strict=True) if twin.name == fit.name]
        differences = [words for words in own if not all(words in other for other in alike)]
        names.append(fit.name + f" [{'; '.join(differences)}]" * bool(differences))
    return [name + f" #{k}" * (names.count(name) > 1) for k, name in enumerate(names, 1)]


def _settings(fit: Fit) -> list[str]:
    problem = parts_of(fit)[0]
    given, (bases, copies) = (
        problem.parameters,
        ({n.partition("[")[0]: 0 for n in fit.params if ("[" in n) == own} for own in (False, True)),
    )
    found = [fit.model] * (fit.model != fit.name) + [f"{name}={value}" for name, value in option_roles(problem)]
    found += [f"{name} = {value:g}" for name, value in given.fixed.items()]
    found += [f"{low:g} <= {name} <= {high:g}" for name, (low, high) in given.bounds.items()]
    found += [f"prior on {name}: {mean:g} ± {spread:g}" for name, (mean, spread) in given.prior.items()]
    if copies and isinstance(problem.model, JointModel):
        found.append(f"shared: {listed(bases, str) or 'none'}")
    return found


def _as_fits(arguments: Sequence[Any]) -> list[Fit]:
    if len(arguments) == 1 and isinstance(arguments[0], Iterable) and not isinstance(arguments[0], str):
        arguments = list(arguments[0])
    for argument in arguments:
        if not isinstance(argument, Fit):
            raise DataError(f"compare takes fits, not {type(argument).__name__}.", "Pass what pz.fit returns.")
    if len(arguments) < 2:
        raise DataError("compare needs at least two fits.", "Write pz.compare(fit1, fit2).")
    return list(arguments)


def _best_test(large: Fit, fits: list[Fit], names: list[str]) -> _Test:
    for small, name in sorted(zip(fits, names, strict=True), key=lambda pair: pair[0].dof):
        may_hold = small.dof > large.dof and (small.loglik <= large.loglik + 1e-6 or small.rss >= large.rss)
        if (
            may_hold
            and _same_errors(parts_of(small)[0], parts_of(large)[0])
            and (kind := nesting(parts_of(small), parts_of(large)))
        ):
            sandwich = parts_of(large)[0].noise.options.is_sandwich
            if (test := _wald_test(small, large) if sandwich else _test(small, large)) is None:
                continue
            test = test._replace(against=name)
            return test if kind == "regular" else test._replace(test=f"{test.test}, approximate")
    return _Test()


def _same_errors(one: Estimation, other: Estimation) -> bool:
    """Whether both maximise the same likelihood, with no penalty."""
    a, b = (problem.noise.options._replace(method="auto", x_sigma={}, lags=None) for problem in (one, other))
    penalised = a.firth or one.parameters.penalised or other.parameters.penalised
    if a.covariance and b.covariance:
        mine, theirs = (getattr(problem.noise, "correlations", None) for problem in (one, other))
        if mine is None or theirs is None or not np.array_equal(mine, theirs):
            return False
    return a == b and not penalised and same_left_side(one, other) and same_weights(one, other)


def _offset(problem: Estimation) -> Node:
    return substitute(problem.model.right, {parameter(name): ZERO for name in problem.model.parameters})


def _wald_test(small: Fit, large: Fit) -> _Test | None:
    """Under sandwich errors no ratio of likelihoods holds. None unless `small` is `large` with parameters held."""
    from scipy import special

    (inner, _), (problem, solution) = parts_of(small), parts_of(large)
    held = {name: inner.parameters.fixed.get(name, 0.0) for name in problem.free if name not in inner.free}
    absent = {parameter(name): ZERO for name in held if name not in small.params}
    if len(held) != small.dof - large.dof or len(held) > solution.scale_dof:
        return None
    if substitute(problem.model.right, absent) is not inner.model.right and not (
        problem.model.kind == inner.model.kind == "regression"
        and small.params.keys() <= large.params.keys()
        and _offset(inner) is _offset(problem)
    ):
        return None
    index, extra = [list(large.params).index(name) for name in held], float(len(held))
    errors = np.array([large.stderr[name] for name in held])
    if not (errors > 0).all():
        return None
    scores = np.array([large.params[name] - value for name, value in held.items()]) / errors
    correlations = large.cov[np.ix_(index, index)] / np.outer(errors, errors)
    if np.linalg.matrix_rank(correlations, 1e-10) < extra:
        return None
    wald = float(scores @ np.linalg.solve(correlations, scores))
    if math.isinf(solution.scale_dof):
        return _Test(None, "Wald", wald, extra, float(special.chdtrc(extra, wald)))
    return _Test(None, "Wald F", wald / extra, extra, float(special.fdtrc(extra, solution.scale_dof, wald / extra)))


def _test(small: Fit, large: Fit) -> _Test:
    from scipy import special

    (problem, solution), extra = parts_of(large), float(small.dof - large.dof)
    if (
        problem.noise.resistant
        or problem.noise.options.correlation
        or (problem.weights and problem.weights.text == OWN_SCALES)
    ):
        gain = 2 * (large.loglik - small.loglik)
    else:
        with np.errstate(all="ignore"):
            gain = float(np.float64(small.deviance - large.deviance) / solution.scale**2)
        if not solution.known_scale:
            statistic = max(gain, 0.0) / extra
            return _Test(None, "F", statistic, extra, float(special.fdtrc(extra, large.dof, statistic)))
    return _Test(None, "likelihood ratio", max(gain, 0.0), extra, float(special.chdtrc(extra, max(gain, 0.0))))
