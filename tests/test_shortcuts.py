"""Where a small fit takes a shorter way, it must end where the long one does."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize

import piazzi as pz
from piazzi.noise.robust import starts
from piazzi.pipeline.joint import fitting
from piazzi.solve import orthogonal


def figures(fit):
    return np.array([[*fit.params.values()], [*fit.stderr.values()]])


@pytest.mark.parametrize("seed", range(12))
def test_one_resistant_candidate_ends_as_all_do(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    u, v = rng.normal(size=(2, 150))
    y, bad = 1 + u - 2 * v + rng.normal(size=150), rng.random(150) < seed / 30
    data = {"u": u + 8 * bad * (seed % 2), "v": v, "y": np.where(bad, y - 15, y)}
    quick = pz.fit("y ~ u + v", data, loss="bisquare")
    monkeypatch.setattr(starts, "_unrivalled", lambda *_: None)
    np.testing.assert_allclose(figures(quick), figures(pz.fit("y ~ u + v", data, loss="bisquare")), rtol=1e-8)


@pytest.mark.parametrize("shared", ["k", "c"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_few_groups_side_by_side_end_as_they_do_apart(shared, shuffled, monkeypatch):
    rng, x, g = np.random.default_rng(1), np.tile(np.linspace(0, 5, 30), 4), np.arange(120) // 30
    y, order = (2 + g) * np.exp(-0.8 * x) + 1 + rng.normal(0, 0.03, 120), rng.permutation(120)
    data = {name: values[order] if shuffled else values for name, values in {"x": x, "y": y, "g": g}.items()}
    options = {"by": "g", "shared": [shared], "start": {"a": 3, "k": 1, "c": 1}}
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "JointSolver", None)
        quick = pz.fit("y = a*exp(-k*x) + c", data, **options)
    monkeypatch.setattr(fitting, "short_optimum", lambda *_: None)
    slow = pz.fit("y = a*exp(-k*x) + c", data, **options)
    np.testing.assert_allclose(figures(quick), figures(slow), rtol=1e-8)
    np.testing.assert_allclose(quick.predict(data), slow.predict(data), rtol=1e-9)
    assert quick.findings == slow.findings


def test_a_group_far_from_the_start_is_still_searched():
    rng, x, g = np.random.default_rng(0), np.tile(np.linspace(0, 10, 80), 3), np.arange(240) // 80
    y = 3 * np.exp(-((x - np.array([2, 2.2, 8])[g]) ** 2) / 0.2) + rng.normal(0, 0.05, 240)
    start = {"a": 3, "m": 2, "w": 0.2}
    fit = pz.fit("y = a*exp(-(x - m)^2/w)", {"x": x, "y": y, "g": g}, by="g", shared=["w"], start=start)
    assert fit.params["m[2]"] == pytest.approx(8, abs=0.03)


def test_nearest_points_are_the_same_between_sweeps_in_python(monkeypatch):
    rng, x = np.random.default_rng(0), np.linspace(0, 5, 60)
    data = {"x": x + rng.normal(0, 0.1, 60), "y": 3 * np.exp(-0.7 * x) + rng.normal(0, 0.05, 60)}
    quick = pz.fit("y = a*exp(-k*x)", data, sigma=0.05, x_sigma=0.1)
    monkeypatch.setattr(orthogonal, "CELLS_PER_CHUNK", 0)
    np.testing.assert_allclose(figures(quick), figures(pz.fit("y = a*exp(-k*x)", data, sigma=0.05, x_sigma=0.1)), 1e-10)


def test_a_rare_event_that_the_first_pilot_separates():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    y = (rng.random(5000) < 1 / (1 + np.exp(7 - x))).astype(float)
    peer = sm.Logit(y, sm.add_constant(x)).fit(disp=0, tol=1e-12)
    fit = pz.fit("y ~ x", {"x": x, "y": y}, family="binomial")
    np.testing.assert_allclose(figures(fit), [peer.params, peer.bse], rtol=1e-9)
    assert fit.loglik == pytest.approx(peer.llf, rel=1e-12)
    assert fit.rss == pytest.approx(np.square(peer.resid_response).sum(), rel=1e-10)


def test_ridge_with_a_bound_that_moves_the_origin():
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(2, 40))
    y = 1 + u - v + rng.normal(size=40)
    design, target = np.vstack([np.c_[np.ones(40), u, v], 2 * np.eye(3)[1:]]), np.r_[y, 0, 0]
    for low in (-np.inf, 0.2, 1.5):
        peer = optimize.lsq_linear(design, target, ([-np.inf, low, -np.inf], np.inf), "bvls").x
        fit = pz.fit("y ~ u + v", {"u": u, "v": v, "y": y}, ridge=4.0, bounds={"u": (low, None)} if low > 0 else {})
        np.testing.assert_allclose([*fit.params.values()], peer, rtol=1e-12)


def test_uneven_scatter_names_one_factor_once():
    rng, x = np.random.default_rng(0), np.linspace(0.1, 5, 300)
    fit = pz.fit("y = a*x", {"x": x, "y": 2 * x + x * x * rng.normal(0, 0.1, 300)})
    (message,) = (finding.message for finding in fit.findings if finding.code == "uneven_scatter")
    assert " to " not in message.partition(" times")[0]
