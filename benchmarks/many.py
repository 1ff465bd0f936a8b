"""Many small curves against a loop of SciPy's curve_fit, and joint fits against its sparse least_squares."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse
from scipy.optimize import curve_fit, least_squares

import piazzi as pz

CURVES, POINTS = 100_000, 64
SHARE = 50  # The loop's time is linear in the curves, so it fits one in so many, and the targets are divided to match.
PEAK = "y = a*exp(-(x - mu)^2/(2*s^2)) + c"
START = {"a": 3.0, "mu": 0.0, "s": 1.0, "c": 0.5}


def peak(x, a, mu, s, c):
    return a * np.exp(-((x - mu) ** 2) / (2 * s**2)) + c


def loop(x, responses):
    return np.array([curve_fit(peak, x, y, list(START.values()))[0] for y in responses])


def same_peaks(fits, estimates):
    estimates[:, 2] = np.abs(estimates[:, 2])
    ours, errors = (np.column_stack(list(values.values()))[::SHARE] for values in (fits.params, fits.stderr))
    assert fits.ok.all()
    assert (np.abs(ours - estimates) < 1e-2 * errors).all()  # curve_fit stops once the RSS has 8 digits.


def sparse_joint(data, groups):
    g, x, y = data["g"], data["x"], data["y"]
    rows = np.arange(len(x))

    def residuals(p):
        return p[1:][g] * x / (p[0] + x) - y

    def jacobian(p):
        slopes = np.concatenate([-p[1:][g] * x / (p[0] + x) ** 2, x / (p[0] + x)])
        return sparse.csr_array((slopes, (np.tile(rows, 2), np.concatenate([0 * g, g + 1]))))

    start = np.concatenate([[0.2], np.full(groups, 100.0)])
    return least_squares(residuals, start, jacobian, x_scale="jac", ftol=1e-13, xtol=1e-13).x


def same_joint(fit, estimates):
    assert abs(fit.params["K"] - estimates[0]) < 1e-2 * fit.stderr["K"]


def cases() -> Iterator[tuple]:
    rng = np.random.default_rng(0)
    x = np.linspace(-5, 5, POINTS)
    truth = rng.uniform([2, -1, 0.7, 0], [5, 1, 1.5, 1], (CURVES, 4))
    responses = peak(x, *truth.T[:, :, None]) + rng.normal(0, 0.1, (CURVES, POINTS))
    grid, peer = {"x": x, "y": responses}, partial(loop, x, responses[::SHARE])
    name = f"curve_fit loop on 1/{SHARE} of them (so multiply the ratio by {SHARE})"
    label = f"{CURVES:,} peaks of {POINTS} points"
    yield f"{label}, same start", name, 50 / SHARE, partial(pz.fit_many, PEAK, grid, start=START), peer, same_peaks
    yield f"{label}, no start", name, 10 / SHARE, partial(pz.fit_many, PEAK, grid), peer, same_peaks
    table = pl.DataFrame({"well": np.arange(CURVES).repeat(POINTS), "x": np.tile(x, CURVES), "y": responses.ravel()})
    ours = partial(pz.fit_many, PEAK, table, by="well", start=START)
    yield f"{label}, one long table, same start", name, 50 / SHARE, ours, peer, same_peaks


def joint_growth() -> None:
    """Print the time of a joint fit for more and more groups, beside SciPy's with a sparse Jacobian and no errors."""
    from timeit import repeat

    rng = np.random.default_rng(0)
    for groups in (10, 100, 1_000, 10_000):
        g, x = np.arange(groups).repeat(24), np.tile(np.geomspace(0.02, 2, 24), groups)
        data = {"g": g, "x": x, "y": rng.uniform(100, 200, groups)[g] * x / (0.1 + x) + rng.normal(0, 3, len(x))}
        ours = partial(pz.fit, "y = Vm*x/(K + x)", data, by="g", shared=["K"])
        peer = partial(sparse_joint, data, groups)
        same_joint(ours(), peer())
        seconds = [min(repeat(call, number=1, repeat=3)) for call in (ours, peer)]
        print(f"{groups:>6,} groups: {seconds[0]:.3f} s; SciPy, from a start: {seconds[1]:.3f} s")


if __name__ == "__main__":
    joint_growth()
