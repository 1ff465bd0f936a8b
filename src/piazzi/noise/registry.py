"""The one table of the options that work together. All others are refused by name, so none is ignored."""

from __future__ import annotations

import numbers
from typing import NamedTuple

import numpy as np

from piazzi.errors import DataError, FormulaError
from piazzi.formula.names import listed, suggest
from piazzi.kernels.rows import AbsentRows, Rows
from piazzi.model.parameters import Settings, finite_number
from piazzi.model.problem import Problem

CHOICES = {
    "family": ("normal", "laplace", "student", "binomial", "poisson", "gamma"),
    "loss": ("squared", "absolute", "huber", "bisquare"),
    "method": ("auto", "qr", "svd", "normal", "newton", "gradient"),
}
_OTHER_NAMES = {
    "gaussian": "normal", "t": "student", "logistic": "binomial", "logit": "binomial", "bernoulli": "binomial",
    "quasibinomial": "binomial", "quasipoisson": "poisson", "l1": "absolute", "lad": "absolute", "l2": "squared",
    "linear": "squared", "tukey": "bisquare", "biweight": "bisquare", "lm": "auto", "trf": "auto",
}  # fmt: skip


class Kind(NamedTuple):
    """A kind of fit. The first whose `chosen_by` has an option that was given is the one that is made."""

    solver: str
    chosen_by: tuple[str, ...]
    takes: tuple[str, ...]  # Besides `start`, `fixed` and `seed`, which all take. "stream" is data read in batches.
    needs: tuple[str, ...] = ()


_ROBUST = ("sigma", "weights", "bounds")
_LIKELIHOOD = ("weights", "bounds", "prior", "ridge", "dispersion", "stream")

KINDS = (
    Kind("orthogonal", ("x_sigma",), ("bounds",), needs=("sigma",)),
    Kind("likelihood", ("firth",), ("weights", "bounds", "dispersion", "stream"), needs=('family="binomial"',)),
    Kind("likelihood", ('family="binomial"',), _LIKELIHOOD),
    Kind("likelihood", ('family="poisson"',), _LIKELIHOOD),
    Kind("likelihood", ('family="gamma"',), _LIKELIHOOD),
    Kind("robust", ('family="student"',), (*_ROBUST, "df")),
    Kind("robust", ('family="laplace"', 'loss="absolute"'), _ROBUST),
    Kind("robust", ("quantile",), _ROBUST),
    Kind("robust", ('loss="huber"',), _ROBUST),
    Kind("robust", ('loss="bisquare"',), _ROBUST),
    Kind("method", tuple(f'method="{name}"' for name in CHOICES["method"][1:]), ("sigma", "weights")),
    Kind("penalised", ("prior", "ridge"), ("sigma", "weights", "bounds", "stream")),
    Kind("least squares", (), ("sigma", "weights", "bounds", "stream")),
)


def check_combination(problem: Problem) -> Kind:
    """The kind of fit that the options ask for, or an error that names the one which does not belong."""
    check_values(problem.settings)
    given = _options_given(problem)
    kind = next(kind for kind in KINDS if not kind.chosen_by or any(option in given for option in kind.chosen_by))
    chooser = next((option for option in kind.chosen_by if option in given), "")
    for option in kind.needs:
        if option not in given:
            raise FormulaError(f"{chooser} needs {option} too.", f"Give {option}, or leave out {chooser}.")
    for option in given:
        if option not in (*kind.chosen_by, *kind.takes, *kind.needs):
            raise _refusal(option, chooser, kind)
    if problem.settings.firth:
        from piazzi.noise.families.objective import convex_predictor

        if convex_predictor(problem) is None:
            remedy = "Write a ~ formula or y = logistic(a + b*x), or use `prior` instead."
            raise FormulaError("firth needs a model whose logit is linear in its parameters.", remedy)
    for name in problem.settings.prior.keys() & problem.settings.fixed.keys():
        raise FormulaError(f"{name!r} is both in `prior` and in `fixed`.", "Leave it out of one.")
    return kind


def check_values(settings: Settings) -> None:
    for option, choices in CHOICES.items():
        value = getattr(settings, option)
        if not (isinstance(value, str) and value in choices):
            word = str(value).strip().lower()
            plural = {"family": "families", "loss": "losses", "method": "methods"}[option]
            meant = _OTHER_NAMES.get(word, word)
            raise FormulaError(f"There is no {option} {value!r}.", suggest(meant, choices, plural))
    if not (isinstance(settings.firth, (numbers.Integral, np.bool_)) and settings.firth in (0, 1)):
        raise FormulaError(f"firth is {settings.firth!r}.", "Give True or False.")
    for name, (mean, sd) in settings.prior.items():
        if sd < max(1e-13 * abs(mean), 1e-100):  # Its rounding would outweigh the data, or its square overflow.
            cause = f"The prior of {name!r} has an sd of {sd:g}, which is too narrow to tell from one value."
            raise FormulaError(cause, f"Hold it with fixed={{{name!r}: {mean!r}}}.")
    for option in ("df", "dispersion", "quantile", "ridge"):
        if (value := getattr(settings, option)) is None:
            continue
        if isinstance(value, (bool, np.bool_)) or np.ndim(value):
            raise FormulaError(f"{option} is {value!r}.", "Give one number.")
        number = finite_number(value, option)
        if number < 0 or (number == 0 and option != "ridge") or (number >= 1 and option == "quantile"):
            rule = {"quantile": "between 0 and 1, such as 0.9", "ridge": "from 0"}.get(option, "above 0")
            raise FormulaError(f"{option} is {number:g}.", f"Give a number {rule}.")


def _options_given(problem: Problem) -> list[str]:
    settings = problem.settings
    given = [f'{name}="{value}"' for name in CHOICES if (value := getattr(settings, name)) != CHOICES[name][0]]
    given += [name for name in ("df", "dispersion", "ridge", "firth", "prior", "bounds") if getattr(settings, name)]
    median_twice = settings.quantile == 0.5 and (settings.loss == "absolute" or settings.family == "laplace")
    present = {
        "quantile": settings.quantile is not None and not median_twice,
        "x_sigma": bool(problem.x_sigmas),
        problem.weights.option if problem.weights else "": problem.weights is not None,
        "stream": not isinstance(problem.rows, (Rows, AbsentRows)),
    }
    return given + [name for name, there in present.items() if there]


def _refusal(option: str, chooser: str, kind: Kind) -> DataError | FormulaError:
    if option == "stream":
        return DataError(
            f"{chooser} needs all of its rows in memory, and this data is read in batches.",
            "Give stream=False, or fit a sample of the rows.",
        )
    if option in ("df", "dispersion"):
        homes = [other.chosen_by[0] for other in KINDS if option in other.takes and not other.needs]
        return FormulaError(f"{option} applies only with {' or '.join(homes)}.", f"Add that, or leave out {option}.")
    remedy = f"Leave out one of them. It can be combined with {listed([o for o in kind.takes if o != 'stream'])}."
    if option == "sigma":
        remedy = (
            "The family gives each row's variance. Use `weights` for trials or repeats, and `dispersion` for its size."
        )
    return FormulaError(f"{chooser} cannot be combined with {option}.", remedy)
