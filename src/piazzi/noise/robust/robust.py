"""What the robust noise models share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.graph import Node
from piazzi.kernels.compile import Floats
from piazzi.model.baseline import Baseline
from piazzi.model.domain import refuse_not_finite
from piazzi.model.parameters import Names, Values
from piazzi.model.problem import Problem
from piazzi.noise.base import Noise
from piazzi.noise.robust.reweighting import on_curve, rounding_floor
from piazzi.solve.centred import Centred, centred_problem
from piazzi.solve.nonlinear import best_optimum
from piazzi.solve.objective import Objective
from piazzi.solve.optimum import Finding, Optimum
from piazzi.solve.solution import Solution


class Examined(NamedTuple):
    values: Values
    idle: Names = ()  # Parameters that have no effect there.
    rivals: tuple[Finding, ...] = ()
    turned: Names = ()  # Those at a bound of 0, which may be where the model turns.
    lost: Names = ()
    runaways: int = 0

    def optimum_at(self, centred: Centred, values: Values, informative: Problem | None = None) -> Optimum:
        """`Centred.optimum_at`, with what is known of the parameters."""
        optimum = centred.optimum_at(values, informative, self.idle, self.turned)
        return optimum._replace(lost=self.lost, runaways=self.runaways)


class Robust(Noise):
    streams = rankable = False
    resistant = True
    has_scores = False

    def solve(self, problem: Problem, baseline: Baseline) -> Solution:
        problem.require_room("A robust fit")
        centred, ones = centred_problem(problem), dict.fromkeys(problem.free, 1.0)
        with np.errstate(all="ignore"):
            if problem.is_linear and not np.isfinite(centred.problem.residuals(ones)).all():
                refuse_not_finite(problem, [problem.model.curve], ones | dict(problem.parameters.fixed), "The model")
            return self.solve_centred(centred, baseline, rounding_floor(problem))

    def solve_centred(self, centred: Centred, baseline: Baseline, floor: float) -> Solution:
        """`floor` is the size of a residual that is only rounding."""
        raise NotImplementedError

    def row_weights(self, problem: Problem, curve: Node) -> tuple[Node, Node]:
        return problem.root_weight, problem.root_weight


def examined(problem: Problem, objective: Objective, best: Values, others: list[Values], scale: float) -> Examined:
    """A curved model's best true minimum, with its steps placed. Raises FitError if it has run away."""
    residuals = problem.residuals(best)
    others = [v for v in others if np.median(np.abs(problem.residuals(v) - residuals)) > 1e-3 * scale]
    optimum = best_optimum(problem, objective, [best, *others])
    idle = tuple(name for name, norm in zip(optimum.user.free, optimum.user.norms, strict=True) if not norm)
    rivals = tuple(f for f in optimum.findings if f.code == "rival_optimum")
    turned = tuple(name for name in optimum.at_bounds if optimum.user.values[name] == 0)
    return Examined(optimum.user.values, idle, rivals, turned, optimum.lost, optimum.runaways)


def without_rounding(problem: Problem, residuals: Floats, floor: float) -> Floats:
    return np.where(on_curve(problem, residuals, floor), 0.0, residuals)


def no_convergence() -> FitError:
    return FitError(
        "The robust fit did not converge, and may have no finite optimum.",
        "Give values in `start`, limit them with `bounds`, or use a simpler model.",
    )
