"""New responses for the fitted rows, drawn as each kind of fit says that they arose.

Where the scale is estimated, each resample is stretched by √(dof/χ²), as the true scale may have been.
That gives percentiles the width of Student's t, which they otherwise lack in small samples.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from piazzi.inference.diagnostics import influence
from piazzi.inference.readings import is_robust, noise_of, noise_scale
from piazzi.kernels.compile import Floats
from piazzi.model.problem import Problem
from piazzi.noise.families.families import LINKS
from piazzi.solve.solution import Solution

_FEWEST = 5  # Degrees of freedom below which residuals show nothing of the errors' shape, and normal ones serve.


class Population(NamedTuple):
    noise: str  # As `noise_of` names it, or "gaussian" where least squares draws normal errors.
    mean: Floats
    root_weight: Floats
    residual: Floats  # Restored to the size of errors. For least squares, weighted and in no row's order.
    scale: float
    dof: float  # Of the scale: infinite if it is known.
    quantile: float

    def stretches(self, random: np.random.Generator, count: int) -> Floats:
        if math.isinf(self.dof):
            return np.ones((count, 1))
        return np.sqrt(self.dof / np.maximum(random.chisquare(self.dof, (count, 1)), 1e-100))

    def errors(self, random: np.random.Generator, stretches: Floats) -> Floats:
        """(resamples, rows), on the scale of the left side."""
        shape = len(stretches), len(self.mean)
        if self.noise == "gaussian":
            errors = random.standard_normal(shape)
            errors *= self.scale / self.root_weight
        elif self.noise == "normal":
            errors = self.residual.take(random.integers(len(self.residual), size=shape))
            errors /= self.root_weight
        else:
            # Each row keeps its own residual, so an outlier stays one; the sign is drawn so as to keep the
            # quantile. Feng, He and Hu (2011), Biometrika 98(4), 995-999.
            below = random.random(shape) < self.quantile
            errors = np.where(below, -2 * self.quantile, 2 * (1 - self.quantile)) * self.residual
        errors *= stretches
        return errors

    def responses(self, random: np.random.Generator, stretches: Floats) -> Floats:
        if self.noise not in LINKS:
            drawn = self.errors(random, stretches)
            drawn += self.mean
            return drawn
        size = (self.root_weight / (self.scale * stretches)) ** 2  # The weight over the dispersion.
        if self.noise == "gamma":
            return np.maximum(random.gamma(size, self.mean / size), 1e-300)
        if self.noise == "poisson":
            return random.poisson(np.minimum(size * self.mean, 1e18)) / size
        trials = np.maximum(size.round(), 1.0)
        drawn = random.binomial(trials.astype(np.int64), self.mean) / trials
        # A fractional number of trials has no binomial, but a beta distribution has the same mean and variance.
        between = (size > 1) & (np.abs(size - trials) > 1e-6 * size) & (self.mean > 0) & (self.mean < 1)
        mean = np.broadcast_to(self.mean, size.shape)[between]
        drawn[between] = random.beta(mean * (size[between] - 1), (1 - mean) * (size[between] - 1))
        return drawn


def population_of(problem: Problem, solution: Solution, root_weight: Floats) -> Population:
    noise, quantile = noise_of(problem.settings), problem.settings.quantile or 0.5
    measures = influence(problem, solution)
    residual, leverage = measures.residual, measures.leverage
    if noise == "normal":
        residual = measures.standardised[np.isfinite(measures.standardised)]
        residual = residual - residual.mean() if len(residual) else residual
        size = math.sqrt(residual @ residual / max(len(residual), 1))
        if solution.known_scale or not size > 1e-6 or solution.dof < _FEWEST:
            noise = "gaussian"
        else:
            residual *= solution.scale / size
    elif noise in ("laplace", "quantile"):
        # The fit passes through some rows, whose errors are not really zero.
        sparsity = solution.scale / math.sqrt(quantile * (1 - quantile))
        residual = np.abs(residual) + leverage * sparsity * np.where(residual < 0, 1 - quantile, quantile) / root_weight
    elif noise not in LINKS:
        # An outlier pulls no harder for being further out, but would swamp the objective's digits.
        residual = np.minimum(
            np.abs(residual) / (1 - np.minimum(leverage, 0.9)), 1e3 * noise_scale(solution) / root_weight
        )
    dof = math.inf if solution.known_scale else solution.dof
    if is_robust(problem.settings):
        dof /= 2  # Residuals that stay in their rows estimate the spread about half as well as pooled ones.
    return Population(noise, measures.fitted, root_weight, residual, solution.scale, dof, quantile)
