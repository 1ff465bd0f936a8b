"""Gauss-Newton steps for eight short curves at once, one in each lane.

On a short curve `minimise` spends its time waiting: on sums across lanes, and on small matrices.
With a curve per lane there are no such sums, and eight matrices cost as much as one. This is only
a short cut along easy ground: it reports CONVERGED for a well-conditioned minimum clear of its
bounds, and leaves every other case to `minimise`, whose outcomes and variable projection it shares.

Arrays named in `work` hold a set of lanes per parameter; `gram` and `reduced` one per matrix entry.
"""

from __future__ import annotations

import math

from piazzi.kernels.compile import Floats, Integers, kernel, routine
from piazzi.kernels.instructions import BLOCK, MIXED_END, OUTPUTS, PITCH, UNIFORM_END
from piazzi.kernels.interpreter import run
from piazzi.kernels.levenberg_marquardt import CONVERGED, COST, GAIN, ITERATIONS, OUT_OF_ITERATIONS, STALLED, STOP
from piazzi.kernels.simd import (
    WIDTH,
    Simd,
    fma,
    gather_at,
    lane,
    load,
    magnitude,
    select,
    splat,
    square_root,
    store,
    total,
)
from piazzi.kernels.steps import EPSILON

# The parts of `work`. The tape reads its parameters from TRIAL.
TRIAL, POINT, DIRECTION, LINEAR_STEP, NEWTON, SCALES, LOW, HIGH, INVERSES = range(9)
PARTS = 9
# The rows of `lanes`, which hold a number for each.
_JOB, _CURVE, _LENGTH, _SWEEPS, _BEST, _RADIUS, _FRACTION, _REACH, _LAST_SIZE, _PROMISED, _VERDICT = range(11)
FIELDS = 11
PADDING = 3  # Spare rows and columns of `gram`, for tiles that overhang it.

_LEAST_PIVOT = 1e-5  # Of its column's square. Above it, a Gram matrix gives errors to ten digits.
_MOVING, _NEAR, _ARRIVED = 0.0, 1.0, 2.0


@routine
def _larger(u: Simd, v: Simd) -> Simd:
    return select(u < v, v, u)


@routine
def _smaller(u: Simd, v: Simd) -> Simd:
    return select(v < u, v, u)


@routine
def _add_tile(memory: Floats, j: int, k: int, last: int, count: int, gram: Floats) -> None:
    """Add the products of outputs j and j + 1 with outputs k to k + 3."""
    at, below = (j * gram.shape[1] + k) * WIDTH, gram.shape[1] * WIDTH
    a, b, c, d = load(gram, at), load(gram, at + 8), load(gram, at + 16), load(gram, at + 24)
    at += below
    e, f, g, h = load(gram, at), load(gram, at + 8), load(gram, at + 16), load(gram, at + 24)
    i = 0
    while i < count:
        s, t = load(memory, j * PITCH + i), load(memory, min(j + 1, last) * PITCH + i)
        u, v = load(memory, k * PITCH + i), load(memory, min(k + 1, last) * PITCH + i)
        w, x = load(memory, min(k + 2, last) * PITCH + i), load(memory, min(k + 3, last) * PITCH + i)
        a, b, c, d = fma(s, u, a), fma(s, v, b), fma(s, w, c), fma(s, x, d)
        e, f, g, h = fma(t, u, e), fma(t, v, f), fma(t, w, g), fma(t, x, h)
        i += WIDTH
    sums = (a, b, c, d, e, f, g, h)
    for n in range(8):
        store(gram, at + (n // 4 - 1) * below + n % 4 * WIDTH, sums[n])


@routine
def _sweep(code: Integers, staging: Integers, lanes: Floats, gram: Floats, memory: Floats) -> Simd:
    """Overwrite `gram` with [J r]ᵀ[J r] of each lane's curve at its trial point, and return the objectives."""
    p, outputs, lengths = gram.shape[0] - PADDING - 1, code[0, OUTPUTS], load(lanes, _LENGTH * WIDTH)
    shortest, longest, loss = math.inf, 0.0, splat(0.0)
    for i in range(WIDTH):
        shortest, longest = min(shortest, lanes[_LENGTH, i]), max(longest, lanes[_LENGTH, i])
    for i in range(0, gram.size, WIDTH):
        store(gram, i, loss)
    for row in range(-BLOCK, int(longest) * WIDTH, BLOCK):  # The first round is for the uniform instructions.
        count = WIDTH if row < 0 else min(BLOCK, int(longest) * WIDTH - row)
        first, last = (1, code[0, UNIFORM_END]) if row < 0 else (code[0, UNIFORM_END], code[0, MIXED_END])
        run(code, first, last, memory, staging, 0, max(row, 0), count, memory)
        if row < 0:
            continue
        for i in range(max(int(shortest) * WIDTH - row, 0), count, WIDTH):
            for j in range(outputs):
                at = j * PITCH + i
                store(memory, at, select(lengths > float((row + i) // WIDTH), load(memory, at), 0.0))
        for j in range(0, p + 1, 2):
            for k in range(j, p + 1, 4):
                _add_tile(memory, j, k, p, count, gram)
        if outputs > p + 1:
            for i in range(0, count, WIDTH):
                loss = loss + load(memory, (p + 1) * PITCH + i)
    return loss if outputs > p + 1 else load(gram, p * (gram.shape[1] + 1) * WIDTH)


@routine
def _solve(gram: Floats, moving: int, work: Floats, target: int, reduced: Floats) -> Simd:
    """Set work[target] to the best step in the first `moving` parameters, and return the decrease it promises.

    One that stands on a bound and would cross it is held. Leaves the eliminated matrix in `reduced`.
    """
    p, down, part = gram.shape[0] - PADDING - 1, gram.shape[1] * WIDTH, work.shape[1] * WIDTH
    step, inverses, zero = target * part, INVERSES * part, splat(0.0)
    for j in range(0, p * WIDTH, WIDTH):
        store(work, step + j, zero)
        store(work, inverses + j, splat(1.0))
    while True:
        for j in range(p + 1):
            for at in range(j * down + j * WIDTH, j * down + (p + 1) * WIDTH, WIDTH):
                store(reduced, at, load(gram, at))
        decrease = blocked = zero
        for j in range(moving):
            pivot, whole = load(reduced, j * (down + WIDTH)), load(gram, j * (down + WIDTH))
            inverse = select(pivot > 1e-13 * whole, 1.0 / pivot, 0.0)
            inverse = select(load(work, inverses + j * WIDTH) == 0.0, 0.0, inverse)
            store(work, inverses + j * WIDTH, inverse)
            pull = load(reduced, j * down + p * WIDTH)
            decrease = fma(pull * inverse, pull, decrease)
            for k in range(j + 1, p + 1):
                share = zero - load(reduced, j * down + k * WIDTH) * inverse
                for at in range(k * WIDTH, (p + 1) * WIDTH, WIDTH):
                    store(
                        reduced, k * down + at, fma(share, load(reduced, j * down + at), load(reduced, k * down + at))
                    )
        for j in range(moving - 1, -1, -1):
            rest, at = load(reduced, j * down + p * WIDTH), j * WIDTH
            for k in range(j + 1, moving):
                rest = rest - load(reduced, j * down + k * WIDTH) * load(work, step + k * WIDTH)
            rest = rest * load(work, inverses + at)
            store(work, step + at, rest)
            wall = select(rest < 0.0, load(work, LOW * part + at), load(work, HIGH * part + at))
            crossing = select(load(work, at) == wall, select(magnitude(rest) > 0.0, 1.0, 0.0), 0.0)
            store(work, inverses + at, select(crossing > 0.0, 0.0, load(work, inverses + at)))
            blocked = blocked + crossing
        if total(blocked) == 0.0:
            return decrease


@routine
def _iterate(
    swept: Simd, gram: Floats, linear: int, tolerance: float, work: Floats, lanes: Floats, reduced: Floats
) -> None:
    """Accept or refuse each lane's trial, and set its next. Sizes of steps are squared throughout."""
    p, down, part = gram.shape[0] - PADDING - 1, gram.shape[1] * WIDTH, work.shape[1] * WIDTH
    best, radius, fraction = load(lanes, _BEST * 8), load(lanes, _RADIUS * 8), load(lanes, _FRACTION * 8)
    reach, last_size, promised = load(lanes, _REACH * 8), load(lanes, _LAST_SIZE * 8), load(lanes, _PROMISED * 8)
    absorbed = _solve(gram, linear, work, LINEAR_STEP, reduced)
    objective, stale = swept - absorbed, splat(0.0)
    signal = extent = new_reach = stale
    for j in range(p):
        value, at = load(work, j * WIDTH), j * WIDTH
        signal = fma(value * value, load(gram, j * (down + WIDTH)), signal)
        if j < linear:  # The Jacobian depends on these, so it is taken again if they prove far off.
            step = load(work, LINEAR_STEP * part + at)
            stale = select(magnitude(step) > 0.1 * magnitude(value), 1.0, stale)
            stale = select(value + step < load(work, LOW * part + at), 1.0, stale)
            stale = select(value + step > load(work, HIGH * part + at), 1.0, stale)
        store(work, SCALES * part + at, load(reduced, j * (down + WIDTH)) if j >= linear else splat(0.0))
    size = _solve(gram, p, work, NEWTON, reduced)
    for at in range(linear * WIDTH, p * WIDTH, WIDTH):
        scale, value, step = load(work, SCALES * part + at), load(work, at), load(work, NEWTON * part + at)
        extent, new_reach = fma(scale * value, value, extent), fma(scale * step, step, new_reach)

    residual, noise = load(gram, p * (down + WIDTH)), (16.0 * EPSILON) * (16.0 * EPSILON) * signal
    slack = _larger(1e-10 * magnitude(objective), square_root(noise * residual))
    better = select(objective < select(promised < slack, best + slack, best), select(size < math.inf, 1.0, 0.0), 0.0)
    stale = better * select(swept > 1e4 * objective, 1.0, stale) * select(absorbed > 1e4 * noise, 1.0, 0.0)
    stale = select(absorbed < 1e-4 * objective, 0.0, stale) if linear else splat(0.0)
    taken = better - stale > 0.0

    travelled = fraction * fraction * reach
    agreement = (best - objective) / (promised * fraction * (2.0 - fraction))
    grown = select(agreement > 0.75, _larger(radius, 6.25 * travelled), radius)
    grown = select(agreement > 0.25, grown, select(promised < slack, radius, 0.12 * travelled))
    radius = select(stale > 0.0, radius, select(best < math.inf, grown, _larger(extent, magnitude(objective))))
    radius = select(better > 0.0, radius, 0.12 * travelled)
    reach = select(taken, new_reach, reach)
    fraction = select(reach > 1.21 * radius, square_root(radius / reach), 1.0)

    wanted = tolerance * tolerance * residual
    closing = select(size <= 1e5 * wanted, size * size / last_size, size)  # What the next step would be.
    verdict = select(_smaller(size, closing) <= wanted, _ARRIVED, select(size <= 1e6 * noise, _NEAR, _MOVING))
    store(lanes, _VERDICT * 8, select(taken, verdict, _MOVING))
    store(lanes, _BEST * 8, select(taken, objective, best))
    store(lanes, _PROMISED * 8, select(taken, size - absorbed, promised))
    store(lanes, _LAST_SIZE * 8, select(taken, size, last_size))
    store(lanes, _RADIUS * 8, radius)
    store(lanes, _FRACTION * 8, fraction)
    store(lanes, _REACH * 8, reach)
    for at in range(0, p * WIDTH, WIDTH):
        trial = load(work, at)
        point = select(taken, trial, load(work, POINT * part + at))
        direction = select(taken, load(work, NEWTON * part + at), load(work, DIRECTION * part + at))
        store(work, POINT * part + at, point)
        store(work, DIRECTION * part + at, direction)
        trial = select(stale > 0.0, trial + load(work, LINEAR_STEP * part + at), fma(fraction, direction, point))
        store(work, at, _smaller(_larger(trial, load(work, LOW * part + at)), load(work, HIGH * part + at)))


@routine
def _stage(table: Integers, curve: int, start: int, stop: int, i: int, staged: Floats) -> None:
    """Copy a curve's columns into lane i."""
    for k in range(table.shape[0]):
        address = table[k, 0] + curve * table[k, 2]
        for row in range(start, stop):
            staged[k, row - start, i] = lane(gather_at(address + row * table[k, 1], 0, 0), 0)


@routine
def _hand_over(
    i: int, gram: Floats, reduced: Floats, work: Floats, lanes: Floats, point: Floats, factor: Floats, outcome: Floats
) -> None:
    """Write out where lane i has got to. The eliminated Gram matrix gives R."""
    p, verdict = factor.shape[0] - 1, lanes[_VERDICT, i]
    stop = CONVERGED if verdict == _ARRIVED else STALLED if verdict == _NEAR else OUT_OF_ITERATIONS
    for j in range(p):
        point[j] = work[POINT if verdict == _MOVING else TRIAL, j, i]
        clear = work[LOW, j, i] < point[j] < work[HIGH, j, i] and work[INVERSES, j, i] > 0.0
        if stop == CONVERGED and not (clear and reduced[j, j, i] > _LEAST_PIVOT * gram[j, j, i] > 1e-250):
            stop = STALLED
    for j in range(p + 1):
        root = math.sqrt(work[INVERSES, j, i]) if j < p else 0.0
        for k in range(p + 1):
            factor[j, k] = reduced[j, k, i] * root if k >= j else 0.0
    factor[p, p] = math.sqrt(max(reduced[p, p, i], 0.0))
    outcome[COST], outcome[GAIN] = lanes[_BEST, i], lanes[_PROMISED, i]
    outcome[STOP], outcome[ITERATIONS] = stop, lanes[_SWEEPS, i]


@kernel
def advance(
    code: Integers, table: Integers, spans: Integers, curves: Integers, points: Floats, box: Floats, linear: int,
    limit: int, tolerance: float, factors: Floats, outcomes: Floats, staged: Floats, staging: Integers, work: Floats,
    lanes: Floats, gram: Floats, reduced: Floats, memory: Floats,
) -> None:  # fmt: skip
    """Move each row of `points` towards a minimum for its entry of `curves`, in at most `limit` sweeps.

    STALLED means near a minimum, for `minimise` to finish. With a limit of 0 the points are only
    scored, by the objective once their linear parameters are solved for. `code` reads its columns
    and parameters through `staging`, from `staged` and `work`. `lanes` starts as -1 throughout.
    """
    p, waiting, busy = box.shape[1], 0, 0
    while True:
        for i in range(WIDTH):
            if lanes[_JOB, i] < 0.0 and waiting < len(curves):
                curve = curves[waiting]
                if lanes[_CURVE, i] != curve:
                    _stage(table, curve, spans[curve, 0], spans[curve, 1], i, staged)
                for j in range(points.shape[1]):
                    work[TRIAL, j, i] = work[POINT, j, i] = points[waiting, j]
                for j in range(p):
                    work[LOW, j, i], work[HIGH, j, i], work[DIRECTION, j, i] = box[0, j], box[1, j], 0.0
                lanes[_JOB, i], lanes[_CURVE, i], lanes[_LENGTH, i] = waiting, curve, spans[curve, 1] - spans[curve, 0]
                lanes[_SWEEPS, i] = lanes[_LAST_SIZE, i] = lanes[_REACH, i] = 0.0
                lanes[_BEST, i] = lanes[_PROMISED, i] = math.inf
                waiting, busy = waiting + 1, busy + 1
            lanes[_LENGTH, i] = max(lanes[_LENGTH, i], 0.0)
        if busy == 0:
            return
        swept = _sweep(code, staging, lanes, gram, memory)
        if limit:
            _iterate(swept, gram, linear, tolerance, work, lanes, reduced)
        else:
            store(lanes, _BEST * WIDTH, swept - _solve(gram, linear, work, LINEAR_STEP, reduced))
        for i in range(WIDTH):
            job = int(lanes[_JOB, i])
            lanes[_SWEEPS, i] += 1.0
            if job >= 0 and (lanes[_VERDICT, i] > _MOVING or lanes[_SWEEPS, i] >= limit):
                if limit:
                    _hand_over(i, gram, reduced, work, lanes, points[job], factors[job], outcomes[job])
                outcomes[job, COST] = lanes[_BEST, i]
                lanes[_JOB, i], busy = -1.0, busy - 1
