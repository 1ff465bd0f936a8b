"""The forms of a composed formula agree: its tree, its text, its compiled program and its derivatives."""

import numpy as np
import pytest
from scipy.optimize import least_squares

from piazzi.choice.symbolic import expressions as e
from piazzi.choice.symbolic.programs import decode, encode
from piazzi.choice.symbolic.sites import Evaluation, Sites
from piazzi.choice.symbolic.spelling import Spelling
from piazzi.kernels.assembler import fit_programs
from piazzi.kernels.rows import Rows
from piazzi.kernels.score_test import in_lanes, score_tests

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.random.default_rng(0).uniform(1, 2, (3, 50))
NAMES = ["u", "v", "w"]
FUNCTIONS = {"atan": np.arctan, **{name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "tanh", "sqrt")}}


def drawn(rng, depth):
    """A random formula, and its values by plain NumPy."""
    if depth == 0:
        k, size = int(rng.integers(4)), float(rng.choice([1, -1, rng.uniform(0.3, 2)]))
        return e.scaled(e.variable(k, 1) if k < 3 else e.ONE, size, abs(size) != 1), size * (
            X[k] if k < 3 else X[0] ** 0
        )
    (a, u), (b, v), kind = drawn(rng, depth - 1), drawn(rng, int(rng.integers(depth))), rng.integers(4)
    if kind < 2:
        return (e.add(a, b), u + v) if kind else (e.times(a, b), u * v)
    if kind == 2:
        exponent = float(rng.choice([-1, -1, 2, 0.5, -0.5, 1.3]))
        return e.power(a, exponent, exponent == 1.3), u**exponent
    name = str(rng.choice(list(e.FUNCTIONS)))
    return e.call(name, a), FUNCTIONS[name](u)


@pytest.fixture(scope="module")
def formulas():
    rng, found = np.random.default_rng(1), []
    while len(found) < 1000:
        try:
            formula, values = drawn(rng, 4)
        except (ValueError, ArithmeticError):
            continue
        # A fractional power of a product is split, which holds only where each factor is positive.
        if np.abs(values).max() < 1e3 and np.isfinite(Evaluation(X).of_sum(formula)).all() and e.constants_in(formula):
            found.append((formula, values))
    return found


def typed(text, values):
    return eval(text.replace("^", "**"), FUNCTIONS | dict(zip(NAMES, X, strict=True)) | values) + np.zeros(50)


def test_simplifying_and_spelling_keep_the_values(formulas):
    agreed = 0
    for formula, values in formulas:
        own, spelt = Evaluation(X).of_sum(formula), Spelling(formula, NAMES, NAMES)
        assert typed(spelt.text, spelt.values) == pytest.approx(own, rel=1e-8, abs=1e-9), spelt.text
        assert len(spelt.values) == e.constants_in(formula)
        agreed += np.allclose(own, values, rtol=1e-8, atol=1e-9)
    assert agreed > 0.99 * len(formulas)  # The root of a square is taken to be its base, whatever its sign.


def test_equal_formulas_have_one_key():
    u, v = e.variable(0, 1), e.variable(1, 1)
    decay = e.call("exp", e.scaled(u, -0.3))
    assert e.key_of(e.times(e.times(u, v), e.power(u, -1))) == e.key_of(v)
    assert e.key_of(e.add(e.scaled(u, 2), v, e.scaled(u, 3))) == e.key_of(e.add(v, e.scaled(u, 7)))
    assert e.constants_in(e.times(decay, e.power(decay, 2))) == 1
    assert e.constants_in(e.scaled(e.call("exp", e.add(e.number(2), e.scaled(u, 3))), 5)) == 2
    assert e.constants_in(e.scaled(e.power(e.add(e.number(2), e.scaled(u, 3)), -1), 5)) == 2


def test_the_kernel_reaches_scipys_minimum(formulas):
    noise, weights = np.random.default_rng(2).normal(0, 1e-4, 50), np.linspace(1, 3, 50)
    reached = 0
    for formula, _ in formulas[:150]:
        y, spelt = Evaluation(X).of_sum(formula) + noise, Spelling(formula, NAMES, NAMES)
        rows = Rows(dict(zip([*NAMES, "y", "weight"], [*X, y, weights], strict=True)), 50)
        (cost,), (program,) = fit_programs([encode(formula, [])], rows, 50, 1e-8)

        def residuals(point, y=y, spelt=spelt):
            return weights * (y - typed(spelt.text, dict(zip(spelt.values, point, strict=True))))

        assert np.sum((weights * (y - Evaluation(X).of_sum(decode(formula, program)))) ** 2) == pytest.approx(
            cost, rel=1e-3
        )
        reached += cost <= 2 * least_squares(residuals, list(spelt.values.values()), method="lm").cost * (1 + 1e-4)
    assert reached >= 145  # A few have no finite optimum.


def test_the_effect_of_each_term_is_its_derivative(formulas):
    for formula, _ in formulas[:300]:
        sites = Sites(formula, X, np.ones(50))
        for site in (site for site in sites.terms if np.abs(site.effect).max() < 100):  # Differences fail near poles.
            ends = [Evaluation(X).of_sum(site.put(e.scaled((site.term,), 1 + h))) for h in (1e-6, -1e-6)]
            assert (ends[0] - ends[1]) / 2e-6 == pytest.approx(site.effect, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("parameters", [0, 3, 9])
def test_score_tests_give_the_gain_of_a_refit(parameters):
    rng = np.random.default_rng(parameters)
    design, words, weights, y = (rng.normal(size=shape) for shape in ((40, parameters), (11, 40), (2, 40), 40))
    basis = np.linalg.qr(design)[0]
    residual = y - basis @ (y @ basis)
    gains, steps = score_tests(in_lanes(words), weights, basis, residual)
    for s, k in np.ndindex(2, 11):
        estimates, (rss,), *_ = np.linalg.lstsq(np.column_stack([design, weights[s] * words[k]]), y)
        assert (gains[s, k], steps[s, k]) == pytest.approx((residual @ residual - rss, estimates[-1]))
