"""A plate of dose-response curves with profile intervals, and a column of unknowns, against the usual loops."""

import atexit
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from numpy.testing import assert_allclose
from scipy import optimize, stats

import piazzi as pz

WELLS = [f"{row}{column}" for row in "ABCDEFGHIJKLMNOP" for column in range(1, 25)]
DOSES = np.r_[0, 3.0 ** np.arange(11)]
READINGS = 10_000
# The loops' times are linear in their cases, so they take one in so many, and the targets are divided to match.
WELL_SHARE, READING_SHARE = 48, 50


def logistic(x, bottom, top, ec50, hill):
    with np.errstate(all="ignore"):
        return bottom + (top - bottom) / (1 + (ec50 / x) ** hill)


def _plate_case():
    import lmfit
    import pandas as pd

    random, folder = np.random.default_rng(0), tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    curves = (logistic(DOSES, 5, 100, 10 ** random.uniform(1.5, 3.3), -random.uniform(0.8, 1.4)) for _ in WELLS)
    wells = {well: random.normal(curve, 3).round(2) for well, curve in zip(WELLS, curves, strict=True)}
    pl.DataFrame({"dose": DOSES} | wells).write_csv(path := Path(folder) / "plate.csv")

    def loop():
        table, found = pd.read_csv(path), []
        for well in WELLS[::WELL_SHARE]:
            x, y = table["dose"].to_numpy(), table[well].to_numpy()
            start = lmfit.create_params(bottom=y.min(), top=y.max(), ec50=x[np.abs(y - 50).argmin()], hill=-1)
            minimizer = lmfit.Minimizer(lambda p, x=x, y=y: y - logistic(x, **p.valuesdict()), start)
            with warnings.catch_warnings(action="ignore"):
                ends = lmfit.conf_interval(minimizer, minimizer.minimize(), sigmas=[0.95])["ec50"]
            found.append((ends[0][1], ends[-1][1]))
        return np.array(found)

    def check(table, theirs):
        """Where Wald's interval is within a tenth of its reach of the profile's, ours is Wald's."""
        ours = table.select("ec50_low", "ec50_high").to_numpy()[::WELL_SHARE]
        assert (np.abs(ours - theirs) < 0.06 * np.diff(ours)).all()

    return (
        f"A plate of 384 curves, from its file to intervals (peer: 1 in {WELL_SHARE})", "lmfit loop", 20 / WELL_SHARE,
        lambda: pz.fit_many("4pl", path, x="dose", y=WELLS).table(0.95), loop, check,
    )  # fmt: skip


def _unknowns_case():
    random, x = np.random.default_rng(0), np.repeat(15.625 * 2.0 ** np.arange(-2, 8), 3)
    y = random.normal(logistic(x, 0.06, 2.9, 200, 1.15), 0.01)
    fit, readings = pz.fit("4pl", {"x": x, "y": y}), random.uniform(0.3, 2.5, READINGS)
    values, covariance, critical = np.array([*fit.params.values()]), fit.cov, stats.t.ppf(0.975, fit.dof)

    def gap(dose, reading, side):
        bottom, top, ec50, hill = values
        share = 1 / (1 + (ec50 / dose) ** hill)
        bend = (top - bottom) * share * (1 - share)
        slopes = np.array([1 - share, share, -bend * hill / ec50, bend * np.log(dose / ec50)])
        reach = side and side * critical * np.sqrt(fit.sigma**2 + slopes @ covariance @ slopes)
        return bottom + (top - bottom) * share + reach - reading

    def loop():
        some = readings[::READING_SHARE]
        return [[optimize.brentq(gap, 1, 1e4, (reading, side)) for side in (0, 1, -1)] for reading in some]

    def check(table, theirs):
        assert_allclose(table.select("value", "low", "high").to_numpy()[::READING_SHARE], theirs, rtol=1e-9)

    return (
        f"{READINGS:,} unknowns with intervals (peer: 1 in {READING_SHARE})", "brentq loop", 20 / READING_SHARE,
        lambda: fit.invert(readings), loop, check,
    )  # fmt: skip


def cases():
    yield _plate_case()
    yield _unknowns_case()
