"""The keyword options of the results' plots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _CurveOptions(TypedDict, total=False):
    title: str | None
    size: tuple[float, float]
    level: float
    bands: bool
    log_x: bool
    log_y: bool
    components: bool
    replicates: Literal["points", "sem", "sd"]
    excluded: bool
    color: Any


class GridOptions(_CurveOptions, total=False):
    """The options of `Fits.plot`."""

    columns: int
    share_y: bool


class PlotOptions(_CurveOptions, total=False):
    """The options of `Fit.plot`. Every kind takes `title`, `size` and `ax`, and refuses those of other kinds."""

    ax: Axes | Sequence[Axes]
    x: str
    residuals: bool
    estimates: bool
    states: bool | str | Sequence[str]
    label: str
    response: str
    parameter: str | list[str]
    parameters: Sequence[str]
    start: Mapping[str, float]
    values: Mapping[str, float]
