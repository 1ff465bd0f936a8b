"""Every pair of options either changes the fit or is refused by name."""

import itertools
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import piazzi as pz

X = np.arange(1.0, 13)
COUNTS = np.array([2, 1, 4, 3, 7, 5, 9, 14, 10, 31, 19, 22])
OPTIONS = [
    *({"family": name} for name in ("laplace", "student", "binomial", "poisson", "gamma")),
    *({"loss": name} for name in ("absolute", "huber", "bisquare")),
    {"quantile": 0.3}, {"prior": {"x": (0, 0.05)}}, {"ridge": 40}, {"sigma": "2 + x/4"}, {"weights": "x^2"},
    {"x_sigma": {"x": 0.5}}, {"df": 2}, {"dispersion": 3}, {"firth": True}, {"bounds": {"x": (None, 0.1)}},
    {"method": "qr"},
]  # fmt: skip


def outcome(options, binary):
    try:
        fit = pz.fit("y ~ x", {"x": X, "y": COUNTS % 7 > 2 if binary else COUNTS}, **options)
    except pz.FormulaError as error:
        return str(error)
    except pz.FitError:
        return "no fit"
    return np.round([*fit.params.values(), *fit.stderr.values()], 7).tobytes()


def test_no_option_is_ignored():
    for first, second in itertools.combinations(OPTIONS, 2):
        both = first | second
        if len(both) == 1 or both == {"family": "laplace", "loss": "absolute"}:
            continue
        binary = both.get("family") == "binomial"
        together = outcome(both, binary)
        if isinstance(together, str):
            assert together == "no fit" or any(name in together for name in both), both
        elif "bounds" in both:  # A penalty may keep the estimate off its bound.
            assert np.frombuffer(together)[1] <= 0.1, both
        elif "method" in both:
            assert both.keys() - {"method"} <= {"sigma", "weights"}
        else:
            assert together not in (outcome(first, binary), outcome(second, binary)), both


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"df": 4}, 'df applies only with family="student"'),
        ({"dispersion": 2}, "dispersion applies only with"),
        ({"firth": True, "family": "poisson"}, 'firth needs family="binomial"'),
        ({"x_sigma": {"x": 1}}, "x_sigma needs sigma"),
        ({"family": "poisson", "sigma": 1}, 'family="poisson" cannot be combined with sigma'),
        ({"loss": "absolute", "quantile": 0.9}, "cannot be combined with quantile"),
        ({"prior": {"x": (0, 1)}, "fixed": {"x": 1}}, "both in `prior` and in `fixed`"),
        ({"family": "Poisson"}, "Did you mean poisson"),
        ({"family": "gaussian"}, "Did you mean normal"),
        ({"family": ["normal"]}, "no family"),
        ({"loss": "l1"}, "Did you mean absolute"),
        ({"method": 3}, "no method 3"),
        ({"quantile": 0}, "between 0 and 1"),
        ({"quantile": 90}, "between 0 and 1"),
        ({"quantile": np.array([0.1, 0.9])}, "one number"),
        ({"ridge": -1}, "from 0"),
        ({"ridge": "1"}, "finite number"),
        ({"ridge": True}, "one number"),
        ({"family": "student", "df": 0}, "above 0"),
        ({"family": "gamma", "dispersion": float("nan")}, "finite number"),
        ({"firth": "no"}, "True or False"),
        ({"loss": np.array(["huber", "absolute"])}, "no loss"),
    ],
)
def test_refusals_name_the_option(options, message):
    with pytest.raises(pz.FormulaError, match=message):
        pz.fit("y ~ x", {"x": X, "y": COUNTS}, **options)


def test_firth_needs_a_linear_logit():
    with pytest.raises(pz.FormulaError, match="firth"):
        pz.fit("y = 1 - exp(-k*x)", {"x": X, "y": COUNTS > 6}, family="binomial", firth=True)


def test_solvers_that_hold_their_rows_refuse_a_stream():
    with pytest.raises(pz.DataError, match="huber"):
        pz.fit("y ~ x", pl.LazyFrame({"x": X, "y": COUNTS}), loss="huber", stream=True)


def test_least_squares_imports_no_other_solver():
    program = "import sys, piazzi.api; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {f"piazzi.solve.{name}" for name in ("combinations", "priors", "robust", "likelihood")} & set(loaded)
