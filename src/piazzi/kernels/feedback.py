"""Run a tape a row at a time, so that a row can read what earlier ones gave."""

from __future__ import annotations

from piazzi.kernels.compile import Floats, Integers, kernel
from piazzi.kernels.instructions import PITCH
from piazzi.kernels.interpreter import misalignment, run_block


@kernel
def feed_back(code: Integers, values: Floats, table: Integers, memory: Floats, out: Floats) -> None:
    """Fill the cells of `out` (outputs, rows) that are NaN. The columns in `table` may be views of its memory."""
    memory = memory[misalignment(memory) :]
    for row in range(out.shape[1]):
        run_block(code, values, table, 0, row, 1, row == 0, False, memory)
        for j in range(out.shape[0]):
            if out[j, row] != out[j, row]:
                out[j, row] = memory[j * PITCH]
