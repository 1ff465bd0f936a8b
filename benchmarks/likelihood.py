"""Logistic and Poisson regression at 500,000 × 20, with standard errors, against glum and scikit-learn."""

import numpy as np

import piazzi as pz

ROWS, COLUMNS = 500_000, 20


def _data(family):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(ROWS, COLUMNS))
    linear = 0.2 + design @ rng.normal(0, 0.3 if family == "binomial" else 0.1, COLUMNS)
    drawn = rng.random(ROWS) < 1 / (1 + np.exp(-linear)) if family == "binomial" else rng.poisson(np.exp(linear))
    return design, drawn.astype(float)


def _with_errors(family, design, intercept, slopes):
    """Neither peer's own errors are quicker than this, and scikit-learn has none."""
    linear = intercept + design @ slopes
    variance = np.exp(linear) if family == "poisson" else 0.25 / np.cosh(linear / 2) ** 2
    weighted = design * variance[:, None]
    sums = weighted.sum(axis=0)[None]
    information = np.block([[variance.sum(), sums], [sums.T, design.T @ weighted]])
    return np.r_[intercept, slopes], np.sqrt(np.linalg.inv(information).diagonal())


def _glum(family, design, y):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=1e-6).fit(design, y)
    return _with_errors(family, design, model.intercept_, model.coef_)


def _newton_cholesky(family, design, y):
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    if family == "binomial":
        model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8).fit(design, y)
    else:
        model = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-8).fit(design, y)
    return _with_errors(family, design, np.ravel(model.intercept_)[0], model.coef_.ravel())


def _check(ours, peer):
    np.testing.assert_allclose(ours[0], peer[0], atol=1e-6)
    np.testing.assert_allclose(ours[1], peer[1], rtol=1e-6)


def cases():
    for label, family in (("Logistic", "binomial"), ("Poisson", "poisson")):
        design, y = _data(family)
        table = {f"x{j}": design[:, j].copy() for j in range(COLUMNS)} | {"y": y}

        def ours(table=table, family=family):
            fit = pz.fit("y ~ .", table, family=family)
            return list(fit.params.values()), list(fit.stderr.values())

        for name, peer in (("glum", _glum), ("scikit-learn newton-cholesky", _newton_cholesky)):
            yield (
                f"{label} regression, 500k × 20", name, 3.0, ours,
                lambda peer=peer, family=family, design=design, y=y: peer(family, design, y), _check,
            )  # fmt: skip
