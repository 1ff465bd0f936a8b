"""The textbook methods reach the exact answer, or say that they cannot."""

import json
import math

import numpy as np
import pytest
from support import NIST

import piazzi as pz

METHODS = ["qr", "svd", "normal", "newton", "gradient"]
X = np.linspace(0, 5, 30)
NOISE = np.random.default_rng(0).normal(size=30)
DATA = {"x": X, "y": 4 * np.exp(-0.8 * X) + 1 + 0.05 * NOISE}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ poly(x, 2)", {}),
        ("y = a + b*x + c*x^2", {"sigma": "0.1*y", "fixed": {"c": 0.2}}),
        ("y = a*exp(-k*x) + c", {}),
        ("y = a*exp(-k*x) + c", {"weights": "1/y", "start": {"a": 1, "k": 2, "c": 0}}),
    ],
)
def test_each_method_reaches_the_answer(method, model, options):
    fit, exact = pz.fit(model, DATA, method=method, **options), pz.fit(model, DATA, **options)
    assert fit.params == pytest.approx(exact.params, rel=1e-9)
    assert fit.stderr == pytest.approx(exact.stderr, rel=1e-9)
    assert fit.history[0] > fit.history[-1] == pytest.approx(exact.rss, rel=1e-10)
    assert (np.diff(fit.history) <= 0).all()


def test_histories_show_how_the_methods_differ():
    lengths = {method: len(pz.fit("y ~ x", DATA, method=method).history) for method in METHODS}
    assert lengths["qr"] == lengths["svd"] == lengths["normal"] == 2
    assert lengths["newton"] <= 4 < 20 < lengths["gradient"]
    # With large residuals Gauss-Newton is linear, and only true second derivatives converge quadratically.
    rough = {"x": [1, 2, 3], "y": [2, 4, -1]}
    newton, gauss = (pz.fit("y = exp(b*x)", rough, method=m, start={"b": 0.5}) for m in ("newton", "qr"))
    assert 3 * len(newton.history) < len(gauss.history)


def test_newton_on_a_function_that_cannot_be_traced():
    def decay(x, a, k, c):
        return np.array([a * math.exp(-k * value) + c for value in x])

    fit = pz.fit(decay, DATA, method="newton", start={"a": 3, "k": 1, "c": 0})
    assert fit.params == pytest.approx(pz.fit("y = a*exp(-k*x) + c", DATA).params, rel=1e-7)


def test_the_normal_equations_fail_where_qr_does_not():
    data = {"x": X + 10, "y": DATA["y"]}
    with pytest.raises(pz.FitError, match="normal equations square"):
        pz.fit("y ~ poly(x, 6)", data, method="normal")
    assert pz.fit("y ~ poly(x, 6)", data, method="qr").params == pytest.approx(pz.fit("y ~ poly(x, 6)", data).params)


def test_gradient_descent_gives_up_in_a_narrow_valley(monkeypatch):
    monkeypatch.setattr("piazzi.solve.textbook._MOST_GRADIENT_STEPS", 2000)
    with pytest.raises(pz.FitError, match="gradient descent needs"):
        pz.fit("y ~ poly(x, 6)", DATA, method="gradient")


def test_a_worse_local_minimum_is_refused():
    data = {"x": X, "y": np.sin(4 * X) + 0.05 * NOISE}
    with pytest.raises(pz.FitError, match="where the best is"):
        pz.fit("y = a*sin(w*x)", data, method="newton", start={"a": 1, "w": 1})


def test_dependent_terms():
    fit = pz.fit("y = a + c + b*x", DATA, method="svd")
    assert math.isnan(fit.params["a"])
    assert fit.params["b"] == pytest.approx(pz.fit("y ~ x", DATA).params["x"])
    with pytest.raises(pz.FitError, match="full rank"):
        pz.fit("y = a + c + b*x", DATA, method="normal")


def test_bounds_are_refused():
    with pytest.raises(pz.FormulaError, match="bounds"):
        pz.fit("y = a + b*x", DATA, method="qr", bounds={"b": (0, None)})


@pytest.mark.parametrize("method", METHODS[:4])
def test_no_certified_problem_gets_a_wrong_answer(method):
    solved = 0
    for case in json.loads((NIST / "cases.json").read_text()):
        try:
            fit = pz.fit(case["model"], NIST / case["file"], method=method)
        except pz.FitError:
            continue
        solved += 1
        assert fit.params == pytest.approx(pz.fit(case["model"], NIST / case["file"]).params, rel=2e-6)
    assert solved >= 33
