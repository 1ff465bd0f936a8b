import numpy as np
import pytest
from pytest import approx

import piazzi as pz

X = np.linspace(0, 10, 41)


@pytest.mark.parametrize(
    ("curve", "readable"),
    [
        ("a*(x - r)*(x - s)", {"a": 1, "r": 2, "s": 7}),
        ("a/(1 + (x/u)^2)/(1 + (x/v)^2)", {"a": 1, "u": 1, "v": 5}),
        ("a*(f*exp(-x/u) + (1 - f)*exp(-x/v))", {"a": 3, "f": 0.7, "u": 0.5, "v": 3}),
        ("a*(exp(-x/u) - exp(-x/v))", {"a": 1, "u": 3, "v": 0.5}),
        ("a*(exp(k*(x - m)) - exp(-l*(x - m)))", {"a": 1, "k": 0.8, "m": 5, "l": 0.4}),
        ("log(a*exp(-k*x) + b*exp(l*x))", {"a": 300, "k": 1.8, "b": 0.002, "l": 0.9}),
        ("a*sin(w*x + p)^2 + c", {"a": 1, "w": 1, "p": 0.3, "c": -0.2}),
        ("a*cos((18*x - m)*pi/180)^2 + c", {"a": 1, "m": 30, "c": -0.2}),
    ],
)
def test_every_seed_gives_the_optimum_that_a_person_would_write(curve, readable):
    model = f"y = {curve}"
    y = pz.fit(model, {"x": X, "y": X}, fixed=readable).fitted + np.random.default_rng(0).normal(0, 1e-5, 41)
    for seed in range(6):
        assert pz.fit(model, {"x": X, "y": y}, seed=seed).params == approx(readable, rel=1e-2)
