import mpmath
import numpy as np
import pytest

import piazzi as pz


def test_a_line_through_three_points():
    found = pz.project([[1, 0], [1, 1], [1, 2]], [6, 0, 0])
    np.testing.assert_allclose(found.coefficients, [5, -3], rtol=1e-15)
    np.testing.assert_allclose(found.projection, [5, 2, -1], rtol=1e-15)
    np.testing.assert_allclose(found.residual, [1, -2, 1], rtol=1e-15)
    np.testing.assert_allclose(6 * found.matrix(), [[5, 2, -1], [2, 2, 2], [-1, 2, 5]], rtol=1e-14)
    assert (found.rank, found.angle) == (2, pytest.approx(np.arccos(np.sqrt(30) / 6)))


@pytest.mark.parametrize(
    ("rows", "columns", "rank"), [(9, 1, 1), (30, 5, 5), (30, 6, 3), (4, 9, 4), (5, 9, 2), (4, 2, 0)]
)
def test_it_agrees_with_the_pseudoinverse(rows, columns, rank):
    rng = np.random.default_rng(rows + columns)
    a = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, columns)) * rng.uniform(0.1, 10, columns)
    b, inverse = rng.normal(size=rows), np.linalg.pinv(a, 1e-12)
    found = pz.project(a, b)
    assert found.rank == rank
    np.testing.assert_allclose(found.coefficients, inverse @ b, atol=1e-11)
    np.testing.assert_allclose(found.matrix(), a @ inverse, atol=1e-12)
    np.testing.assert_allclose(found.leverage, np.diag(a @ inverse), atol=1e-12)
    np.testing.assert_allclose([found.projection, found.residual], [a @ inverse @ b, b - a @ inverse @ b], atol=1e-12)


@pytest.mark.parametrize(
    "a",
    [
        np.vander(1.8e9 + np.arange(20), 2),
        np.vander(np.linspace(3, 9, 20), 10),
        np.vander(np.arange(20), 2) * [1e200, 1e-200],
    ],
)
def test_alike_or_badly_scaled_columns_cost_no_digits(a):
    b = np.random.default_rng(0).normal(size=20)
    with mpmath.workdps(1000):
        exact = mpmath.matrix(a.tolist())
        inverse = (exact.T * exact) ** -1 * exact.T
        coefficients = np.array((inverse * mpmath.matrix(b.tolist())).tolist(), dtype=float)[:, 0]
        hat = np.array((exact * inverse).tolist(), dtype=float)
    found = pz.project(a, b)
    np.testing.assert_allclose(found.coefficients, coefficients, rtol=1e-13)
    np.testing.assert_allclose(found.leverage, hat.diagonal(), rtol=1e-13)
    np.testing.assert_allclose(found.residual, b - hat @ b, atol=1e-13)


def test_a_tiny_angle_is_measured():
    assert pz.project([1, 0], [1, 1e-12]).angle == pytest.approx(1e-12, rel=1e-12, abs=0)


def test_many_rows_never_need_the_matrix():
    found = pz.project(np.ones(200_000), np.arange(200_000))
    assert found.coefficients == pytest.approx([99_999.5])
    with pytest.raises(pz.DataError, match="the limit is"):
        found.matrix()


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ([1, 2], [1, 2, 3], "2 rows, but b has 3"),
        ([1, np.nan], [1, 2], "row 2"),
        ([1, 2], np.ma.array([1, 2], mask=[1, 0]), "row 1"),
        ([1j, 2], [1, 2], "real numbers"),
        ([[1], [1, 2]], [1, 2], "real numbers"),
        ([], [], "not empty"),
        ([1, 2], np.eye(2), "one vector"),
    ],
)
def test_bad_input(a, b, message):
    with pytest.raises(pz.DataError, match=message):
        pz.project(a, b)
