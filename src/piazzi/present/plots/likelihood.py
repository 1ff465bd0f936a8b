"""The profile likelihood of a parameter: how well the model can fit with it held at each value."""

from __future__ import annotations

import math

import numpy as np
from matplotlib.axes import Axes
from scipy.interpolate import PchipInterpolator

from piazzi.errors import FitError
from piazzi.inference.coefficients import critical_value
from piazzi.inference.profile import Profile, profile_intervals, profile_of
from piazzi.inference.readings import noise_of
from piazzi.inference.refits import gathered, is_quadratic
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import UNBOUNDED
from piazzi.model.problem import SAMPLE, Problem
from piazzi.present.numbers import significant, to_uncertainty
from piazzi.present.plots.canvas import BLUE, INK, QUIET, Picture, name_axes, starts_row
from piazzi.present.plots.plot_data import chosen_parameters, has_scatter
from piazzi.solve.solution import Solution

_MOST_PANELS = 6
_PLACES = 401


def likelihood(
    picture: Picture,
    problem: Problem,
    solution: Solution,
    parameter: str | list[str] | None = None,
    level: float = 0.95,
) -> None:
    """For one parameter, several, or by default the first six."""
    critical_value(solution, level)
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
    measure = "posterior" if problem.settings.prior or problem.settings.ridge else "likelihood"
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
        *profile.problem.settings.bounds.get(name, UNBOUNDED),
    )
    places = np.union1d(np.linspace(low, high, _PLACES), [centre, *filter(math.isfinite, ends)])
    parabola = ((places - centre) / (profile.critical * error)) ** 2
    quadratic = is_quadratic(profile.problem)
    heights = _relative(profile, parabola if quadratic else _rises(profile, name, places))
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


def _rises(profile: Profile, name: str, places: Floats) -> Floats:
    """Refit outwards from the estimate, each fit starting from the last, and interpolate the root of the rise."""
    slot, rough = profile.objective.layout.free.index(name), name in profile.rough
    centre, few = profile.origin[slot], profile.problem.rows.count > 8 * SAMPLE or profile.problem.x_sigmas
    roots = {centre: 0.0}
    for end in {places[0], places[-1]} - {centre}:
        point = profile.origin[None].copy()
        for place in np.linspace(centre, end, 6 if few else 200 if rough else 25)[1:]:
            trial = point.copy()
            trial[0, slot] = place
            rise = float(profile.rises(trial, [slot])[0])
            point = trial if math.isfinite(rise) else point
            roots[place] = math.copysign(math.sqrt(max(rise, 0) if rise < 1e4 else 1e4), end - centre)
    if len(roots) < 2:
        return np.zeros(len(places))
    return PchipInterpolator(*zip(*sorted(roots.items()), strict=True))(places) ** 2


def _relative(profile: Profile, rises: Floats) -> Floats:
    """From a rise in cutoffs. Where σ is estimated it is refitted too, and the likelihood is RSS^(-n/2)."""
    settings, solution = profile.problem.settings, profile.solution
    if noise_of(settings) == "normal" and not (solution.known_scale or settings.prior or settings.ridge):
        return np.exp(-solution.nobs / 2 * np.log1p(rises * profile.critical**2 / solution.dof))
    return np.exp(-rises * profile.critical**2 / 2)
