"""One panel of points with the model through them, along a number, across levels, or against the fit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from piazzi.errors import FormulaError
from piazzi.formula.links import mean_of
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.present.plots.canvas import AMBER, BLUE, EXCLUDED, INK, QUIET, SERIES, SHAPES, Picture, dots
from piazzi.present.plots.lines import Drawn, at_levels, trace
from piazzi.present.plots.marks import SUMMARIES, draw_excluded, draw_means
from piazzi.present.plots.plot_data import PlotData, row_numbers
from piazzi.present.plots.scales import date_offset, mark_gap, set_labels, set_scale, wants_log, zero_gap

_MOST_BANDS = 4  # Groups. The bands of more would hide each other.
_MOST_BARS = 1000
_CROWD = 3000  # Points.


class Style(NamedTuple):
    level: float | None  # Of the bands.
    log_x: bool | None = None
    log_y: bool | None = None
    summary: str | None = None  # "sem" or "sd", for the means of replicates.
    colour: str | None = None  # Of the points and the curve, where there is one group.
    label: str | None = None
    crowd: int = 1  # Points are sized as if there were so many times more.
    excluded: bool = True  # Whether the rows that were left out by choice are drawn.


class Panel:
    """One panel of points, coloured by group, and the model through them."""

    def __init__(self, picture: Picture, shown: PlotData, axes: Axes, categories: list[str], style: Style) -> None:
        self.picture, self.shown, self.axes, self.categories = picture, shown, axes, categories
        self.group, self.labels = shown.groups(categories)
        self.style, self.level = style, style.level if len(self.labels) <= _MOST_BANDS else None
        self.log_x, self.log_y = style.log_x, style.log_y
        self.among = (shown.whole[0] if shown.whole else shown).rows.count * style.crowd
        self.y_label = shown.label
        self.offset = 0.0  # From a predictor to its place on the axis, for dates.
        # Once drawn along a number: its name, the predictors that are held, and the places of each group's curve.
        self.course: tuple[str, dict[str, float], list[Floats]] | None = None
        self._earlier = axes.get_ylim() if axes.has_data() else None  # The user's axes may hold other curves.
        levels = shown.problem.coding.levels.get(shown.label)
        if shown.problem.noise.is_probability and levels:
            self.y_label = f"P({shown.label} = {shown.level(shown.label, len(levels) - 1)})"

    def members(self, group: int) -> slice | np.ndarray:
        return slice(None) if len(self.labels) == 1 else np.flatnonzero(self.group == group)

    def each_group(self) -> list[slice | np.ndarray]:
        return [self.members(k) for k in range(len(self.labels))]

    def colour(self, group: int) -> str:
        return (len(self.labels) == 1 and self.style.colour) or SERIES[group % len(SERIES)]

    def scatter(self, axes: Axes, x: Floats, y: Floats, keyed: bool = True) -> None:
        summary, alone = self.style.summary if keyed else None, len(self.labels) == 1
        for k, label in enumerate(self.labels):
            own, shape = self.members(k), SHAPES[k % len(SHAPES)]
            colour = INK if alone and not self.style.colour else self.colour(k)
            if summary:
                drawn = draw_means(axes, x[own], y[own], summary, colour, shape, 4.5 if self.style.crowd < 30 else 2)
            else:
                drawn = dots(axes, x[own], y[own], colour, shape, self.among)
            if keyed and 1 < len(self.labels) <= len(SERIES):
                self.picture.key(", ".join(filter(None, [self.style.label, label])), drawn)
            elif keyed and alone and (self.style.label or (summary and not self.picture.borrowed)):
                self.picture.key(self.style.label or SUMMARIES[str(summary)], drawn)
        if summary and (self.style.label or not alone):
            self.picture.remark(f"Points are the {SUMMARIES[summary]}.")

    def along(self, name: str) -> tuple[Floats, str]:
        """Draw against one predictor. Returns the points' places on the x axis, and its label."""
        shown, axes = self.shown, self.axes
        if shown.course not in ("", name):
            cause = f"The model runs along {shown.course!r}, so it has no curve along {name!r}."
            raise FormulaError(cause, "Leave out `x`.")
        if not shown.has_curve:
            cause = (
                f"The model function's value depends on the rows or their sequence, so it has no curve along {name!r}."
            )
            raise FormulaError(cause, 'Use kind="fit" without `x`, which draws it row by row.')
        others = () if shown.course else shown.predictors
        held = {n: shown.typical(n) for n in others if n != name and n not in self.categories}
        moved = bool(held) and not shown.problem.noise.is_probability  # A yes or a no cannot be moved.
        y = self._moved_to(held) if moved else shown.observed
        if held:
            remark = "Other predictors are held at their median or commonest level"
            self.picture.remark(remark + (", and each point is moved to match." if moved else "."))
        if name in shown.categories:
            return self._by_level(name, y, held), name
        x, origin = shown.rows[name], shown.problem.coding.origins.get(name)
        self.offset = offset = 0.0 if origin is None else date_offset(axes.xaxis, origin)
        if origin is None:
            self._scale_x(name, x)
        else:
            self.picture.remark(f"In the formula, {name} is in days since {origin}.".replace(" 00:00:00", ""))
        traces = [trace(shown, axes.xaxis, name, own, held, self.level, readings=not held) for own in self.each_group()]
        steps = np.diff(traces[0].curve)
        # A peak's tails cover decades too, but nobody draws a peak on a log axis.
        suitable = axes.get_xscale() == "log" or not ((steps > 0).any() and (steps < 0).any())
        self.course, gap = (name, held, [found.x for found in traces]), zero_gap(axes)
        lines = [_broken(found, gap) if gap else found._replace(x=found.x + offset) for found in traces]
        self._draw(x + offset, y, lines, suitable, whole=not held, along=None if held else name)
        mark_gap(axes)
        if name in shown.problem.noise.options.x_sigma and len(x) <= _MOST_BARS:
            error = evaluate([shown.problem.noise.options.x_sigma[name].node], shown.rows)[0]
            axes.errorbar(x + offset, y, xerr=error, fmt="none", ecolor=QUIET, elinewidth=0.9, zorder=2.5)
        return x + offset, name

    def _scale_x(self, name: str, x: Floats) -> None:
        """A straight line stays straight through a short series of dilutions."""
        shown, wanted = self.shown, self.log_x
        if (excluded := shown.excluded()) and (extra := excluded[0][name][excluded[2]]).min(initial=0.0) >= 0:
            x = np.concatenate([x, extra])
        if wanted is None and self._earlier:  # The axes have their scale.
            wanted = self.axes.get_xscale() != "linear" and x.min() >= 0 and x.max() > 0
        elif wanted is None and not shown.problem.is_linear and wants_log(x):
            wanted = True
        if not (wanted and x.min() > 0 and zero_gap(self.axes)):
            set_scale(self.axes, "x", x, wanted)
        else:
            set_scale(self.axes, "x", np.append(x, 0.0), wanted)

    def _cross_out(self, along: str) -> None:
        if self.style.excluded and (excluded := self.shown.excluded()):
            rows, y, named = excluded
            x = rows[along] + self.offset if along else row_numbers(rows)
            if drawn := draw_excluded(self.axes, x, y, named, self.among, self.style.colour):
                self.picture.key(EXCLUDED, drawn)

    def by_row(self) -> tuple[Floats, str]:
        shown = self.shown
        x = row_numbers(shown.rows)
        if shown.predictors:
            runs = [np.arange(len(x))[members] for members in self.each_group()]
            lines = [at_levels(shown, run, {}, self.level, readings=True)._replace(x=x[run]) for run in runs]
        else:
            ends = at_levels(shown, np.array([0, 0]), {}, self.level, readings=True)
            lines = [ends._replace(x=np.array([x.min() - 0.5, x.max() + 0.5]))]
        self.axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        self._draw(x, shown.observed, lines, True, whole=True, along="")
        return x, "row"

    def against_fitted(self) -> tuple[Floats, str]:
        shown = self.shown
        if len(self.labels) > len(SERIES):
            self.group, self.labels = shown.groups([])
        x, y = shown.in_units(shown.influence.fitted), shown.observed
        both = np.concatenate([x, y])
        set_scale(self.axes, "x", both[np.isfinite(both)], self.log_x, both.min() > 0)
        self.log_y = self.axes.get_xscale() == "log" if self.log_y is None else self.log_y
        ends = np.array([np.nanmin(x), np.nanmax(x)])
        self._draw(x, y, [], True, whole=True)
        self.picture.key("observed = fitted", self.axes.plot(ends, ends, color=BLUE, linewidth=1.8, zorder=4)[0])
        return x, f"fitted {self.y_label}"

    def _draw(
        self, x: Floats, y: Floats, traces: list[Drawn], log_suitable: bool, whole: bool, along: str | None = None
    ) -> None:
        """`whole` says that the model drawn is that of the rows as they are, with no predictor held.

        `along` is the predictor on the x axis, or empty for the rows' numbers: where excluded rows have a place.
        """
        axes, finite = self.axes, y[np.isfinite(y)]
        if len(finite) and (self.log_y or not self._earlier):
            positive = all(np.nanmin(t.curve, initial=1.0) > 0 for t in traces)
            set_scale(axes, "y", finite, self.log_y, log_suitable and positive)
        self.scatter(axes, x, y)
        if along is not None:
            self._cross_out(along)
        if whole and not self.style.summary:
            self._error_bars(x, y)
            self._proportions(x, y)
        self.draw_lines(axes, traces)

    def draw_lines(self, axes: Axes, traces: list[Drawn]) -> None:
        """Each group's curve and bands, about the points that the axes already hold."""
        (low, high), count = self._limits(axes, traces), self.shown.rows.count
        for k, found in enumerate(traces):
            colour, several = self.colour(k), len(traces) > 1
            for label, alpha, ends in found.bands:
                ends = np.clip(ends, low / 10 if axes.get_yscale() == "log" else 2 * low - high, 2 * high - low)
                patch = axes.fill_between(found.x, *ends, color=colour, alpha=alpha, linewidth=0, zorder=1.5)
                self.picture.key(label, patch)
                if count > _CROWD:  # The points hide the band, so its edges go over them.
                    axes.plot(found.x, ends.T, color=colour, linewidth=0.8, zorder=4)
            # A pole is left as a gap, and not joined by a steep line.
            curve = np.where(np.abs(found.curve - (low + high) / 2) < 3 * (high - low), found.curve, np.nan)
            colour = AMBER if count > _CROWD and not several else colour
            width = 1.8 if len(traces) < 9 and self.style.crowd < 30 else 1
            depth = 4 if count > 300 else 2  # Over a crowd, under a few.
            line = axes.plot(found.x, curve, color=colour, linewidth=width, zorder=depth)[0]
            if not several:
                line.set_label(self.style.label or line.get_label())  # For a legend of the user's own.
                self.picture.keys = {"fit": line} | self.picture.keys
        earlier = self._earlier if self._earlier and axes is self.axes else (low, high)
        axes.set_ylim(min(low, *earlier), max(high, *earlier))

    def _limits(self, axes: Axes, traces: list[Drawn]) -> tuple[float, float]:
        """All of the points, and as much of the curves and bands as lies near them."""
        transform = axes.yaxis.get_transform()
        ends = transform.transform(np.array(axes.dataLim.intervaly))
        low, high = ends if np.isfinite(ends).all() else transform.transform(np.array(axes.get_ylim()))
        span = high - low or 0.2 * abs(high) or 1.0
        parts = [values.ravel() for t in traces for values in (t.curve, *(band[2] for band in t.bands))]
        drawn = transform.transform(np.concatenate([[], *parts]))
        room = span * (0.35 if self.shown.predictors and axes.get_yscale() == "linear" else 0.15)
        room = room if self.shown.predictors else 2 * span
        low, high = max(np.nanmin(drawn, initial=low), low - room), min(np.nanmax(drawn, initial=high), high + room)
        low, high = transform.inverted().transform(np.array([low - 0.05 * span, high + 0.05 * span]))
        return float(low), float(high)

    def _error_bars(self, x: Floats, y: Floats) -> None:
        shown, spread = self.shown, self.shown.problem.weights
        if spread is None or not shown.problem.known_scale or len(x) > _MOST_BARS:
            return
        sigma = evaluate([spread.node], shown.rows)[0]
        ends = np.sort([shown.in_units(shown.left + side * sigma) for side in (-1, 1)], axis=0)
        lengths = np.array([y - ends[0], ends[1] - y])
        lengths[:, (lengths < 0).any(axis=0)] = np.nan  # The bar would pass through a pole, as of 1/y.
        for k in range(len(self.labels)):
            own, colour = self.members(k), QUIET if len(self.labels) == 1 else self.colour(k)
            width = 0.9 if len(x) < 200 else 0.4
            self.axes.errorbar(x[own], y[own], lengths[:, own], fmt="none", ecolor=colour, elinewidth=width, zorder=2.5)

    def _proportions(self, x: Floats, y: Floats) -> None:
        """Rows of 0 and 1 are hard to judge a curve by, so neighbours are pooled."""
        pooled = self.shown.problem.noise.is_probability and len(self.labels) == 1 and self.shown.numbers
        if not (pooled and len(x) >= 30 and np.isin(y, (0, 1)).all()):
            return
        pools = np.array_split(np.argsort(x), min(max(len(x) // 12, 4), 15))
        across, up = ([values[pool].mean() for pool in pools] for values in (x, y))
        marks = self.axes.plot(across, up, "D", color=AMBER, markersize=5, markeredgecolor="white", zorder=5)[0]
        self.picture.key("pooled neighbours", marks)

    def _by_level(self, name: str, y: Floats, held: dict[str, float]) -> Floats:
        """The points of each level side by side, with the fitted mean and its interval."""
        shown, axes, count = self.shown, self.axes, len(self.labels)
        level, names = shown.groups([name])
        centre = level + 0.7 * ((self.group + 0.5) / count - 0.5)
        half = 0.25 / count
        x = centre + half * 0.7 * np.random.default_rng(0).uniform(-1, 1, len(y)) * (not self.style.summary)
        first = np.unique(level * count + self.group, return_index=True)[1]
        means = at_levels(shown, first, held, self.level, readings=False)
        set_labels(axes, names)
        self._draw(x, y, [], True, whole=not held)
        colours = [SERIES[k] for k in self.group[first]]
        for label, alpha, (low, high) in means.bands:
            bars = axes.bar(centre[first], high - low, 2 * half, low, color=colours, alpha=alpha, linewidth=0)
            self.picture.key(label, bars[0])
        lines = axes.hlines(means.curve, centre[first] - half, centre[first] + half, colours, linewidth=1.8, zorder=4)
        self.picture.keys = ({"fit": lines} if count == 1 else {}) | self.picture.keys
        axes.set(xlim=(-0.6, len(names) - 0.4), ylim=self._limits(axes, [means]))
        axes.grid(False, axis="x")
        return x

    def _moved_to(self, held: dict[str, float]) -> Floats:
        """Each row's response if these predictors had been as held, and its residual the same."""
        shown, at = self.shown, self.shown.solution.working
        rows: Rows = shown.rows.with_columns({name: np.full(shown.rows.count, value) for name, value in held.items()})
        mean = shown.problem.evaluator.evaluate([mean_of(at.curve, shown.solution.link)], rows, at.values)[0]
        if shown.solution.link == "log":
            return shown.left * mean / shown.influence.fitted
        return shown.in_units(mean + shown.influence.residual, rows)


def _broken(found: Drawn, gap: float) -> Drawn:
    """The curve on an axis with a break: a short level stroke at zero, nothing in the gap, and then the rest."""
    rest = np.flatnonzero(found.x >= gap)
    if not (len(found.x) and found.x[0] == 0):
        return found
    index, blank = np.r_[0, 0, 0, rest], np.r_[1, 1, np.nan, np.ones(len(rest))]
    bands = [(label, alpha, ends[:, index] * blank) for label, alpha, ends in found.bands]
    return Drawn(np.r_[-0.25 * gap, 0.25 * gap, gap / 2, found.x[rest]], found.curve[index] * blank, bands)
