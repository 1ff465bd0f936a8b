import math

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import piazzi as pz

X = np.linspace(0.2, 5, 20)
NOISE = np.random.default_rng(1).normal(size=20)
DECAY = {"x": X, "y": 5 * np.exp(-0.6 * X) + 0.1 * NOISE}
T = stats.t.ppf(0.975, 18)


def line(slope):
    """A fit whose slope is exactly this many standard errors."""
    flat = sm.OLS(NOISE, sm.add_constant(X)).fit()
    return pz.fit("y = a + b*x", {"x": X, "y": 3 + flat.resid + slope * flat.bse[1] * X})


def test_a_half_life_by_the_delta_method():
    fit = pz.fit("y = a*exp(-k*x)", DECAY)
    k, found = fit.params["k"], fit.derive("log(2)/k")
    value, error = math.log(2) / k, math.log(2) / k**2 * fit.stderr["k"]
    assert (found.value, found.stderr, found.low, found.high) == pytest.approx(
        (value, error, value - T * error, value + T * error)
    )
    assert float(found) == found.value


def test_a_contrast_equals_statsmodels_and_names_need_no_backticks():
    g = np.arange(20) % 3
    fit = pz.fit("y ~ x*g", {"x": X, "g": np.array(list("abc"))[g], "y": NOISE})
    design = np.column_stack([np.ones(20), g == 1, g == 2, X, X * (g == 1), X * (g == 2)])
    oracle = sm.OLS(NOISE, design).fit().t_test([0, -1, 1, 0, 0, 2])
    for text in ("g[T.c] - g[T.b] + 2*x:g[T.c]", "`g[T.c]`-g[T.b]+2*`x:g[T.c]`"):
        found = fit.derive(text, 0.9)
        assert [found.low, found.high] == pytest.approx(oracle.conf_int(0.1)[0], rel=1e-9)


def test_a_name_that_is_also_an_expression_must_be_quoted():
    fit = pz.fit("y ~ poly(x, 2)", DECAY)
    assert fit.derive("x^2").value == fit.params["x^2"]
    assert fit.derive("-x/(2*`x^2`)").value == pytest.approx(-fit.params["x"] / 2 / fit.params["x^2"])
    with pytest.raises(pz.FormulaError, match="both a parameter"):
        fit.derive("-x/(2*x^2)")


@pytest.mark.parametrize("text", ["a/b", "1 + (a - b)/b", "(a + a*a)/b - a*a/b"])
def test_an_uncertain_divisor_gives_fiellers_interval(text):
    fit = line(3)
    found, estimates = fit.derive(text), np.array(list(fit.params.values()))
    assert found.high - found.value > 2 * (found.value - found.low)
    if "a*a" not in text:
        for ratio in (found.low, found.high):
            contrast = np.array([1, -ratio])
            assert abs(contrast @ estimates) / math.sqrt(contrast @ fit.cov @ contrast) == pytest.approx(T)


@pytest.mark.parametrize("text", ["a/b", "log(2)/b", "a + 1/b", "b^-1", "tan(b + pi/2)"])
def test_a_divisor_that_may_be_zero_leaves_no_limit(text):
    found = line(1).derive(text)
    assert (found.low, found.high) == (-math.inf, math.inf)


def test_a_function_of_one_quantity_carries_its_interval_over():
    fit = line(1)
    low, high = fit.confint()["b"]
    expected = {
        "exp(10*b)": (math.exp(10 * low), math.exp(10 * high)),
        "log(b)": (-math.inf, math.log(high)),
        "b^2": (0, high**2),
        "atan(a/b)": (-math.pi / 2, math.pi / 2),
    }
    for text, limits in expected.items():
        assert (fit.derive(text).low, fit.derive(text).high) == pytest.approx(limits), text


def test_only_what_the_data_determines_is_answered():
    fit, plain = pz.fit("y = a*exp(-k*x + c)", DECAY), pz.fit("y = a*exp(-k*x)", DECAY)
    found = fit.derive("a*exp(c)")
    assert (found.value, found.stderr) == pytest.approx((plain.params["a"], plain.stderr["a"]))
    twice = pz.fit("y = a + b*x + c*x", DECAY)
    for owner, text in ((fit, "a"), (fit, "a + k"), (twice, "b*c"), (twice, "a + c^2"), (twice, "a + b^2")):
        with pytest.raises(pz.FitError, match="does not determine"):
            owner.derive(text)


def test_terms_that_cancel_beyond_their_digits_are_refused():
    fit = pz.fit("y ~ poly(x, 2)", DECAY | {"x": X + 1.8e9})
    with pytest.raises(pz.FitError, match="cancel"):
        fit.derive("Intercept + x*1.8e9 + `x^2`*1.8e9^2")
    vertex = pz.fit("y ~ poly(x, 2)", DECAY).derive("-x/(2*`x^2`)")
    assert fit.derive("-x/(2*`x^2`) - 1.8e9").stderr == pytest.approx(vertex.stderr, rel=1e-4)


def test_fixed_and_bounded_parameters():
    fit = pz.fit("y = a*exp(-k*x)", DECAY, fixed={"a": 5}, bounds={"k": (0.7, None)})
    assert (fit.derive("2*a").stderr, fit.derive("2*a").high) == (0, 10)
    found = fit.derive("a/k")
    assert math.isnan(found.stderr)
    assert (found.high, found.low) == pytest.approx([5 / end for end in fit.confint(method="profile")["k"]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1/kk", "Did you mean k"),
        ("a*x", "no parameter 'x'"),
        ("log(-k)", "nan at the"),
        ("a > k", "flat"),
        (3, "as text"),
        ("a +", None),
        ("", None),
    ],
)
def test_refusals(text, message):
    with pytest.raises(pz.PiazziError, match=message):
        pz.fit("y = a*exp(-k*x)", DECAY).derive(text)
