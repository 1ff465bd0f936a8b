"""Robust fits with their standard errors, against statsmodels.

Run as a script, it simulates how often the 95% intervals of each loss hold the true slope.
"""

import numpy as np

import piazzi as pz

ROWS, COLUMNS = 100_000, 5


def _data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, COLUMNS))
    y = 1 + x @ np.arange(1.0, COLUMNS + 1) + rng.standard_t(3, ROWS)
    return {f"x{j}": x[:, j].copy() for j in range(COLUMNS)} | {"y": y}, np.column_stack([np.ones(ROWS), x]), y


def cases():
    import statsmodels.api as sm

    table, design, y = _data()

    def ours(loss):
        fit = pz.fit("y ~ .", table, loss=loss)
        return np.array([list(fit.params.values()), list(fit.stderr.values())])

    def theirs(model):
        result = model(y, design).fit()
        return np.array([result.params, result.bse])

    def same_optimum(mine, peer):
        # QuantReg stops short of the optimum, and its errors assume one density for all rows.
        assert np.abs(y - design @ mine[0]).sum() <= np.abs(y - design @ peer[0]).sum() * (1 + 1e-14)
        np.testing.assert_allclose(mine[0], peer[0], atol=1e-3)
        np.testing.assert_allclose(mine[1], peer[1], rtol=0.1)

    def same_answer(mine, peer):
        np.testing.assert_allclose(mine, peer, rtol=1e-6)

    size = f"{ROWS:,} × {COLUMNS}"
    yield (
        f"Absolute loss, {size}",
        "statsmodels QuantReg",
        3,
        lambda: ours("absolute"),
        lambda: theirs(sm.QuantReg),
        same_optimum,
    )
    yield f"Huber loss, {size}", "statsmodels RLM", 5, lambda: ours("huber"), lambda: theirs(sm.RLM), same_answer


def coverage(options, rows, trials=1000):
    """For a line with Student's t errors of 4 degrees of freedom."""
    rng, held = np.random.default_rng(0), 0
    for _ in range(trials):
        x = rng.uniform(0, 3, rows)
        low, high = pz.fit("y ~ x", {"x": x, "y": 1 + 2 * x + rng.standard_t(4, rows)}, **options).confint()["x"]
        held += low <= 2 <= high
    return held / trials


if __name__ == "__main__":
    for options in (
        {"loss": "absolute"},
        {"quantile": 0.9},
        {"loss": "huber"},
        {"loss": "bisquare"},
        {"family": "student"},
    ):
        print(options, {rows: coverage(options, rows) for rows in (20, 200)})
