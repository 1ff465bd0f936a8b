"""The columns of the table of peaks as functions of the parameters, so that others can be derived from them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import ZERO, Node, apply, column, parameter, parameters_in, substitute
from piazzi.formula.model import Model
from piazzi.formula.peaks import names_by_group, peaks_of
from piazzi.formula.shapes import GAUSSIAN_FWHM, PeakShape

_STEPS = 5  # Of Newton's method, which reach the last digit from these starts.


def measure_keys(model: Model) -> tuple[str, ...]:
    """The top of a tailed peak lies after its centre, so a model with one has `apex` too."""
    return "height", "fwhm", "area", *["apex"] * any(peak.shape.is_tailed for peak in peaks_of(model))


def measures_of(model: Model) -> dict[str, Callable[[], Node]]:
    """Those that are no parameter already, by names such as fwhm2 or area1[treated]. Each is built when asked for."""
    peaks, keys, found = peaks_of(model), measure_keys(model), dict[str, Callable[[], Node]]()
    for label, own in names_by_group(model).items() if peaks else ():
        for peak in peaks:
            names = tuple(own[name] for name in peak.names)
            for key in keys:
                if (name := f"{key}{peak.number}") not in own:
                    used = names[2:] if key == "fwhm" else names[1:] if key == "apex" else (names[0], *names[2:])
                    group = "" if set(used) <= set(peak.names) else f"[{label}]"
                    found[name + group] = partial(measure, peak.shape, key, names)
    return found


def measures_in(model: Model, node: Node) -> dict[Node, Node]:
    """The formula of each measure that stands in the graph as a parameter."""
    measures = measures_of(model)
    return {parameter(name): measures[name]() for name in parameters_in(node) if name in measures}


@lru_cache(maxsize=256)
def measure(shape: PeakShape, key: str, names: tuple[str, ...]) -> Node:
    """Of a peak whose amplitude, centre and widths have these names."""
    amplitude, center, *widths = map(parameter, names)
    if shape.area and shape.fwhm:
        return {"area": amplitude * shape.area(*widths), "fwhm": shape.fwhm(*widths), "apex": center}[key]
    offset, (sigma, second) = column("offset"), widths
    logarithm = apply("log", shape.profile(offset, *widths))

    def root(function: Node, place: Node) -> Node:
        step = offset - function / gradient(function, [offset])[0]
        for _ in range(_STEPS):
            place = substitute(step, {offset: place})
        return place

    apex, half = ZERO, GAUSSIAN_FWHM / 2 * sigma
    if shape.is_tailed:  # The top lies at τ for a short tail, and at σ·√(2·log(τ/σ√2π)) for a long one.
        length = apply("log1p", 0.4 * second / sigma)
        apex = root(gradient(logarithm, [offset])[0], sigma * length / apply("sqrt", 0.16 + length / 2))
    top = shape.profile(apex, *widths)
    if key != "fwhm":
        return amplitude * top if key == "height" else center + apex
    excess = logarithm - apply("log", top) + math.log(2)
    if shape.is_tailed:
        return root(excess, apex + half + 0.69 * second) - root(excess, -half * sigma / (sigma + second))
    return 2 * root(excess, 0.5346 * second + apply("sqrt", 0.2166 * second * second + half * half))
