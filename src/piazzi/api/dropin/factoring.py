"""Solve A·x ≈ b for plain arrays, and say what NumPy's conventions need to know about A."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from piazzi.formula.calculus import compensated
from piazzi.formula.graph import ONE, ZERO, Node, column, parameter
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.dense import MOST_ROTATED, opening_size, scratch_size, solve_gram, solve_rows
from piazzi.kernels.passes import gram_matrix
from piazzi.kernels.rows import Rows
from piazzi.kernels.tape import Tape, make_tape, primitive
from piazzi.kernels.threads import CELLS_PER_CHUNK
from piazzi.model.centring import Centring, centre

MOST_EXACT = 256  # Columns. The double-double Gram matrix of more would take longer than LAPACK's whole solve.
_EXACT_WORK = 1e6  # Rows × columns² × right sides below which double-double is always afforded.
_TOLERABLE_INFLATION = 1e4  # A float64 Gram matrix then gives singular values and covariances 12 digits.


class ArrayDesign(NamedTuple):
    """How the columns of A follow from the arrays given."""

    tape: Tape
    steps: Integers
    width: int
    memory_size: int
    centred: Centring | None  # For a polynomial, whose singular values are those of unit columns.


class Factored:
    """A view of the array that `kernels.dense` describes."""

    __slots__ = ("cells", "p")

    def __init__(self, cells: Floats, p: int) -> None:
        self.cells, self.p = cells, p

    @property
    def r(self) -> Floats:
        return self.cells[: self.p, :-1]

    @property
    def root(self) -> Floats:
        return self.cells[self.p : 2 * self.p, :-1].T

    @property
    def lengths(self) -> Floats:
        return self.cells[2 * self.p, :-1]

    @property
    def singular(self) -> Floats:
        return self.cells[2 * self.p + 1, :-1]

    @property
    def rss(self) -> Floats:
        return self.cells[2 * self.p + 2 :: 2, -1]

    @property
    def reduced(self) -> Floats:
        """Qᵀb, a column for each right side."""
        return self.cells[2 * self.p + 3 :: 2, :-1].T

    def solution(self, single: bool) -> Floats:
        first = 2 * self.p + 2
        return self.cells[first, :-1] if single else self.cells[first::2, :-1].T.copy()


def _design(outputs: list[Node], inputs: int, centred: Centring | None) -> ArrayDesign:
    p = len(outputs) - 1
    highs, lows = zip(*compensated(primitive(outputs)), strict=True)
    slots = (*map(str, range(p)), *(centred.centres if centred else ()))
    tape = make_tape(highs + lows, slots, tuple(map(str, range(inputs + 1))))
    steps = (centred.steps if centred else np.empty((0, 3), dtype=np.int64)) + np.array([0, 0, p])
    return ArrayDesign(tape, steps, p, opening_size(p) + max(tape.memory_size, scratch_size(p)), centred)


@lru_cache(maxsize=64)
def matrix_design(p: int) -> ArrayDesign:
    return _design([column(str(k)) for k in range(p + 1)], p, None)


@lru_cache(maxsize=64)
def polynomial_design(p: int, weighted: bool) -> ArrayDesign:
    """Powers of the first array, lowest first, times the second if `weighted`. They are never rounded to float64."""
    free = tuple(map(str, range(p)))
    centred = centre(sum((parameter(name) * column("0") ** k for k, name in enumerate(free)), ZERO), free)
    weight, inputs = (column("1"), 2) if weighted else (ONE, 1)
    return _design([weight * node for node in (*centred.basis, column(str(inputs)))], inputs, centred)


def factor(design: ArrayDesign | int, a: Floats, b: Floats) -> Factored | None:
    """The least-squares solution for each column of b, or None where only LAPACK's scaling can cope.

    `a` holds the design's arrays as float64 columns; a whole number stands for a plain matrix of that width.
    """
    count, sides = b.shape
    p = design if isinstance(design, int) else design.width
    cells = np.empty((2 * (p + 1 + sides), p + 1))
    found = Factored(cells, p)
    costly = (p > 24 or sides > 2) and (count + 100) * p * p * sides > _EXACT_WORK
    by_blas = costly and _solve_in_float64(None if isinstance(design, int) else design.centred, a, b, found)
    if not by_blas:
        if p > MOST_EXACT or (p > 32 and sides > 1):
            return None
        tape, steps, _, size, centred = matrix_design(p) if isinstance(design, int) else design
        if count * p <= CELLS_PER_CHUNK // 2:
            # Copies give the kernel one signature, whatever the caller's layout and flags.
            solved = solve_rows(tape.code, steps, centred is not None, a.copy(), b.copy(), np.empty(size), cells)
        else:
            solved = _solve_on_all_cores(tape, steps, centred is not None, a, b, found)
        if not solved:
            return None
    if by_blas or p > MOST_ROTATED:
        if not np.isfinite(found.lengths).all():
            return None
        scaled = found.r if isinstance(design, int) else found.r / found.lengths
        found.singular[:] = np.linalg.svd(scaled, compute_uv=False)
    return found


def _solve_on_all_cores(tape: Tape, steps: Integers, scaled: bool, a: Floats, b: Floats, found: Factored) -> bool:
    values, scratch = np.zeros(found.p + 1), np.empty(scratch_size(found.p))
    values[-1] = _centre_of(a[:, 0])
    for side in range(b.shape[1]):
        rows = Rows({str(k): array for k, array in enumerate([*a.T, b[:, side]])}, len(a))
        gram = gram_matrix(tape, found.p + 1, values, rows)
        if not solve_gram(gram, values, steps, scaled, side, scratch, found.cells):
            return False
    return True


def _centre_of(x: Floats) -> float:
    with np.errstate(all="ignore"):
        return float(x[:: len(x) // 1000 + 1].mean())


def _solve_in_float64(centred: Centring | None, a: Floats, b: Floats, found: Factored) -> bool:
    """Cholesky's method with a step of refinement, if A is so well conditioned that this loses nothing.

    Björck (1987), Linear Algebra Appl. 88, 31-48.
    """
    p = found.p
    with np.errstate(all="ignore"):
        if centred is not None:
            middle, weights = _centre_of(a[:, 0]), a[:, 1:]
            a = np.vander(a[:, 0] - middle, p, increasing=True)
            if weights.size:
                a, b = a * weights, b * weights
        gram = a.T @ a
        squares = gram.diagonal()
        if not (squares.min() > 1e-250 and squares.max() < 1e280):
            return False
        try:
            r = np.linalg.cholesky(gram, upper=True)
            root = np.linalg.inv(r)
        except np.linalg.LinAlgError:
            return False
        if not (np.einsum("ij,ij->i", root, root) * squares).max() < _TOLERABLE_INFLATION:
            return False
        reduced = root.T @ (a.T @ b)
        misfit = a @ (root @ reduced)
        misfit -= b
        excess = root.T @ (a.T @ misfit)
        rss = np.einsum("ij,ij->j", misfit, misfit) - np.einsum("ij,ij->j", excess, excess)
        solution = root @ (reduced - excess)
        sizes = np.einsum("ij,ij->j", reduced, reduced) + rss
        if not (sizes.max() < 1e280 and not b[:, sizes < 1e-250].any()):
            return False
        if centred is not None and centred.centres:
            shift = centred.matrix(np.array([middle]))
            r, root, solution = r @ centred.matrix(np.array([-middle])), shift @ root, shift @ solution
        found.r[:], found.root[:], found.reduced[:] = r, root, reduced
        found.lengths[:], found.rss[:] = np.linalg.norm(r, axis=0), np.maximum(rss, 0.0)
    found.cells[2 * p + 2 :: 2, :-1] = solution.T
    return True
