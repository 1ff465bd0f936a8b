"""The causal convolution of a signal with a kernel that sums to 1, over all the rows of each group."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import Node
from piazzi.formula.hidden import supplied_column
from piazzi.formula.system import Convolution, variables_in
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows

_LONGEST_DIRECT = 2048  # Rows. Longer records go through the FFT, whose rounding is that of the largest value.


@lru_cache(maxsize=128)
def graphs_of(stage: Convolution, linked: tuple[Node, Node], along: tuple[Node, ...]) -> tuple[list[Node], list[str]]:
    """The kernel, the signal, and their derivatives in pairs; and the name of the column that each pair gives."""
    moving = [leaf for leaf in along if leaf.has_parameters and leaf in variables_in(*linked)]
    slopes = [gradient(node, moving) for node in linked]
    nodes = [*linked, *(node for pair in zip(*slopes, strict=True) for node in pair)]
    return nodes, [supplied_column(stage.value, leaf).name for leaf in (None, *moving)]


def convolved(pairs: Floats) -> Floats:
    """From the values of `graphs_of` in consecutive rows: the convolution and its derivatives."""
    with np.errstate(all="ignore"):
        total = pairs[0].sum()
        kernel, signal = pairs[0] / total, pairs[1]
        out = _causal(kernel, pairs[1::2])
        for j, slope in enumerate(pairs[2::2], 1):
            if slope.any():
                out[j] += _causal((slope - kernel * slope.sum()) / total, signal[None])[0]
    return out


def _causal(kernel: Floats, signals: Floats) -> Floats:
    """Of each row of `signals`."""
    used, count = kernel.nonzero()[0], signals.shape[1]
    kernel = kernel[: used[-1] + 1] if len(used) else kernel
    if len(kernel) * count <= _LONGEST_DIRECT**2:
        return np.array([np.convolve(kernel, signal)[:count] for signal in signals])
    from scipy import fft

    size = fft.next_fast_len(count + len(kernel) - 1, real=True)
    return fft.irfft(fft.rfft(signals, size) * fft.rfft(kernel, size), size)[:, :count]


def refuse_gaps(linked: tuple[Node, Node], rows: Rows) -> None:
    """Every row takes part, so each needs its predictors; and one that is sorted must be evenly spaced."""
    for leaf in variables_in(*linked):
        if leaf.op == "column" and np.isnan(values := rows[leaf.name]).any():
            row = rows.number(np.isnan(values).argmax())
            cause = f"convolve needs every row, but {leaf.name!r} is missing in row {row}."
            raise DataError(cause, "Fill it in. A response may be missing.")
    columns = [leaf.name for leaf in variables_in(linked[1]) if leaf.op == "column"]
    if len(columns) == 1 and rows.count > 2:
        steps = np.diff(rows[columns[0]])
        usual = np.median(steps)
        if (steps > 0).all() and (odd := np.abs(steps - usual) > 0.25 * usual).any() and odd.mean() < 0.5:
            cause = (
                f"convolve needs evenly spaced rows, but {columns[0]!r} jumps in row {rows.number(odd.argmax() + 1)}."
            )
            raise DataError(cause, "Put the rows that were left out back in, with the response missing.")
