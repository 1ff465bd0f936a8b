"""A function that interpolates has a kink at each whole shift, and the optimum may lie on one."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import curve_fit

import piazzi as pz

CHANNELS = np.arange(64.0)
START = {"height": 400, "tau": 6, "shift": 0}


def decay(x, height, tau, shift, sharpness=0.0):
    response = np.exp(-((CHANNELS - 10) ** 2))
    response -= sharpness * np.diff(response, 2, prepend=0, append=0)
    return height * np.convolve(np.interp(x - shift, x, response), np.exp(-x / tau))[: len(x)]


def model(x, height, tau, shift):
    return decay(x, height, tau, shift)


def counts(shift, seed):
    """Slightly sharper than the model, which any shift between channels only blurs."""
    return decay(CHANNELS, 500, 8, shift, 0.04) + np.random.default_rng(seed).normal(0, 4, len(CHANNELS))


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("first", [0, 0.4])
def test_the_optimum_on_a_kink_is_found_in_few_calls(shift, first):
    y, calls = counts(shift, 0), []

    def counted(x, height, tau, shift):
        calls.append(shift)
        return model(x, height, tau, shift)

    best = curve_fit(lambda x, *p: model(x, *p, shift), CHANNELS, y, [500, 8])[0]
    fit = pz.fit(counted, {"x": CHANNELS, "y": y}, start=START | {"shift": first})
    assert list(fit.params.values()) == approx([*best, shift], rel=1e-5, abs=1e-6)
    assert len(calls) < 3000 and 0 < fit.stderr["shift"] < 0.1
    assert pz.curve_fit(model, CHANNELS, y, [400, 6, first])[0] == approx([*best, shift], rel=1e-5, abs=1e-6)


def test_groups_on_kinks_share_a_lifetime():
    data = {"x": np.tile(CHANNELS, 2), "y": np.concatenate([counts(0, 0), counts(1, 1)]), "g": np.repeat([0, 1], 64)}

    def dense(_, first, second, tau):
        return np.concatenate([model(CHANNELS, first, tau, 0), model(CHANNELS, second, tau, 1)])

    best = curve_fit(dense, data["x"], data["y"], [500, 500, 8])[0]
    fit = pz.fit(model, data, x="x", y="y", by="g", shared="tau", start=START)
    assert list(fit.params.values()) == approx([*best, 0, 1], rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("shift", [0, 1])
def test_a_traced_interpolation_has_its_optimum_on_a_kink_too(shift):
    template = decay(CHANNELS, 1, 8, 0)

    def shifted(x, height, shift):
        return height * np.interp(x - shift, CHANNELS, template)

    y, basis = counts(shift, 0), shifted(CHANNELS, 1, shift)
    best = {"height": y @ basis / (basis @ basis), "shift": shift}
    assert pz.fit(shifted, {"x": CHANNELS, "y": y}).params == approx(best, abs=1e-5)
    many = pz.fit_many(shifted, {"x": CHANNELS, "y": np.tile(y, (12, 1))})
    assert {name: values[-1] for name, values in many.params.items()} == approx(best, abs=1e-5)
