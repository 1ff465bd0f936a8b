"""Profile and bootstrap intervals, bands and diagnostics, against the usual way of getting each.

With PIAZZI_REFERENCE set, profiles are also timed on the reference problems that lmfit can finish.
"""

from __future__ import annotations

import json
import os
import warnings
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import piazzi as pz

# For each: the formula, the same as a function, the true values, x, and the noise.
CURVES = {
    "enzyme, 12 points": (
        "y = a*x/(b + x)", lambda x, a, b: a * x / (b + x),
        [212, 0.064], np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2), 10,
    ),
    "decay, 50 points": (
        "y = a*exp(-b*x) + c", lambda x, a, b, c: a * np.exp(-b * x) + c, [5, 0.7, 1], np.linspace(0, 6, 50), 0.1,
    ),
    "peak, 64 points": (
        "y = a*exp(-(x - b)^2/(2*c^2)) + d", lambda x, a, b, c, d: a * np.exp(-((x - b) ** 2) / (2 * c * c)) + d,
        [5, 3, 0.7, 1], np.linspace(0, 6, 64), 0.1,
    ),
}  # fmt: skip


def _fitted(name):
    formula, function, truth, x, noise = CURVES[name]
    y = np.random.default_rng(0).normal(function(x, *truth), noise)
    return pz.fit(formula, {"x": x, "y": y}), function, x, y


def _lmfit_profile(fit, residuals):
    """A call that profiles at 95% alone, from a fit that is already made."""
    import lmfit

    names = {f"p{k}": name for k, name in enumerate(fit.params)}
    start = lmfit.create_params(**{key: fit.params[name] for key, name in names.items()})
    minimizer = lmfit.Minimizer(lambda p: residuals({name: p[key].value for key, name in names.items()}), start)
    result = minimizer.minimize()

    def profile():
        found = lmfit.conf_interval(minimizer, result, sigmas=[0.95])
        return {name: (found[key][0][1], found[key][-1][1]) for key, name in names.items()}

    return profile


def _within(share):
    def check(ours, theirs):
        for name, (low, high) in ours.items():
            assert_allclose(theirs[name], (low, high), rtol=0, atol=share * (high - low), err_msg=name)

    return check


def _profile_case(name):
    fit, function, x, y = _fitted(name)
    peer = _lmfit_profile(fit, lambda values: y - function(x, **values))
    return f"Profile intervals: {name}", "lmfit", 10, lambda: fit.confint(method="profile"), peer, _within(0.01)


def _reference_pair(folder, case):
    """Ours and lmfit's, or None where lmfit fails or stops elsewhere."""
    from scipy import special

    data = pz.read(folder / case["file"])
    fit = pz.fit(case["model"], data, start=case["params"])
    left, right = case["model"].replace("^", "**").split("=")
    code = compile(f"({left}) - ({right})", case["name"], "eval")
    scope = (
        vars(np) | {"erf": special.erf} | {name: data[name].to_numpy() * 1.0 for name in fit.responses + fit.predictors}
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            peer = _lmfit_profile(fit, lambda values: eval(code, scope, values))
            _within(0.01)(fit.confint(method="profile"), peer())
    except Exception:
        return None
    return fit, peer


def _reference_case(folder):
    listed = json.loads((folder / "cases.json").read_text())
    pairs = [pair for case in listed if (pair := _reference_pair(folder, case))]

    def check(ours, theirs):
        for pair in zip(ours, theirs, strict=True):
            _within(0.01)(*pair)

    return (
        f"Profile intervals: {len(pairs)} of the {len(listed)} reference problems", "lmfit", 10,
        lambda: [fit.confint(method="profile") for fit, _ in pairs], lambda: [peer() for _, peer in pairs], check,
    )  # fmt: skip


def _bootstrap_case(name):
    from scipy.optimize import curve_fit

    fit, function, x, _ = _fitted(name)
    fitted, start = fit.fitted, list(fit.params.values())
    errors = (fit.residuals - fit.residuals.mean()) * np.sqrt(fit.nobs / fit.dof)

    def loop():
        random = np.random.default_rng(0)
        refits = [curve_fit(function, x, fitted + random.choice(errors, len(x)), start)[0] for _ in range(2000)]
        return dict(zip(fit.params, np.percentile(refits, [2.5, 97.5], axis=0).T, strict=True))

    # Plain percentiles have the width of the normal distribution and ours that of Student's t.
    return (
        f"2,000 bootstrap refits: {name}",
        "curve_fit loop",
        30,
        lambda: fit.confint(method="bootstrap"),
        loop,
        _within(0.15),
    )


def _linear_cases():
    import statsmodels.api as sm

    random = np.random.default_rng(0)
    x = random.normal(size=(5, 200_000))
    data = {f"x{k}": values for k, values in enumerate(x)} | {"y": x.sum(axis=0) + random.normal(size=x.shape[1])}

    def design_of(table):
        return np.column_stack([np.ones(x.shape[1]), *(table[f"x{k}"] for k in range(len(x)))])

    fit, peer = pz.fit("y ~ .", data), sm.OLS(data["y"], design_of(data)).fit()
    yield (
        "Prediction intervals: 200k × 5", "statsmodels", 2, lambda: fit.interval(data, "prediction"),
        lambda: peer.get_prediction(design_of(data)).conf_int(obs=True).T,
        lambda a, b: assert_allclose(a, b, atol=1e-9),
    )  # fmt: skip
    yield (
        "Diagnostics: 200k × 5", "statsmodels", 2, lambda: fit.diagnostics()["cooks_distance"],
        lambda: peer.get_influence().cooks_distance[0], lambda a, b: assert_allclose(a, b, rtol=1e-9, atol=1e-18),
    )  # fmt: skip


def cases():
    yield from map(_profile_case, CURVES)
    if folder := os.environ.get("PIAZZI_REFERENCE"):
        yield _reference_case(Path(folder) / "problems")
    yield from map(_bootstrap_case, CURVES)
    yield from _linear_cases()
