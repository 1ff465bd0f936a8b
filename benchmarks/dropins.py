"""`polyfit`, `polyval` and `lstsq` against NumPy's, small and large."""

from functools import partial

import numpy as np

import piazzi as pz


def agree(ours, theirs):
    pairs = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
    for mine, other in pairs:
        np.testing.assert_allclose(mine, other, rtol=1e-7, atol=1e-9)


def case(label, ours, theirs, *arguments, **options):
    return label, "NumPy", 2, partial(ours, *arguments, **options), partial(theirs, *arguments, **options), agree


def cases():
    rng = np.random.default_rng(0)
    for rows, degree in [(20, 1), (100, 3), (10_000, 3), (1_000_000, 1), (1_000_000, 5)]:
        x = np.linspace(-1, 2, rows)
        y = np.cos(x) + rng.normal(0, 0.1, rows)
        yield case(f"polyfit, {rows:,} rows, degree {degree}", pz.polyfit, np.polyfit, x, y, degree)
    x, y = np.linspace(0, 1, 100), rng.normal(size=(100, 10_000))
    yield case("polyfit, 100 rows, degree 2, cov", pz.polyfit, np.polyfit, x, y[:, 0], 2, w=1 + x, cov=True)
    yield case("polyfit, 10,000 series of 100 rows, degree 2", pz.polyfit, np.polyfit, x, y, 2)
    for rows in (100, 1_000_000):
        coefficients, x = rng.normal(size=4), rng.normal(size=rows)
        yield case(f"polyval, {rows:,} points, degree 3", pz.polyval, np.polyval, coefficients, x)
    for rows, columns in [(20, 2), (100, 5), (1000, 10), (1_000_000, 5), (1_000_000, 20), (20_000, 200)]:
        a = rng.normal(size=(rows, columns))
        b = a.sum(axis=1) + rng.normal(size=rows)
        yield case(f"lstsq, {rows:,} × {columns}", pz.lstsq, np.linalg.lstsq, a, b)
