"""Scores that trade misfit against parameters. All are on the scale of -2·log-likelihood: lower is better."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from piazzi.formula.calculus import linear_parameters
from piazzi.formula.catalogue import meaning_of
from piazzi.formula.model import Model
from piazzi.pipeline.estimation import Estimation
from piazzi.results.fit import Fit

_MARGIN = 2.0  # Added to BIC's price of a parameter, since dozens of models each get a chance to fit the noise.
_SEARCHED = 1.0  # For each nonlinear parameter, which can bend a curve in more ways than a coefficient can.
_SPECIALISED = 2.0  # Of two curves that the data cannot tell apart, the everyday one is the likelier.
_WRONG_SIGN = 3.0

_EVERYDAY = (
    "constant", "proportional", "line", "quadratic", "cubic", "exponential", "exponential_decay", "exponential_offset",
    "exponential_rise", "power", "logarithmic", "michaelis_menten", "logistic", "sigmoid", "hill", "dose_response",
    "gaussian", "gaussian_offset", "lorentzian", "lorentzian_offset", "sine", "damped_sine", "double_exponential",
)  # fmt: skip


def corrected_aic(loglik: float, counted: float, count: int) -> float:
    """AICc, which is infinite when there are too few rows. Hurvich and Tsai (1989)."""
    return 2 * counted * count / (count - counted - 1) - 2 * loglik if count > counted + 1 else math.inf


def evidence_weights(scores: Sequence[float]) -> list[float]:
    """Shares in proportion to exp(-score/2); NaN if no score is finite or better."""
    best = min(scores)
    if best == math.inf:
        return [math.nan] * len(scores)
    odds = [1.0 if score == best else math.exp((best - score) / 2) for score in scores]
    return [odd / sum(odds) for odd in odds]


def charge(problem: Estimation) -> float:
    """What `discover` adds to a model's misfit for its parameters and its rarity."""
    size, count = len(problem.model.parameters), problem.rows.count
    known_scale = problem.known_scale or problem.noise.discrete
    searched = _SEARCHED * nonlinear_count(problem.model) * count / (count - size)
    return parameter_price(size, count, known_scale) + searched + _SPECIALISED * (problem.model.name not in _EVERYDAY)


def column_price(problem: Estimation) -> float:
    """What it adds for the choice of one predictor among those given."""
    return 2 * math.log(len(problem.model.predictors))


def sign_charge(fit: Fit) -> float:
    """And what it adds if the estimates make nonsense of the model's name."""
    params = fit.params
    wrong = any(params[name] < 0 for name in meaning_of(fit.name).positive)
    return _WRONG_SIGN * (wrong or not 0 <= params.get("eta", 0) <= 1 or abs(params.get("exponent", 0)) > 10)


@lru_cache(maxsize=256)
def nonlinear_count(model: Model) -> int:
    return len(model.parameters) - len(linear_parameters(model.curve, model.parameters))


@lru_cache(maxsize=256)
def parameter_price(parameters: int, count: int, known_scale: bool) -> float:
    """log n + 2 for each parameter.

    With an estimated scale, each must instead pass the F test of the same level. That is the same price
    for many rows, and a far higher one where few degrees of freedom are left.
    """
    each = math.log(count) + _MARGIN
    if known_scale:
        return parameters * each
    from scipy import special

    tail = math.erfc(math.sqrt(each / 2)) / 2
    spare = range(count - parameters, count)
    return sum(count * math.log1p(float(special.stdtrit(dof, tail)) ** 2 / dof) for dof in spare)
