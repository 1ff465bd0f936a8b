import inspect
import warnings

import mpmath
import numpy as np
import pytest

import piazzi as pz


def outcome(function, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*arguments, **options)
        except Exception as error:
            return error, []
    return result, [warning.category for warning in caught]


def assert_like_numpy(name, *arguments, tolerance=1e-9, **options):
    numpy = np.linalg.lstsq if name == "lstsq" else getattr(np, name)
    (ours, our_warnings), (theirs, their_warnings) = (
        outcome(f, *arguments, **options) for f in (getattr(pz, name), numpy)
    )
    assert our_warnings == their_warnings
    if isinstance(theirs, Exception):
        assert isinstance(ours, type(theirs))
        return
    assert type(ours) is type(theirs), ours
    for mine, other in zip(ours, theirs, strict=True) if isinstance(theirs, tuple) else [(ours, theirs)]:
        assert type(mine) is type(other)
        mine, other = np.asarray(mine), np.asarray(other)
        assert (mine.shape, mine.dtype) == (other.shape, other.dtype)
        size = np.abs(other[np.isfinite(other)]).max(initial=0.0)
        np.testing.assert_allclose(mine, other, rtol=0, atol=tolerance * size + 1e-25)


def exact_solution(rows, b):
    with mpmath.workdps(120):
        a = mpmath.matrix(rows())
        return np.array(mpmath.lu_solve(a.T * a, a.T * mpmath.matrix(b.tolist())).tolist(), dtype=float)[:, 0]


@pytest.mark.parametrize(
    ("ours", "theirs"), [("polyfit", np.polyfit), ("polyval", np.polyval), ("lstsq", np.linalg.lstsq)]
)
def test_signatures(ours, theirs):
    mine, other = (inspect.signature(f).parameters.values() for f in (getattr(pz, ours), theirs))
    assert [(p.name, p.default) for p in mine] == [(p.name, p.default) for p in other]


@pytest.mark.parametrize(
    "shape",
    [(1, 1), (5, 1), (3, 3), (20, 4), (300, 8), (50, 9), (60, 40), (900, 60), (70_000, 3), (3, 7), (0, 2), (4, 0)],
)
@pytest.mark.parametrize("sides", [(), (1,), (2,), (400,), (0,)])
def test_lstsq_shapes(shape, sides):
    rng = np.random.default_rng(1)
    sides = tuple(min(count, 1_000_000 // max(shape[0], 1)) for count in sides)
    assert_like_numpy("lstsq", rng.normal(size=shape), rng.normal(size=(shape[0], *sides)))


@pytest.mark.parametrize("rcond", [None, -1, 0, 1e-3, 0.5, 2])
@pytest.mark.parametrize("rows", [12, 2000])
def test_lstsq_cuts_singular_values_as_numpy_does(rcond, rows):
    rng = np.random.default_rng(2)
    a, b = rng.normal(size=(rows, 4)), rng.normal(size=rows)
    assert_like_numpy("lstsq", a * [1, 1e-2, 1e-5, 3], b, rcond)
    assert_like_numpy("lstsq", a * [1, 0, 1, 1], b, rcond)
    if rcond is None or 0 < rcond < 1:
        assert_like_numpy("lstsq", a * [1, 1e-20, 1, 1], b, rcond)
        assert_like_numpy("lstsq", np.column_stack([a[:, 0] - a[:, 1], a]), np.column_stack([b, b * b]), rcond)


def test_lstsq_kinds_of_input():
    rng = np.random.default_rng(3)
    a, b = rng.normal(size=(9, 3)), rng.normal(size=9)
    frozen = a.copy()
    frozen.flags.writeable = False
    with_gap = np.where(np.arange(9) == 2, np.nan, b)
    for pair in [
        (a.tolist(), b.tolist()), ((9 * a).astype(int), b > 0), (frozen, b), (np.asfortranarray(a)[::-1], b[::-1]),
        (a * 1j, b), (a, b * 1j), (a * 1e200, b), (a * 1e-200, b), (a, b * 1e-200), (a, 0 * b), (a, with_gap),
        (a.astype(">f8"), b), (a.astype("f4"), b), (a.astype("f2"), b), (a, b[:5]), (b, b), (a, a[:, :, None]),
        (a, np.ma.array(b)), (a.astype(str), b),
    ]:  # fmt: skip
        assert_like_numpy("lstsq", *pair)
    assert_like_numpy("lstsq", a.astype("f4"), b.astype("f4"), tolerance=1e-6)


def test_a_design_that_is_not_finite_is_refused_quietly(capfd):
    for call in (lambda: pz.lstsq([[1.0], [np.inf]], [1, 2]), lambda: pz.polyfit([1, np.nan, 3], [1, 2, 3], 1)):
        with pytest.raises(np.linalg.LinAlgError, match=r"\[1(, 0)?\] is") as caught:
            call()
        assert isinstance(caught.value, pz.DataError)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "options", [{}, {"full": True}, {"cov": True}, {"cov": "unscaled"}, {"rcond": 0.05, "full": True}]
)
@pytest.mark.parametrize("shape", [(30,), (30, 1), (30, 3), (30, 3000), (30_000,)])
@pytest.mark.parametrize("degree", [0, 4, 9])
def test_polyfit_options(options, shape, degree):
    rng = np.random.default_rng(4)
    x, y = rng.uniform(-1, 1.5, shape[0]), rng.normal(size=shape)
    for w in (None, rng.uniform(0.5, 2, shape[0])):
        assert_like_numpy("polyfit", x, y, degree, w=w, **options, tolerance=1e-7)  # NumPy's cov inverts AᵀA.


def test_polyfit_kinds_of_input():
    x, y = np.arange(6.0), np.array([1, 3, 2, 5, 7, 6.0])
    for arguments in [
        (range(6), y.astype(int), 2), (x, y, 2.0), (x, y, 5), (x, y, 8), (x, y, -1), (x[:0], y[:0], 1), (x, y[:4], 1),
        (x[:, None], y, 1), (x, y * 1j, 1), (x // 3, y, 2), (0 * x + 2, y, 1), (x, 0 * y, 1), (x * 1e-140, y, 1),
        (x, np.where(x == 2, np.nan, y), 1), (x, y, 1, None, False, x), (x, y, 1, None, False, x[:3]),
        (x, y, 5, None, False, None, True), (x, y, 1, None, False, -1 - x), (x, y, 3, 0.1),
    ]:  # fmt: skip
        assert_like_numpy("polyfit", *arguments)
    assert_like_numpy("polyfit", x.astype("f4"), y.astype("f4"), 1, full=True, tolerance=1e-6)


@pytest.mark.parametrize(("centre", "reach", "degree"), [(-6, 3, 10), (1.8e9, 10, 1), (2005, 15, 4), (0, 1e-6, 6)])
def test_polyfit_keeps_every_digit(centre, reach, degree):
    rng = np.random.default_rng(5)
    x, y, w = centre + reach * rng.uniform(-1, 1, 40), rng.normal(size=40), 2.0 ** rng.integers(-2, 3, 40)
    exact = exact_solution(
        lambda: [[u * mpmath.mpf(v) ** k for k in range(degree, -1, -1)] for v, u in zip(x, w, strict=True)], y * w
    )
    np.testing.assert_allclose(pz.polyfit(x, y, degree, w=w), exact, rtol=1e-14)


def test_where_numpy_drops_a_power_the_curve_is_never_worse():
    u = np.linspace(-1, 1, 50)
    for x, degree in [(2005 + 15 * u, 6), (1.8e9 + 50 * u, 2), (1.8e9 + 5 * u, 3)]:
        y = np.cos(4 * u)
        with pytest.warns(np.exceptions.RankWarning):
            ours, theirs = (np.linalg.norm(np.polyval(f(x, y, degree), x) - y) for f in (pz.polyfit, np.polyfit))
        assert ours <= 1.001 * theirs


def test_lstsq_keeps_every_digit():
    rng = np.random.default_rng(6)
    a, b = np.vander(rng.uniform(1, 2, 30), 7), rng.normal(size=30)
    np.testing.assert_allclose(pz.lstsq(a, b)[0], exact_solution(a.tolist, b), rtol=1e-14)


def test_polyval_kinds_of_input():
    grid = np.arange(24.0).reshape(2, 3, 4)
    for p in ([1.5, -2, 3], [1, 2], [2.0], [], np.poly1d([1.0, 2]), [1j, 2], np.float32([1, 2]), [[1.0], [2.0]]):
        for x in (
            2,
            2.5,
            [1, 2],
            [],
            grid,
            grid.T,
            grid[..., ::2],
            np.float32([3]),
            np.ma.array([1.0]),
            np.poly1d([1, 1]),
        ):
            assert_like_numpy("polyval", p, x)
    assert_like_numpy("polyval", [1.5, -2, 3], np.linspace(0, 1, 300_001)[::-1])
    np.testing.assert_array_equal(pz.polyval([1.0, 0, 1], [1e200, np.nan, np.inf]), [np.inf, np.nan, np.nan])
    assert grid[1, 2, 3] == 23


def test_polyval_is_right_beside_a_multiple_root():
    x = 1 + np.arange(1, 20) * 2.0**-10
    np.testing.assert_allclose(pz.polyval(np.poly([1.0] * 5), x), (x - 1) ** 5, rtol=1e-14)
