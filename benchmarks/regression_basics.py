"""Analysis of variance, splines and cross-validation, each from the table to the answer."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import piazzi as pz

FACTORIAL = "y ~ a*b + x"


def survey(rows, seed=0):
    rng = np.random.default_rng([rows, seed])
    a, b, x = rng.integers(4, size=rows), rng.integers(3, size=rows), rng.uniform(0, 10, rows)
    y = np.sin(x) + 0.2 * a + 0.1 * a * b + rng.normal(size=rows)
    return pd.DataFrame({"a": np.array(list("pqrs"))[a], "b": np.array(list("uvw"))[b], "x": x, "y": y})


def agree(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-7)


def anova(data):
    return np.sort(pz.fit(FACTORIAL, data).anova()["statistic"].to_numpy())


def anova_lm(data):
    return np.sort(sm.stats.anova_lm(smf.ols(FACTORIAL, data).fit(), typ=2)["F"].to_numpy()[:-1])


def spline(data):
    fit = pz.fit("y ~ spline(x, 6)", data)
    return fit.rss, len(fit.stderr)


def patsy_spline(data):
    """Patsy's natural spline, on the same knots."""
    knots = np.quantile(data["x"], np.arange(1, 6) / 6)  # noqa: F841 - The formula reads it.
    fit = smf.ols("y ~ cr(x, knots=knots) - 1", data).fit()
    return fit.ssr, len(fit.bse)


def left_out(data):
    return pz.fit(FACTORIAL, data).cross_validate("loo").rmse


def press(data):
    return np.sqrt(np.mean(smf.ols(FACTORIAL, data).fit().get_influence().resid_press ** 2))


def in_turn(job, tables):
    """Each call takes the next table. New data moves a spline's knots, so that nothing cached for the last serves."""
    tables = itertools.cycle(tables)
    return lambda: job(next(tables))


def cases():
    for label, rows in (("200", 200), ("1M", 10**6)):
        data = survey(rows)
        for name, ours, peer in (
            ("Type II anova", anova, anova_lm),
            ("Spline with 6 parameters", spline, patsy_spline),
            ("Leave-one-out error", left_out, press),
        ):
            yield f"{name}, {label} rows", "statsmodels", 2, partial(ours, data), partial(peer, data), agree
    tables = [survey(200, seed) for seed in range(2000)]
    fresh = in_turn(spline, tables), in_turn(patsy_spline, tables)
    yield "Spline with new knots at each call, 200 rows", "statsmodels", 2, *fresh, agree
