"""Every noise model, and the choice among them. An option that the chosen one does not take is refused by name."""

from __future__ import annotations

import numbers
from collections.abc import Sequence

import numpy as np

from piazzi.errors import FormulaError
from piazzi.formula.names import listed, suggest
from piazzi.model.correlation import AR1, MATRIX
from piazzi.model.parameters import require_number
from piazzi.noise.autoregressive import FirstOrder
from piazzi.noise.base import Noise, NoiseOptions
from piazzi.noise.correlated import KnownCovariance
from piazzi.noise.errors_in_x import ErrorsInX
from piazzi.noise.families.counts import Binomial, Firth, Poisson
from piazzi.noise.families.gamma import Gamma
from piazzi.noise.normal import Normal
from piazzi.noise.robust.m_estimators import Bisquare, Huber, Student
from piazzi.noise.robust.quantile import Laplace, Quantile
from piazzi.noise.textbook import Textbook

# The first that is chosen by an option that was given is the one that is used.
NOISE_MODELS: list[type[Noise]] = [
    ErrorsInX,
    Firth,
    Binomial,
    Poisson,
    Gamma,
    Student,
    Laplace,
    Quantile,
    Huber,
    Bisquare,
    Textbook,
    KnownCovariance,
    FirstOrder,
]

_NAMED = {"family": "families", "loss": "losses", "method": "methods"}
_OTHER_NAMES = {
    "gaussian": "normal", "t": "student", "logistic": "binomial", "logit": "binomial", "bernoulli": "binomial",
    "quasibinomial": "binomial", "quasipoisson": "poisson", "l1": "absolute", "lad": "absolute", "l2": "squared",
    "linear": "squared", "tukey": "bisquare", "biweight": "bisquare", "lm": "auto", "trf": "auto",
}  # fmt: skip


def choose_noise(options: NoiseOptions, others: Sequence[str] = ()) -> Noise:
    """The noise model that the options ask for. `others` names any weights, bounds or penalty that were given."""
    _check_values(options)
    options = _with_dependence(options)
    given = [f'{name}="{value}"' for name in _NAMED if (value := getattr(options, name)) != choices(name)[0]]
    given += [name for name in ("df", "dispersion", "firth", "x_sigma") if getattr(options, name)]
    median_twice = options.quantile == 0.5 and not set(given).isdisjoint(Laplace.chosen_by)
    given += ["quantile"] * (options.quantile is not None and not median_twice) + list(others)
    given += [MATRIX] * options.covariance + [AR1] * bool(options.correlation)
    kind = next((kind for kind in NOISE_MODELS if not set(given).isdisjoint(kind.chosen_by)), Normal)
    chooser = next((option for option in kind.chosen_by if option in given), "")
    for option in kind.needs:
        if option not in given:
            raise FormulaError(f"{chooser} needs {option} too.", f"Give {option}, or leave out {chooser}.")
    for option in given:
        if option not in (*kind.chosen_by, *kind.takes, *kind.needs):
            raise _refusal(option, chooser, kind)
    if options.is_sandwich and (clash := {"prior", "ridge"}.intersection(given) if kind.has_scores else {chooser}):
        asked = "cluster" if options.cluster else f'errors="{options.errors}"'
        raise FormulaError(
            f"{asked} cannot be combined with {min(clash)}.",
            "Leave out one of them. Sandwich errors are for least squares and the binomial, Poisson and gamma "
            "families, with no penalty and no model of the correlation."
            + " For AR(1) errors within groups, give `by` and `shared`."
            * (AR1 in clash and bool(options.cluster)),
        )
    return kind(options)


def _with_dependence(options: NoiseOptions) -> NoiseOptions:
    """With `errors`, `lags` and `correlation` checked, and in their one spelling."""
    errors, lags, correlation = options.errors, options.lags, options.correlation
    if errors is not None:
        if not isinstance(errors, str) or (errors := errors.strip().upper()) not in ("CLASSICAL", "HC1", "HC3", "HAC"):
            remedy = 'Use "HC1", "HC3" or "HAC", or name a column with `cluster`. Errors of the data go in `sigma`.'
            raise FormulaError(f"errors is {options.errors!r:.60}.", remedy)
        if options.cluster:
            remedy = "Leave out `errors`: clusters allow for unequal variances, and for any correlation within each."
            raise FormulaError(f'cluster cannot be combined with errors="{options.errors}".', remedy)
    if lags is not None:
        if errors != "HAC":
            raise FormulaError('lags applies only with errors="HAC".', "Add that, or leave out lags.")
        if isinstance(lags, bool) or not (isinstance(lags, numbers.Real) and float(lags).is_integer() and lags >= 0):
            raise FormulaError(f"lags is {lags!r}.", "Give a whole number from 0, or leave it out to have it chosen.")
    if correlation is not None and not (isinstance(correlation, str) and correlation.lower() in ("ar1", "ar(1)")):
        remedy = 'Use "ar1". A known covariance matrix goes in `sigma`.'
        raise FormulaError(f"There is no correlation {correlation!r:.60}.", remedy)
    return options._replace(
        errors=None if errors == "CLASSICAL" else errors,
        lags=None if lags is None else int(lags),
        correlation=correlation and "ar1",
    )


def choices(option: str) -> list[str]:
    """The values that `family`, `loss` or `method` may have, starting with the default."""
    spelt = (chooser.split('"') for kind in NOISE_MODELS for chooser in kind.chosen_by)
    return [NoiseOptions._field_defaults[option], *(parts[1] for parts in spelt if parts[0] == f"{option}=")]


def _check_values(options: NoiseOptions) -> None:
    for option, plural in _NAMED.items():
        if not (isinstance(value := getattr(options, option), str) and value in choices(option)):
            word = str(value).strip().lower()
            raise FormulaError(
                f"There is no {option} {value!r}.", suggest(_OTHER_NAMES.get(word, word), choices(option), plural)
            )
    if not (isinstance(options.firth, (numbers.Integral, np.bool_)) and options.firth in (0, 1)):
        raise FormulaError(f"firth is {options.firth!r}.", "Give True or False.")
    require_number("df", options.df, lambda df: df > 0, "above 0")
    require_number("dispersion", options.dispersion, lambda dispersion: dispersion > 0, "above 0")
    require_number("quantile", options.quantile, lambda quantile: 0 < quantile < 1, "between 0 and 1, such as 0.9")


def _refusal(option: str, chooser: str, kind: type[Noise]) -> FormulaError:
    if option in ("df", "dispersion"):
        homes = [other.chosen_by[0] for other in NOISE_MODELS if option in other.takes and not other.needs]
        return FormulaError(f"{option} applies only with {' or '.join(homes)}.", f"Add that, or leave out {option}.")
    remedy = f"Leave out one of them. It can be combined with {listed(kind.takes)}."
    if option == AR1 and kind.has_scores:
        remedy = 'It is for least squares by the default method. Use errors="HAC" in its place.'
    if option == "sigma":
        remedy = (
            "The family gives each row's variance. Use `weights` for trials or repeats, and `dispersion` for its size."
        )
    return FormulaError(f"{chooser} cannot be combined with {option}.", remedy)
