"""Linear fits with standard errors."""

import numpy as np
import pandas as pd
import polars as pl
import polars_ds as pds
import statsmodels.api as sm

import piazzi as pz


def regression(rows, predictors, correlation=0.0):
    rng = np.random.default_rng(rows + predictors)
    design = rng.normal(size=(rows, predictors)) * (1 - correlation) + rng.normal(size=(rows, 1)) * correlation
    y = 1 + design @ rng.normal(size=predictors) + rng.normal(size=rows)
    return design, y, {f"x{j}": design[:, j] for j in range(predictors)} | {"y": y}


def estimates(model, data, **options):
    fit = pz.fit(model, data, **options)
    return np.array(list(fit.params.values())), np.array(list(fit.stderr.values()))


def agree(ours, theirs):
    """The peer gives estimates, or estimates and errors."""
    for mine, other in zip(ours, theirs if isinstance(theirs, tuple) else [theirs], strict=False):
        np.testing.assert_allclose(mine, other, rtol=1e-5, atol=1e-9)


def polars_ds(frame, **options):
    names = [name for name in frame.columns if name != "y"]
    report = frame.select(pds.lin_reg_report(*names, target="y", add_bias=True, **options)).to_series().struct.unnest()
    return np.roll(report["beta"].to_numpy(), 1), np.roll(report["std_err"].to_numpy(), 1)


def against_polars_ds(label, frame, data=None, **options):
    data = frame if data is None else data
    return label, "polars-ds", 2, lambda: estimates("y ~ .", data), lambda: polars_ds(frame, **options), agree


def ols(design, y):
    result = sm.OLS(y, design).fit()
    return result.params, result.bse


def cases():
    for predictors in (5, 20):
        yield against_polars_ds(f"1M rows × {predictors}", pl.DataFrame(regression(10**6, predictors)[2]).rechunk())

    design, y, data = regression(200_000, 200)
    lstsq = "numpy lstsq", 4, lambda: estimates("y ~ . - 1", data), lambda: np.linalg.lstsq(design, y)[0], agree
    yield "200k × 200, from a row-major matrix", *lstsq

    x = np.random.default_rng(0).uniform(0, 10, 5_000_000)
    points = {"x": x, "y": np.polyval([0.01, -0.2, 1, 2, 3, 4], x) + np.random.default_rng(1).normal(size=len(x))}
    polyfit = lambda: estimates("y ~ poly(x, 5)", points), lambda: np.polyfit(x, points["y"], 5)[::-1], agree
    yield "Degree 5, 5M points", "numpy polyfit", 8, *polyfit

    design, y, data = regression(100, 3)
    design = sm.add_constant(design)
    yield "100 × 3", "statsmodels OLS", 2, lambda: estimates("y ~ .", data), lambda: ols(design, y), agree
    small = pd.DataFrame(data)
    by_name = (
        lambda: estimates("y ~ .", small),
        lambda: ols(sm.add_constant(small[["x0", "x1", "x2"]]), small["y"]),
        agree,
    )
    yield "100 × 3, pandas frame", "statsmodels OLS", 2, *by_name

    yield against_polars_ds("10k × 8", pl.DataFrame(regression(10_000, 8)[2]))
    data = regression(500_000, 10)[2]
    frame = pl.DataFrame(data)
    yield against_polars_ds("500k × 10, strided arrays", frame, data)
    yield against_polars_ds("500k × 10, pandas frame", frame, pd.DataFrame(data))
    single = frame.cast(pl.Float32)
    yield against_polars_ds("500k × 10, float32", single)
    gappy = frame.with_columns(pl.when(pl.col("x1").abs() > 0.02).then("x0"))
    yield against_polars_ds("500k × 10, missing values", gappy, null_policy="skip")
    yield against_polars_ds("500k × 10, ill-conditioned", pl.DataFrame(regression(500_000, 10, 0.99)[2]))
    yield against_polars_ds("500k × 10, nearly collinear", pl.DataFrame(regression(500_000, 10, 0.9995)[2]))

    rng = np.random.default_rng(2)
    level, x = rng.integers(500, size=100_000), rng.normal(size=100_000)
    groups = pd.DataFrame({"g": [f"L{k:03}" for k in level], "x": x, "y": x + np.sin(level) + rng.normal(size=len(x))})
    yield (
        "100k rows, a category with 500 levels",
        "glum",
        2,
        lambda: estimates("y ~ g + x", groups),
        lambda: glum(groups),
        agree,
    )


def glum(frame):
    from glum import GeneralizedLinearRegressor

    design = frame[["g", "x"]].astype({"g": "category"})
    model = GeneralizedLinearRegressor(alpha=0, drop_first=True, robust=False).fit(
        design, frame["y"], store_covariance_matrix=True
    )
    return np.concatenate([[model.intercept_], model.coef_])
