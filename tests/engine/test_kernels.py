import math

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from piazzi.formula.graph import apply, column
from piazzi.kernels.passes import evaluate, gram_matrix, summarise
from piazzi.kernels.rows import Rows
from piazzi.kernels.statistics import HIGH, LOW, MEAN, SQUARES
from piazzi.kernels.tape import make_tape

RANGES = {"exp": (-745, 709.7), "expm1": (-50, 709.7), "tanh": (-25, 25), "log": (0, 1e308), "log1p": (-1, 1e10)}
RANGES |= {"atan": (-1e300, 1e300), "sin": (-1e12, 1e12), "cos": (-1e12, 1e12)}


def at(name, x):
    return evaluate([apply(name, column("x"))], Rows({"x": np.array(x, dtype=float)}, len(x)))[0]


@pytest.mark.parametrize("name", RANGES)
def test_vectorised_functions_are_within_two_ulp(name):
    rng, (low, high) = np.random.default_rng(0), RANGES[name]
    any_size = 10 ** rng.uniform(-320, 12, 600) * rng.choice([-1, 1], 600)
    x = np.concatenate(
        [
            rng.uniform(low, high, 600),
            rng.normal(size=900),
            1 + rng.normal(size=200) / 1e3,
            any_size,
            np.pi / 2 * np.arange(50),
        ]
    )
    x = x[(low < x) & (x < high)]
    with mp.workdps(40):
        errors = [
            abs(ours - getattr(mp, name)(u)) / np.spacing(abs(ours)) for u, ours in zip(x, at(name, x), strict=True)
        ]
    assert max(errors) <= 2


@pytest.mark.parametrize("name", RANGES)
def test_vectorised_functions_at_the_edges(name):
    x = [0, -1, -2, 5e-324, 709.78, 709.79, -745.1, -746, 1e22, 1.7e308, math.inf, -math.inf, math.nan]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(at(name, x), getattr(np, name)(x), rtol=5e-16)


def integer_rows(count, width, seed):
    matrix = np.random.default_rng(seed).integers(-1000, 1000, (count, width))
    rows = Rows({f"c{j}": matrix[:, j].astype(float) for j in range(width)}, count)
    return matrix, rows, make_tape(tuple(map(column, rows.names)), (), rows.names)


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.sampled_from([1, 7, 8, 9, 255, 256, 257, 1030, 70_001]), st.integers(1, 11), st.integers(0, 99))
def test_every_summary_reproduces_the_gram_matrix(count, width, seed):
    matrix, rows, tape = integer_rows(count, width, seed)
    exact = matrix.T @ matrix  # Integer arithmetic: no rounding.
    assert (gram_matrix(tape, width, np.empty(0), rows).sum(axis=0) == np.triu(exact)).all()
    factor, objective = summarise(tape, width, np.empty(0), rows)
    # A reflection costs a few ulps, and the errors of successive blocks do not line up.
    assert np.abs(factor.T @ factor - exact).max() <= 64 * np.finfo(float).eps * np.trace(exact)
    assert objective == approx(exact[-1, -1], rel=1e-13)
    expected = [matrix.min(0), matrix.max(0), matrix.mean(0), matrix.var(0) * count]
    assert approx(np.array(expected), rel=1e-11, abs=1e-11) == rows.statistics[:, [LOW, HIGH, MEAN, SQUARES]].T
