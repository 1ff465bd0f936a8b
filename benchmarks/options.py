"""The other kinds of fit, with standard errors where the peer has them, at sizes that the targets do not name."""

from functools import partial

import numpy as np
import odrpack
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from scipy import optimize
from sklearn.linear_model import Ridge

import piazzi as pz

NORMS = sm.robust.norms


def estimates(model, data, **options):
    fit = pz.fit(model, data, **options)
    return np.array(list(fit.params.values())), np.array(list(fit.stderr.values()))


def agree(ours, theirs):
    """On the scale of the standard errors, since peers stop early and define robust scales a little differently."""
    assert np.all(np.abs(ours[0] - theirs) < 0.2 * ours[1])


def from_statsmodels(make, **options):
    result = make().fit(**options)
    return (result.params, result.bse)[0]


def regressions(rows):
    rng = np.random.default_rng(rows)
    columns = rng.normal(size=(rows, 3))
    design, data = sm.add_constant(columns), dict(zip("uvw", columns.T.copy(), strict=True))
    line = design @ [0.5, 0.8, -0.4, 0.2]
    noisy, events, counts = (
        line + rng.standard_t(4, rows),
        rng.random(rows) < 1 / (1 + np.exp(-line)),
        rng.poisson(np.exp(line)),
    )
    waits = rng.gamma(3, np.exp(line) / 3)
    for label, y, options, make, fitting in (
        ("Logistic", events * 1.0, {"family": "binomial"}, sm.Logit, {"disp": 0}),
        ("Poisson", counts * 1.0, {"family": "poisson"}, sm.Poisson, {"disp": 0}),
        ("Gamma", waits, {"family": "gamma"}, partial(sm.GLM, family=sm.families.Gamma(sm.families.links.Log())), {}),
        ("Huber", noisy, {"loss": "huber"}, sm.RLM, {}),
        ("Bisquare", noisy, {"loss": "bisquare"}, partial(sm.RLM, M=NORMS.TukeyBiweight()), {}),
        ("Quantile 0.75", noisy, {"quantile": 0.75}, sm.QuantReg, {"q": 0.75}),
    ):
        ours = partial(estimates, "y ~ u + v + w", data | {"y": y}, **options)
        peer = partial(from_statsmodels, partial(make, y, design), **fitting)
        yield f"{label}, {rows:,} × 3", "statsmodels", 1 if label == "Bisquare" else 2, ours, peer, agree

    def ridge():
        fitted = Ridge(5.0).fit(columns, noisy)
        return [fitted.intercept_, *fitted.coef_]

    yield (
        f"Ridge, {rows:,} × 3",
        "scikit-learn",
        2,
        partial(estimates, "y ~ .", data | {"y": noisy}, ridge=5.0),
        ridge,
        agree,
    )


def errors_in_x():
    rng, x = np.random.default_rng(0), np.linspace(0, 5, 200)
    data = {"x": x + rng.normal(0, 0.05, 200), "y": 3 * np.exp(-0.7 * x) + rng.normal(0, 0.05, 200)}
    ours = partial(estimates, "y = a*exp(-k*x)", data, sigma=0.05, x_sigma={"x": 0.05}, start={"a": 2.5, "k": 0.6})

    def peer():
        return odrpack.odr_fit(lambda x, b: b[0] * np.exp(-b[1] * x), *data.values(), [2.5, 0.6]).beta

    return "Errors in x, 200 points", "odrpack", 1, ours, peer, agree


def joint(groups):
    rng, x, group = np.random.default_rng(0), np.tile(np.linspace(0.1, 5, 20), groups), np.repeat(np.arange(groups), 20)
    y = rng.uniform(2, 4, groups)[group] * x / (0.7 + x) + rng.normal(0, 0.05, len(x))
    ours = partial(
        estimates, "y = x/(k + x)*v", {"x": x, "y": y, "g": group}, by="g", shared=["k"], start={"k": 1, "v": 3}
    )

    def peer():
        return optimize.curve_fit(lambda x, k, *v: np.array(v)[group] * x / (k + x), x, y, [1] + [3] * groups)[0]

    return f"A joint fit of {groups} groups", "curve_fit", 2, ours, peer, agree


def many_levels():
    rng = np.random.default_rng(0)
    level, x = rng.integers(500, size=50_000), rng.normal(size=50_000)
    frame = pd.DataFrame(
        {"g": [f"L{k:03}" for k in level], "x": x, "y": rng.poisson(np.exp(1 + 0.3 * x + np.sin(level) / 2))}
    )

    def peer():
        model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, robust=False)
        model.fit(frame[["g", "x"]].astype({"g": "category"}), frame["y"], store_covariance_matrix=True)
        return [model.intercept_, *model.coef_]

    return (
        "Poisson, 50k rows, 500 levels",
        "glum",
        2,
        partial(estimates, "y ~ g + x", frame, family="poisson"),
        peer,
        agree,
    )


def cases():
    yield from regressions(200)
    yield from regressions(2_000)
    yield from regressions(20_000)
    yield errors_in_x()
    yield from map(joint, (3, 10, 50, 200))
    yield many_levels()
