"""The profile likelihood of a parameter: how well the model can fit with it held at each value."""

from __future__ import annotations

import math

import numpy as np
from matplotlib.axes import Axes

from piazzi.errors import FitError
from piazzi.inference.coefficients import checked_level
from piazzi.inference.goodness import has_scatter
from piazzi.inference.profile import Profile, profile_intervals, profile_of
from piazzi.inference.refits import gathered, is_quadratic
from piazzi.inference.rounding import significant, to_uncertainty
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import UNBOUNDED
from piazzi.pipeline.estimation import Estimation
from piazzi.present.plots.canvas import BLUE, INK, QUIET, Picture, name_axes, starts_row
from piazzi.present.plots.plot_data import chosen_parameters
from piazzi.solve.solution import Solution

_MOST_PANELS = 6
_PLACES = 401


def likelihood(
    picture: Picture,
    problem: Estimation,
    solution: Solution,
    parameter: str | list[str] | None = None,
    level: float = 0.95,
) -> None:
    """For one parameter, several, or by default the first six."""
    checked_level(level)
    names = chosen_parameters(problem, solution, parameter, _MOST_PANELS)
    if len(names) > _MOST_PANELS:
        picture.remarks.append(f"The first {_MOST_PANELS} of {len(names):,} parameters.")
        names = names[:_MOST_PANELS]
    problem = gathered(problem)
    profile = profile_of(problem, solution, level)
    if profile is None or not has_scatter(solution):
        raise FitError("The fit leaves no scatter to measure a likelihood by.", "Add data, or give `sigma`.")
    intervals = profile_intervals(problem, solution, level, names)
    panels = picture.multiples(len(names))
    measure = "posterior" if problem.parameters.penalised else "likelihood"
    for axes, name in zip(panels, names, strict=True):
        _draw(picture, axes, profile, name, intervals[name], f"profile {measure}", f"{100 * level:g}% interval")
        name_axes(axes, name, f"relative {measure}" * starts_row(axes))


def _draw(
    picture: Picture, axes: Axes, profile: Profile, name: str, ends: tuple[float, float], curve: str, interval: str
) -> None:
    centre, error = profile.solution.user.values[name], profile.solution.stderr[name]
    distances = [abs(end - centre) if math.isfinite(end) else 6 * profile.reach(name) for end in ends]
    low, high = np.clip(
        [centre - 1.8 * max(distances[0], 0.3 * distances[1]), centre + 1.8 * max(distances[1], 0.3 * distances[0])],
        *profile.problem.parameters.bounds.get(name, UNBOUNDED),
    )
    places = np.union1d(np.linspace(low, high, _PLACES), [centre, *filter(math.isfinite, ends)])
    parabola = ((places - centre) / (profile.critical * error)) ** 2
    quadratic = is_quadratic(profile.problem)
    heights = _relative(profile, parabola if quadratic else profile.curve(name, places))
    picture.key(curve, axes.plot(places, heights, color=BLUE, linewidth=1.8)[0])
    if not quadratic and error > 0:
        dashed = axes.plot(places, _relative(profile, parabola), "--", color=QUIET, linewidth=1)[0]
        picture.key("as the standard error has it", dashed)
    inside = (places >= ends[0]) & (places <= ends[1])
    picture.key(interval, axes.fill_between(places[inside], heights[inside], color=BLUE, alpha=0.16, linewidth=0))
    axes.axhline(float(_relative(profile, np.ones(1))[0]), color=QUIET, linewidth=0.8, linestyle=":")
    axes.plot(centre, 1, "o", color=INK, markersize=4.5, clip_on=False)
    axes.set_ylim(0, 1.06)
    axes.locator_params(axis="x", nbins=4)
    width = min(filter(None, distances), default=0.0) / 2
    written = [to_uncertainty(end, width, centre) if math.isfinite(end) else significant(end) for end in ends]
    axes.set_title(" to ".join(written).replace("inf", "∞"), size=9, color=QUIET)


def _relative(profile: Profile, rises: Floats) -> Floats:
    """From a rise in cutoffs. Where σ is estimated it is refitted too, and the likelihood is RSS^(-n/2)."""
    problem, solution = profile.problem, profile.solution
    if problem.noise.quadratic and not (solution.known_scale or problem.parameters.penalised):
        return np.exp(-solution.nobs / 2 * np.log1p(rises * profile.critical**2 / solution.dof))
    return np.exp(-rises * profile.critical**2 / 2)
