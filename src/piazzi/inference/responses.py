"""Answers for a model with several outputs: each is worked out apart, and they are put together by response."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from piazzi.formula.graph import columns_in
from piazzi.formula.model import Model
from piazzi.formula.system import OUTPUT, Output
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows

if TYPE_CHECKING:
    import polars as pl


def for_each_output(model: Model, rows: Rows) -> Iterator[Rows]:
    if model.system is None or not model.is_stacked:
        yield rows
        return
    for k in range(len(model.system.outputs)):
        yield rows.with_columns({OUTPUT: np.full(rows.count, float(k))})


def output_names(outputs: Sequence[Output]) -> list[str]:
    """Each output's response; for a part of a complex one, its own column."""
    responses = [output.response for output in outputs]
    return [
        output.response if responses.count(output.response) == 1
        else read[0] if len(read := columns_in(output.left)) == 1
        else f"{'imag' if responses.index(output.response) < k else 'real'}({output.response})"
        for k, output in enumerate(outputs)
    ]  # fmt: skip


def scale_of_parts(model: Model, scale: str) -> str:
    """The scale on which to work out each output. A lone complex response is the model's value, however it is filed."""
    is_complex = model.system is not None and model.is_stacked and len(model.system.responses) == 1
    return "response" if scale == "columns" else "model" if is_complex and scale == "response" else scale


def by_response(model: Model, parts: Sequence[Floats]) -> Any:
    """An array for one response, complex if it is, and a table for several."""
    if model.system is None or not model.is_stacked:
        return parts[0]
    if len(model.system.responses) == 1:
        joined = parts[0].astype(complex)
        joined.imag = parts[1]
        return joined
    return as_frame(dict(zip(output_names(model.system.outputs), parts, strict=True)))


def as_frame(columns: dict[str, Floats]) -> pl.DataFrame:
    import polars as pl

    return pl.DataFrame(columns)
