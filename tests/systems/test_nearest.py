"""Distances to curves and surfaces, against the least over a fine mesh."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize
from scipy.spatial import KDTree

import piazzi as pz

pytestmark = pytest.mark.filterwarnings("ignore::piazzi.ExtrapolationWarning")

TURN, LINE = np.linspace(0, 2 * np.pi, 400_000), np.linspace(-30, 30, 1_000_000)
CURVES = {
    "(x/a)^2 + (y/1.5)^2 - 1": (4, lambda: (4 * np.cos(TURN), 1.5 * np.sin(TURN))),
    "(x/a)^2 + (y/0.2)^2 - 1": (5, lambda: (5 * np.cos(TURN), 0.2 * np.sin(TURN))),
    "y - a*x^2": (1, lambda: (LINE / 4, LINE**2 / 16)),
    "y - a*sin(x)": (2, lambda: (LINE, 2 * np.sin(LINE))),
    "y - a*sin(3*x)": (2, lambda: (LINE, 2 * np.sin(3 * LINE))),
    "y - x^3 + a*x": (3, lambda: (LINE / 8, (LINE / 8) ** 3 - 3 * LINE / 8)),
    "y - a*log(x)": (1, lambda: (np.exp(LINE / 3), LINE / 3)),
    "x*y - a": (1, lambda: (np.r_[np.exp(LINE / 6), -np.exp(LINE / 6)], np.r_[np.exp(-LINE / 6), -np.exp(-LINE / 6)])),
}


def distances(equation, a, mesh, points):
    few = dict(zip("xyz", mesh[len(mesh) // 3 :: len(mesh) // 8].T, strict=False))
    fit = pz.fit(f"0 = {equation}", few, fixed={"a": a}, sigma=1)
    return fit.predict(dict(zip("xyz", points.T, strict=False)))


def least(mesh, points):
    return KDTree(mesh, leafsize=500, compact_nodes=False, balanced_tree=False).query(points)


@pytest.mark.parametrize("equation", CURVES)
def test_the_distance_is_to_the_nearest_point_of_a_curve(equation):
    a, mesh = CURVES[equation][0], np.column_stack(CURVES[equation][1]())
    axis = np.linspace(-5, 5, 21)
    points = np.r_[
        np.c_[axis, 0 * axis],
        np.c_[0 * axis, axis],
        [[20, 5], [-18, 1]],
        np.random.default_rng(0).uniform(-5, 5, (200, 2)),
    ]
    found, expected = distances(equation, a, mesh, points), least(mesh, points)[0]
    with np.errstate(all="ignore"):
        sides = eval(equation.replace("^", "**"), vars(np) | {"a": a, "x": points[:, 0], "y": points[:, 1]})
    assert np.abs(found) == approx(np.where(np.isnan(sides), np.nan, expected), abs=2e-4, nan_ok=True)
    assert not (found * sides < -1e-9).any()


def test_the_distance_is_to_the_nearest_point_of_an_ellipsoid():
    def on(u, v):
        return np.stack([4 * np.cos(u) * np.sin(v), 2 * np.sin(u) * np.sin(v), np.cos(v)], axis=-1)

    angles = np.stack(np.meshgrid(np.linspace(0, 6.28, 300), np.linspace(0.01, 3.13, 150)), axis=-1).reshape(-1, 2)
    axes = (np.eye(3)[:, None] * np.array([0, 0.5, 1.4, 3, 3.7, 30])[:, None]).reshape(-1, 3)
    points, mesh = np.r_[axes, np.random.default_rng(1).normal(0, [2, 1, 0.7], (40, 3))], on(*angles.T)
    expected = [
        np.sqrt(optimize.minimize(lambda w, p=p: np.sum((on(*w) - p) ** 2), angles[k], tol=1e-10).fun)
        for p, k in zip(points, least(mesh, points)[1], strict=True)
    ]
    assert np.abs(distances("(x/a)^2 + (y/2)^2 + z^2 - 1", 4, mesh, points)) == approx(expected, abs=1e-6)


def test_a_point_on_an_axis_inside_does_not_bias_an_ellipse():
    x, y = np.array([[4.1, -4.1, 0, 0, 2.5, -2.5, 3, 3, -3, -3], [0, 0, 1.6, -1.6, 0, 0, 1, -1, 1, -1]])
    fit = pz.fit("0 = (x/a)^2 + (y/b)^2 - 1", {"x": x, "y": y})
    best = optimize.least_squares(
        lambda p: np.r_[p[0] * np.cos(p[2:]) - x, p[1] * np.sin(p[2:]) - y],
        np.r_[4, 1.5, np.arctan2(y + 0.5 * (abs(x) == 2.5), x / 3)], xtol=1e-15, ftol=1e-15, gtol=1e-15,
    )  # fmt: skip
    assert list(fit.params.values()) == approx(best.x[:2], rel=1e-6) and fit.rss == approx(2 * best.cost)


@pytest.mark.parametrize("start", [None, {"a": 2, "w": 1.3, "c": 0.4}])
@pytest.mark.parametrize(("count", "noise"), [(40, 0.05), (200, 0.1)])
def test_a_wave_is_fitted_near_its_ordinary_fit(start, count, noise):
    rng, x = np.random.default_rng(2), np.linspace(0, 10, count)
    data = {"x": rng.normal(x, noise), "y": rng.normal(2 * np.sin(1.3 * x + 0.4), noise)}
    for sigma in (None, {"x": noise, "y": 2 * noise}):
        fit = pz.fit("0 = y - a*sin(w*x + c)", data, start=start, sigma=sigma)
        errors = sigma or {"x": 1, "y": 1}
        other = pz.fit("y = a*sin(w*x + c)", data, sigma=errors["y"], x_sigma=errors["x"])
        assert fit.params == approx(other.params, rel=1e-6) and fit.rss == approx(other.rss)


def test_a_robust_circle_is_no_poor_fit():
    angle, (u, v) = np.linspace(0, 6.2, 40), np.random.default_rng(0).normal(0, 0.02, (2, 40))
    points = {"x": 1 + 2 * np.cos(angle) + u, "y": 2 * np.sin(angle) + v}
    assert pz.fit("(x - a)^2 + (y - b)^2 = r^2", points, loss="huber").findings == ()
