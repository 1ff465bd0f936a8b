"""The gamma family, for positive responses whose errors are a fixed share of their mean."""

from __future__ import annotations

import math

import numpy as np

from piazzi.formula.graph import ONE, ZERO, Node, apply, parameter
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.model.problem import Problem
from piazzi.model.sums import totals
from piazzi.noise.base import NewMeans
from piazzi.noise.families.distributions import GAMMA, stirling_excess
from piazzi.noise.families.family import Family, ResponseSums, row_weight
from piazzi.solve.solution import Solution


class Gamma(Family):
    chosen_by, distribution = ('family="gamma"',), GAMMA

    @staticmethod
    def response_graphs(y: Node, weight: Node) -> ResponseSums:
        return ResponseSums(weight, weight * y, ZERO, ZERO, ONE)

    def loglik(self, problem: Problem, response: ResponseSums, deviance: float) -> float:
        """R takes the shape to be the total weight over the deviance."""
        dispersion, weight = self.options.dispersion, response.weight.item()
        if not (dispersion or deviance):
            return math.inf
        shape = 1 / dispersion if dispersion else weight / deviance
        excess = evaluate([stirling_excess(parameter("shape"))], values={"shape": shape}).item()
        logs = totals(problem, [row_weight(problem) * apply("log", problem.model.left)], {}).item()
        return weight * (math.log(shape) - excess) - shape * deviance / 2 - logs

    def simulate(self, random: np.random.Generator, mean: Floats, size: Floats) -> Floats:
        return np.maximum(random.gamma(size, mean / size), 1e-300)

    def reading_limits(
        self, solution: Solution, mean: NewMeans, root_weight: Floats, whole: bool
    ) -> tuple[Floats, Floats]:
        """A reading over its estimated mean follows F; and it may be anything that the mean may be."""
        from scipy import special

        tail = float(special.ndtr(-mean.critical))
        shapes = 2 * (root_weight / solution.scale) ** 2, np.minimum(2 * (mean.value / mean.error) ** 2, 1e12)
        low, high = (mean.value * special.fdtri(*shapes, chance) for chance in (tail, 1 - tail))
        return np.minimum(low, mean.low), np.maximum(high, mean.high)
