"""Responses that each have an estimated scale, and few readings to estimate it from."""

import numpy as np
import pytest
from scipy import stats

import piazzi as pz

X = np.arange(16.0)
LINES = "A = a + b*x; B = c + d*x"


def two_lines(count):
    rng = np.random.default_rng(0)
    return {"x": X, "A": np.where(count > X, rng.normal(1 + X, 0.1), np.nan), "B": rng.normal(2 - X, 3)}


@pytest.mark.parametrize("saved", [False, True])
def test_responses_that_share_nothing_have_their_own_exact_intervals(saved, tmp_path):
    data = two_lines(4)
    fit = pz.fit(LINES, data)
    p_values = fit.table()["p_value"]
    if saved:
        fit.save(tmp_path / "fit.json")
        fit = pz.load(tmp_path / "fit.json")
    for response, slope, count, row in ("A", "b", 4, 1), ("B", "d", 16, 3):
        x, y = X[:count], data[response][:count]
        line, t = stats.linregress(x, y), stats.t.ppf(0.975, count - 2)
        ends = line.slope + np.array([-t, t]) * line.stderr
        assert fit.confint()[slope] == pytest.approx(ends, rel=1e-5)
        derived = fit.derive(f"2*{slope}")
        assert (derived.low, derived.high) == pytest.approx(2 * ends, rel=1e-5)
        assert p_values[row] == pytest.approx(line.pvalue, rel=1e-4)
        variance = np.sum((y - line.intercept - line.slope * x) ** 2) / (count - 2)
        for kind, extra in ("confidence", 0), ("prediction", variance):
            high = fit.interval({"x": [0.0]}, kind)[1][response][0]
            assert high == pytest.approx(line.intercept + t * np.sqrt(line.intercept_stderr**2 + extra), rel=1e-5)


def test_a_response_with_little_freedom_is_named():
    assert [(f.code, f.names) for f in pz.fit(LINES, two_lines(3)).findings] == [("no_dof", ("A",))]


def test_a_shared_parameter_is_covered():
    rng, held = np.random.default_rng(1), 0
    for _ in range(100):
        data = {"x": X, "A": np.where(X % 5 == 0, rng.normal(1 + X, 0.1), np.nan), "B": rng.normal(X, 0.3)}
        low, high = pz.fit("A = a + b*x; B = c + b*x", data).confint()["b"]
        held += low < 1 < high
    assert held >= 90


def test_responses_that_differ_in_scatter_are_said_to():
    found = {f.code: f for f in pz.fit(LINES, two_lines(16), weights=1).findings}["uneven_scatter"]
    assert found.message.startswith("The responses differ in scatter")
    assert found.names == ()
