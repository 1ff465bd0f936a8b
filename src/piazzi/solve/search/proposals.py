"""Draw trial points for the search."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from piazzi.formula.calculus import is_opaque
from piazzi.formula.graph import Node, column, columns_in, parameters_in
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.passes import evaluate, evaluate_tape
from piazzi.kernels.rows import Rows
from piazzi.kernels.tape import make_tape
from piazzi.model.problem import Problem
from piazzi.solve.objective import Objective
from piazzi.solve.search.magnitudes import Magnitudes
from piazzi.solve.search.periodogram import ANY, Band, Spectrum, draw_phases, spectrum, wave_vectors
from piazzi.solve.search.sites import RANDOM, Recipe, random_column, recipes, row_column
from piazzi.solve.search.waves import aimed, band_of, wave_arguments, without_each_wave

_MOST_WAVES = 4


class Proposer:
    """Draws from the recipes of `sites`, at rows of `sample`, which are in the order of the predictors.

    Periodograms are taken of the `record`, which may be longer.
    """

    def __init__(self, problem: Problem, objective: Objective, sample: Rows, record: Rows, rng: np.random.Generator):
        self.model, self.weight, self.evaluate = problem.model, problem.root_weight, problem.evaluator.evaluate
        self.objective, self.sample, self.record, self.rng = objective, sample, record, rng
        layout, self.sampled = objective.layout, record.count < problem.rows.count
        self.names = layout.nonlinear
        self.moderate = False  # Whether blind draws keep to positive values, of the sizes that the data most suggests.
        self.recipes: tuple[Recipe, ...] = ()
        system, self.magnitudes = self.model.own_system, None
        guide = system.explicit if system and system.stages else self.model.curve
        if system and self.names and not system.surface and (system.stages or self.model.is_stacked):
            held = dict(zip(layout.slots[len(layout.free) :], objective.held, strict=True))
            self.magnitudes = Magnitudes(system, layout.free, held, sample)
        if guide and not is_opaque(guide):
            self.recipes = recipes(guide, self.model.left, layout.free[: layout.linear], self.names)
            self.axes = {
                r.name: (r.angle, band_of(guide, r.name, r.angle, problem.parameters, sample))
                for r in self.recipes
                if r.angle
            }
        else:
            self.axes = {name: (column(name), ANY) for name in self.model.predictors[: not system]}
        self.spectra: dict[tuple[Node, Band], list[Spectrum]] = {axis: [] for axis in self.axes.values()}
        self.waves = wave_arguments(guide or self.model.curve, self.names)
        self.vectors: list[Floats] = []
        self.data = np.array([sample[name] for name in self.model.columns])
        self.ends = {a: np.argsort(evaluate([a], sample)[0])[[-1, 0]] for a, _ in self.spectra}
        self.salience = np.arange(1.0, sample.count + 1)
        self.attend(None)

    def attend(self, values: Mapping[str, float] | None) -> None:
        """Favour the rows and frequencies that the curve with these values leaves unexplained."""
        if self.magnitudes and not self.recipes:
            return
        signal = self.model.left if values is None else self.weight * (self.model.left - self.model.curve)
        misfit = self.evaluate([signal], self.sample, values or {})[0]
        with np.errstate(all="ignore"):
            misfit = np.abs(misfit - (np.median(misfit) if values is None else 0.0))
            shares = (misfit / misfit.max()) ** 2
        if np.isfinite(shares).all():
            self.salience = shares.cumsum()
        for axis, found in self.spectra.items():
            found[1:] = [self._spectrum(*axis, signal, values or {})]
            if values and found[-1].wide:  # A wave's near aliases are told apart only once the other terms are out.
                names = tuple(name for name, own in self.axes.items() if own == axis)
                for rest in without_each_wave(self.model.curve, names)[:_MOST_WAVES]:
                    found.append(self._spectrum(*axis, self.weight * (self.model.left - rest), values))
        if self.waves:
            *places, residuals = self.evaluate(
                [*map(column, columns_in(*self.waves)), signal], self.record, values or {}
            )
            self.vectors[1:] = [wave_vectors(np.array(places), residuals)]

    def _spectrum(self, angle: Node, band: Band, signal: Node, values: Mapping[str, float]) -> Spectrum:
        """Of the record, in phases across the sample."""
        along, residuals = self.evaluate([angle, signal], self.record, values)
        with np.errstate(all="ignore"):
            whole = spectrum(along, residuals, band, self.sampled)
            part = float(np.ptp(evaluate([angle], self.sample)[0]) / np.ptp(along))
        return Spectrum(whole.peaks * part, whole.nyquist * part, whole.wide) if 0 < part <= 1 else whole

    def draw(self, keep: Floats) -> Floats:
        """A point for each column of `keep` (nonlinear parameters, draws), which is NaN where a value is wanted."""
        layout, count = self.objective.layout, keep.shape[1]
        drawn = (
            self._from_recipes(keep)
            if self.recipes
            else keep.copy()
            if self.magnitudes or not len(keep)
            else self._blind(keep)
        )
        if self.magnitudes:
            part = slice(None, None, 2 if self.recipes else 1)
            sized = self.magnitudes.draw(keep[:, part].shape[1], self.rng)[layout.linear :]
            drawn[:, part] = np.where(np.isnan(keep[:, part]), sized, keep[:, part])
        if self.objective.box is not layout.open_box:
            self._into_bounds(drawn)
        points = np.zeros((count, len(layout.slots)))
        points[:, layout.linear : len(layout.free)], points[:, len(layout.free) :] = drawn.T, self.objective.held
        self.objective.clip(points)
        for argument in self.waves:
            self._aim(argument, points, keep)
        return points

    def _aim(self, argument: Node, points: Floats, keep: Floats) -> None:
        """Turn half of the draws of this wave to a peak of the joint periodogram, or for sin² to half of it."""
        own = np.isin(self.names, parameters_in(argument))
        chosen = np.flatnonzero(np.isnan(keep[own]).all(axis=0) & (self.rng.random(len(points)) < 0.5))
        peaks = self.vectors[self.rng.integers(len(self.vectors))]
        vectors = peaks[(self.rng.random(len(chosen)) ** 3 * len(peaks)).astype(np.int64)]
        vectors *= self.rng.choice([1, -1, 1, -1, 0.5, -0.5], (len(chosen), 1))
        slopes = dict(zip(columns_in(*self.waves), vectors.T, strict=True))
        points[chosen] = aimed(self.objective, argument, points[chosen], slopes)

    def related(self) -> np.ndarray:
        """related[i, j]: parameter j is drawn given i, so that a new i usually wants a new j."""
        related = np.eye(len(self.names), dtype=bool)
        for recipe in self.recipes:
            if recipe.parent >= 0:
                related[:, self.names.index(recipe.name)] |= related[
                    :, self.names.index(self.recipes[recipe.parent].name)
                ]
        return related

    def _rows(self, count: int) -> Integers:
        """Two rows per parameter and draw, (parameters, 2, draws).

        Rows lie near related ones at every scale, from next door to across the data. That makes
        narrow features as likely as broad ones.
        """
        k, n = len(self.names), self.sample.count
        anywhere, choice, reach = self.rng.random((3, k, 2, count))
        salient = np.searchsorted(self.salience, anywhere[:, 0] * self.salience[-1])
        rows = (anywhere * n).astype(np.int64)
        rows[:, 0] = np.where(choice[:, 0] > 0.55, salient, rows[:, 0])
        if len(self.model.predictors) > 1:  # The coordinates of one feature come from one row.
            rows[:, 0] = np.where(choice[0, 1] > 0.5, rows[0, 0], rows[:, 0])
        hops = (n ** np.abs(2 * reach - 1) * np.sign(reach - 0.5)).astype(np.int64)
        for j, recipe in enumerate(self.recipes):
            if recipe.parent >= 0:
                rows[j, 0] = np.where(
                    choice[j, 0] < 0.6, _reflect(rows[recipe.parent, 0] + hops[j, 0], n), anywhere[j, 0] * n
                )
        rows[:, 1] = np.where(choice[:, 1] < 0.25, _reflect(rows[:, 0] + hops[:, 1], n), rows[:, 1])
        return rows

    def _from_recipes(self, keep: Floats) -> Floats:
        k, count = keep.shape
        uniform, normal = self.rng.random((4, k, count)), self.rng.standard_normal((k, count))
        sign, size = np.where(uniform[2] < 0.5, -1.0, 1.0), np.exp(1.3 * normal)
        rows, columns = self._rows(count), {}
        for j, recipe in enumerate(self.recipes):
            phase = size[j]
            if recipe.angle:
                phase, rows[j] = (
                    draw_phases(self.spectra[self.axes[recipe.name]], count, self.rng),
                    self.ends[recipe.angle][:, None],
                )
            broad, kept = np.exp(28 * (uniform[3, j] - 0.5)), keep[self.names.index(recipe.name)]
            for kind, values in zip(
                RANDOM, (uniform[0, j], uniform[1, j], sign[j], size[j], broad, phase, kept), strict=True
            ):
                columns[random_column(recipe.name, kind)] = values
            for name, pair in zip(self.model.columns, self.data[:, rows[j]], strict=True):
                columns[row_column(recipe.name, 0, name)], columns[row_column(recipe.name, 1, name)] = pair
        graphs = {recipe.name: recipe.graph for recipe in self.recipes}
        layout = self.objective.layout
        tape = make_tape(tuple(graphs[name] for name in self.names), layout.slots[len(layout.free) :], tuple(columns))
        return evaluate_tape(tape, np.array(self.objective.held, dtype=np.float64), Rows(columns, count))

    def _blind(self, keep: Floats) -> Floats:
        """With no graph to read, each parameter may be a place, a width, a rate, a height or a pure number."""
        rng, shape = self.rng, keep.shape
        rows = self._rows(shape[1])
        which = rng.integers(min(1, len(self.data) - 1), len(self.data), size=shape)
        place, gap = self.data[which, rows[:, 0]], np.abs(self.data[which, rows[:, 0]] - self.data[which, rows[:, 1]])
        height = self.data[0, rows[:, 0]]
        with np.errstate(all="ignore"):
            if self.moderate:
                gap = np.ptp(self.data, axis=1)[which] * np.exp(-3.5 * rng.random(shape))
                size, scales = np.exp(rng.uniform(-1.2, 1.2, shape)), [gap, 1 / gap, np.abs(height)] * 2
                choices = [place, place, *(scale * size for scale in (*scales, 1.0, 1.0, 0.2))]
            else:
                size = np.exp(rng.standard_normal(shape))
                scales = [gap, 1 / gap, gap, 1 / gap, place, 1 / place, height, np.ones(shape), np.ones(shape), size**6]
                choices = [place, place, *(s * size * np.where(rng.random(shape) < 0.2, -1, 1) for s in scales)]
                for (angle, _), spectra in self.spectra.items():
                    rate = draw_phases(spectra, keep.size, rng).reshape(shape) / np.ptp(self.sample[angle.name])
                    choices += [rate, rate / (2 * math.pi), 2 * math.pi / rate]
        drawn = np.choose(rng.integers(len(choices), size=shape), choices)
        return np.where(np.isnan(keep), np.where(np.isfinite(drawn), drawn, size), keep)

    def mildest_first(self, points: Floats) -> Floats:
        """In the order of their most extreme value, where a negative one counts as a thousand times more so."""
        layout = self.objective.layout
        values = points[:, layout.linear : len(layout.free)]
        with np.errstate(divide="ignore"):
            extremes = np.abs(np.log10(np.abs(values))) + 3 * (values < 0)
        return points[np.argsort(extremes.max(axis=1, initial=0.0), kind="stable")]

    def _into_bounds(self, drawn: Floats) -> None:
        """Mirror what is outside the bounds, since a sign is often all that was wrong; or else draw within them."""
        low, high = self.objective.box[0, :, self.objective.layout.linear :, None]
        share = self.rng.random(drawn.shape)
        with np.errstate(all="ignore"):
            within = np.where(np.isfinite(high - low), low + share * (high - low), np.nan)
            within = np.where((low > 0) & (high < np.inf) & (share[:, ::-1] < 0.5), low * (high / low) ** share, within)
            mirrored = np.where(drawn < low, 2 * low - drawn, 2 * high - drawn)
        outside, usable = (
            (drawn < low) | (drawn > high),
            (low <= mirrored) & (mirrored <= high) & (np.isnan(within) | (share < 0.3)),
        )
        drawn[outside] = np.where(usable, mirrored, within)[outside]


def _reflect(rows: Integers, count: int) -> Integers:
    return np.clip(count - 1 - np.abs(count - 1 - np.abs(rows)), 0, count - 1)
