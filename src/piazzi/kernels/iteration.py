"""Repeat a tape on each row's own state until it settles. The method, such as Newton's, is all in the tape."""

from __future__ import annotations

import math
from typing import NamedTuple

from piazzi.kernels.compile import Floats, Integers, kernel
from piazzi.kernels.interpreter import misalignment, run_block
from piazzi.kernels.tape import BLOCK, PITCH

MOST_ITERATIONS = 160


class Iteration(NamedTuple):
    """Both tapes give a row of `out` for each output, and the second reads them. The last is 1 until a row settles."""

    first: Integers
    step: Integers
    table: Integers
    memory: Floats
    out: Floats


@kernel
def iterate(p: Iteration, values: Floats) -> None:
    """Fill `out`, with NaN in the rows that do not settle."""
    memory, out = p.memory[misalignment(p.memory) :], p.out
    for row in range(0, out.shape[1], BLOCK):
        count = min(BLOCK, out.shape[1] - row)
        for turn in range(MOST_ITERATIONS):
            run_block(p.step if turn else p.first, values, p.table, 0, row, count, turn < 2, False, memory)
            busy = False
            for i in range(count):
                if turn == 0 or out[-1, row + i] == 1.0:
                    for j in range(len(out)):
                        out[j, row + i] = memory[j * PITCH + i]
                    busy |= out[-1, row + i] == 1.0
            if not busy:
                break
        for i in range(row, row + count):
            if out[-1, i] != 0.0:
                for j in range(len(out)):
                    out[j, i] = math.nan
