"""A complex response: in its plane, as Nyquist drew it, and as modulus and phase, as Bode did."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from piazzi.errors import FormulaError
from piazzi.formula.graph import Node, apply
from piazzi.formula.names import suggest
from piazzi.inference.coefficients import checked_level
from piazzi.kernels.compile import Floats
from piazzi.pipeline.estimation import Estimation
from piazzi.present.plots.canvas import SERIES, SHAPES, Picture, dots, name_axes, residual_axis
from piazzi.present.plots.lines import Drawn, quantity, rows_along, trace
from piazzi.present.plots.panel import Panel, Style
from piazzi.present.plots.plot_data import PlotData, row_numbers
from piazzi.present.plots.scales import set_scale
from piazzi.solve.solution import Solution


class ComplexPlots:
    """The rows that have both parts of a complex response, and the places at which each group's curve is drawn."""

    def __init__(self, picture: Picture, parts: Sequence[PlotData], level: float | None, log_x: bool | None) -> None:
        first, second = (row_numbers(part.rows) for part in parts)
        chosen = np.intersect1d(first, second, return_indices=True)[1:]
        self.real, self.imaginary = map(PlotData.part, parts, chosen)
        self.picture, self.level, self.log_x = picture, level, log_x
        self.name = self.real.course or self.real.numbers[0]
        self.x, self.z = self.real.rows[self.name], self.real.left + 1j * self.imaginary.left
        self.label = "" if (own := self.real.output.response).startswith("complex") else own

    def _panel(self, axes: Axes) -> Panel:
        return Panel(self.picture, self.real, axes, self.real.categories, Style(self.level, self.log_x))

    def _lines(self, panel: Panel, along: Axes, node: Node, level: float | None) -> list[Drawn]:
        lines, name = [], self.name
        for members in panel.each_group():
            parts = (trace(part, along.xaxis, name, members, {}, None, False) for part in (self.real, self.imaginary))
            x = np.union1d(*(part.x for part in parts))
            lines.append(quantity(self.real, node, rows_along(self.real, name, members, {})(x), level)._replace(x=x))
        return lines

    @property
    def _sides(self) -> tuple[Node, Node]:
        system = self.real.problem.model.system
        assert system is not None
        return system.linked(self.real.output.right), system.linked(self.imaginary.output.right)

    def nyquist(self, axes: Axes, along: Axes) -> None:
        """`along` has the predictor's scale. An impedance or a permittivity lies below the axis, and is turned up."""
        broad = self.x.max() > 3 * self.x.min() >= 0  # A resonator's narrow sweep may lie anywhere in the plane.
        turned = broad and (self.z.real > 0).mean() > 0.9 and (self.z.imag < 0).mean() > 0.5
        sign, panel = -1 if turned else 1, self._panel(axes)
        across, up = (self._lines(panel, along, side, None) for side in self._sides)
        panel.scatter(axes, self.z.real, sign * self.z.imag)
        panel.draw_lines(axes, [Drawn(u.curve, sign * v.curve, []) for u, v in zip(across, up, strict=True)])
        axes.autoscale()
        axes.set_aspect("equal", adjustable="datalim")
        name_axes(axes, self.real.left_label, ("−" * bool(turned) + self.imaginary.left_label).removeprefix("−−"))

    def bode(self, modulus: Axes, phase: Axes) -> None:
        phase.sharex(modulus)
        self.scale(modulus)
        (real, imaginary), panel, size = self._sides, self._panel(modulus), np.abs(self.z)
        set_scale(modulus, "y", size, bool(0 < 30 * size.min() < size.max()))
        panel.scatter(modulus, self.x, size)
        panel.draw_lines(modulus, self._lines(panel, modulus, apply("sqrt", real**2 + imaginary**2), panel.level))

        lines = self._lines(panel, modulus, apply("atan2", imaginary, real) * (180 / np.pi), panel.level)
        lines, angles = list(map(_unwrapped, lines)), np.angle(self.z, deg=True)
        for members, line in zip(panel.each_group(), lines, strict=True):
            near = np.interp(self.x[members], line.x, line.curve) if len(line.x) else 0.0
            angles[members] += 360 * np.nan_to_num(np.round((near - angles[members]) / 360))
        panel.scatter(phase, self.x, angles)
        panel.draw_lines(phase, lines)
        name_axes(modulus, "", f"|{self.label}|" if self.label else "modulus")
        name_axes(phase, self.name, "phase, in degrees")

    def residuals(self, axes: Axes) -> None:
        """The parts differ in colour; or, where colours tell groups apart, the imaginary ones are crosses."""
        self.scale(axes)
        (first, name), (second, _) = self.real.residuals, self.imaginary.residuals
        panel = self._panel(axes)
        for k, (part, values) in enumerate([(self.real, first), (self.imaginary, second)]):
            for g, members in enumerate(panel.each_group()):
                colour = SERIES[(g if len(panel.labels) > 1 else k + 1) % len(SERIES)]
                drawn = dots(axes, self.x[members], values[members], colour, (SHAPES[0], "X")[k], len(self.x))
                self.picture.key(f"residual of {part.left_label}", drawn)
        residual_axis(axes, np.concatenate([first, second]))
        name_axes(axes, self.name, name)

    def scale(self, axes: Axes) -> None:
        set_scale(axes, "x", self.x, self.log_x)


def _unwrapped(line: Drawn) -> Drawn:
    known, turns = np.isfinite(line.curve), np.zeros(len(line.curve))
    turns[known] = np.unwrap(line.curve[known], period=360) - line.curve[known]
    bands: list[tuple[str, float, Floats]] = [(label, alpha, ends + turns) for label, alpha, ends in line.bands]
    return Drawn(line.x, line.curve + turns, bands)


def complex_responses(shown: PlotData) -> dict[str, list[PlotData]]:
    """The two parts of each complex response that has a curve along one predictor."""
    found: dict[str, list[PlotData]] = {}
    for part in shown.outputs:
        found.setdefault(part.output.response, []).append(part)
    return {
        name: parts
        for name, parts in found.items()
        if len(parts) == 2 and (parts[0].course or len(parts[0].numbers) == 1) and parts[0].has_curve
    }


def overview(spectrum: ComplexPlots, residuals: bool) -> None:
    """The Nyquist plot beside the Bode plot, or above it in a narrow picture."""
    picture = spectrum.picture
    if picture.is_narrow:
        plane, modulus, phase, *rest = picture.panels(
            (4.3, 9), 3 + residuals, height_ratios=(2, 1, 1, 1)[: 3 + residuals]
        )
    else:
        plane, modulus, below, phase = picture.panels((8.4, 6.2), 2, 2, height_ratios=(1.5, 1))
        rest = [below]
        if not residuals:
            rest.pop().remove()
            plane.set_subplotspec(plane.get_gridspec()[:, 0])  # type: ignore[index]
    spectrum.bode(modulus, phase)
    spectrum.nyquist(plane, modulus)
    for axes in rest:
        spectrum.residuals(axes)


def nyquist(
    picture: Picture, problem: Estimation, solution: Solution, response: str | None = None, residuals: bool = True
) -> None:
    """The imaginary part against the real one, on equal axes."""
    spectrum = _chosen(picture, problem, solution, response, None, None)
    plane, below = picture.panels((6.4, 6.2 if residuals else 4.8), 2, height_ratios=(3, 1))
    spectrum.scale(below)
    spectrum.nyquist(plane, below)
    if residuals:
        spectrum.residuals(below)
    else:
        below.remove()
        plane.set_subplotspec(picture.add_gridspec()[0])


def bode(
    picture: Picture, problem: Estimation, solution: Solution, response: str | None = None, level: float = 0.95,
    bands: bool = True, log_x: bool | None = None,
) -> None:  # fmt: skip
    """The modulus and the phase against the predictor."""
    checked_level(level)
    _chosen(picture, problem, solution, response, level if bands else None, log_x).bode(*picture.panels((7.2, 5.8), 2))


def _chosen(
    picture: Picture, problem: Estimation, solution: Solution, response: str | None, level: float | None,
    log_x: bool | None,
) -> ComplexPlots:  # fmt: skip
    found = complex_responses(PlotData(picture, problem, solution)) if problem.model.is_stacked else {}
    if not found:
        raise FormulaError("This plot needs a complex response along one numeric predictor.", 'Use kind="fit".')
    name = next(iter(found)) if response is None else str(response)
    if name not in found:
        raise FormulaError(f"{name!r} is not a complex response.", suggest(name, list(found), "choices"))
    if len(found) > 1:
        picture.remarks.append(f"The response is {name}.")
    return ComplexPlots(picture, found[name], level, log_x)
