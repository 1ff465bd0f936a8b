"""Linear fits with sandwich errors, or with AR(1) errors."""

import numpy as np
import statsmodels.api as sm
from linear import agree, estimates
from scipy.signal import lfilter

MODEL = "y ~ x0 + x1 + x2 + x3 + x4"


def panel(rows):
    rng = np.random.default_rng(rows)
    design, firm = rng.normal(size=(5, rows)), rng.integers(max(rows // 100, 40), size=rows)
    y = 1 + rng.normal(size=5) @ design + lfilter([1], [1, -0.6], rng.normal(size=rows))
    return sm.add_constant(design.T), {f"x{j}": design[j] for j in range(5)} | {"y": y, "firm": firm}


def sandwich(design, y, kind, **options):
    result = sm.OLS(y, design).fit(cov_type=kind, cov_kwds=options)
    return result.params, result.bse


def iterated(design, y):
    """The quickest AR(1) fit in statsmodels. Its exact one, ARIMA, is far slower."""
    result = sm.GLSAR(y, design, rho=1).iterative_fit()
    return result.params, result.bse


def nearly_agree(ours, theirs):
    """GLSAR drops the first row, and stops after three rounds."""
    assert (np.abs(ours[0] - theirs[0]) < 0.5 * ours[1]).all()
    np.testing.assert_allclose(ours[1], theirs[1], rtol=0.1)


def sized(rows, size, target):
    design, data = panel(rows)
    y, lags = data["y"], int(4 * (rows / 100) ** (2 / 9))
    for label, options, peer, check in (
        ("HC3", {"errors": "HC3"}, lambda: sandwich(design, y, "HC3"), agree),
        ("HAC", {"errors": "HAC", "lags": lags}, lambda: sandwich(design, y, "HAC", maxlags=lags), agree),
        ("Clusters", {"cluster": "firm"}, lambda: sandwich(design, y, "cluster", groups=data["firm"]), agree),
        ("AR(1)", {"correlation": "ar1"}, lambda: iterated(design, y), nearly_agree),
    ):
        yield (
            f"{label}, {size} rows × 5",
            "statsmodels",
            target,
            lambda o=options: estimates(MODEL, data, **o),
            peer,
            check,
        )


def cases():
    yield from sized(200, "200", 2)
    yield from sized(10**6, "1M", 5)
