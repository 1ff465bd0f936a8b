"""Repeat tapes on each row's own state until it settles. The method, such as Newton's, is all in the tapes."""

from __future__ import annotations

import math
from typing import NamedTuple

from piazzi.kernels.compile import Floats, Integers, kernel
from piazzi.kernels.instructions import BLOCK, PITCH
from piazzi.kernels.interpreter import misalignment, run_block


class Iteration(NamedTuple):
    """Each tape gives a row of `out` for each output, and all but the first read them.

    The last output is the number of the tape that the row needs next, or 0 once it has settled.
    """

    codes: Integers
    table: Integers
    memory: Floats
    out: Floats
    turns: int  # The most tapes that are run on a block of rows.


@kernel
def iterate(p: Iteration, values: Floats) -> None:
    """Fill `out`, with NaN in the rows that do not settle. Rows wait for those at an earlier tape."""
    memory, out, none = p.memory[misalignment(p.memory) :], p.out, len(p.codes)
    for row in range(0, out.shape[1], BLOCK):
        count, tape, last = min(BLOCK, out.shape[1] - row), 0, -1
        for _ in range(p.turns):
            run_block(p.codes[tape], values, p.table, 0, row, count, tape != last, False, memory)
            last, tape = tape, none
            for i in range(count):
                if last == 0 or out[-1, row + i] == last:
                    for j in range(len(out)):
                        out[j, row + i] = memory[j * PITCH + i]
                if 0.0 < out[-1, row + i] < tape:
                    tape = int(out[-1, row + i])
            if tape == none:
                break
        for i in range(row, row + count):
            if out[-1, i] != 0.0:
                for j in range(len(out)):
                    out[j, i] = math.nan
