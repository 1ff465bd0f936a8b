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
    """The estimates and errors, or the message of the refusal. A fit that fails is a fault."""
    try:
        fit = pz.fit("y ~ x", {"x": X, "y": COUNTS % 7 > 2 if binary else COUNTS}, **options)
    except pz.FormulaError as error:
        return error.cause
    return np.round([*fit.params.values(), *fit.stderr.values()], 7).tobytes()


ROBUST, PENALTIES = "sigma weights bounds", "weights bounds prior ridge dispersion"
# The pairs that the manual allows.
COMPANIONS = {
    "laplace": ROBUST, "student": f"{ROBUST} df", "binomial": f"{PENALTIES} firth", "poisson": PENALTIES,
    "gamma": PENALTIES, "absolute": ROBUST, "huber": ROBUST, "bisquare": ROBUST, "quantile": ROBUST,
    "prior": f"{ROBUST} ridge", "ridge": ROBUST, "sigma": "x_sigma bounds qr", "weights": "bounds qr",
}  # fmt: skip


def label(option):
    ((name, value),) = option.items()
    return value if name in ("family", "loss", "method") else name


@pytest.mark.parametrize(
    ("first", "second"),
    [pair for pair in itertools.combinations(OPTIONS, 2) if pair[0].keys() != pair[1].keys()],
    ids=label,
)
def test_no_option_is_ignored(first, second):
    both, (one, other) = first | second, map(label, (first, second))
    binary = both.get("family") == "binomial"
    together = outcome(both, binary)
    if {one, other} == {"laplace", "absolute"}:
        assert together == outcome(first, binary) == outcome(second, binary)
    elif other not in COMPANIONS.get(one, "").split() and one not in COMPANIONS.get(other, "").split():
        assert isinstance(together, str) and any(name in together for name in both)
    elif "bounds" in both:  # A penalty may keep the estimate off its bound.
        assert np.frombuffer(together)[1] <= 0.1
    elif "method" in both:
        assert np.frombuffer(together) == pytest.approx(np.frombuffer(outcome(first, binary)))
    else:
        assert isinstance(together, bytes) and together not in (outcome(first, binary), outcome(second, binary))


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
    program = "import sys, piazzi.api.fit; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {f"piazzi.noise.{name}" for name in ("registry", "robust.fitting", "families.fitting")} & set(loaded)
