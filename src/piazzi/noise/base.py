"""What every noise model answers. The defaults need only `loss`, so a subclass overrides what it knows better."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from piazzi.data.cleaning import Weights
from piazzi.errors import FormulaError
from piazzi.formula.graph import ONE, ZERO, Node
from piazzi.formula.model import Model
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import lengths
from piazzi.model.baseline import Baseline
from piazzi.model.loss import Loss, squares
from piazzi.model.parameters import UNBOUNDED, Names
from piazzi.model.penalty import penalty_rows
from piazzi.model.problem import Problem, weighted_residual
from piazzi.model.sums import totals
from piazzi.noise.assumptions.serial import dependence
from piazzi.noise.evidence import Check, Evidence, Scatter
from piazzi.noise.resampling import Influence, Resampler, wild_resampler
from piazzi.solve.centred import centred_problem
from piazzi.solve.general import believed_starts, general_optimum, least_squares_starts
from piazzi.solve.objective import Objective, objective_of
from piazzi.solve.optimum import Optimum
from piazzi.solve.solution import Errors, Solution, solution_at


class NoiseOptions(NamedTuple):
    """The options that choose a noise model or tune it. Plain values only, so that a saved fit can hold them."""

    family: str = "normal"
    loss: str = "squared"
    method: str = "auto"
    df: float | None = None
    dispersion: float | None = None
    quantile: float | None = None
    firth: bool = False
    x_sigma: Mapping[str, Weights] = {}
    correlation: str | None = None
    covariance: bool = False  # Whether `sigma` was a matrix.
    errors: str | None = None
    lags: int | None = None
    cluster: str | None = None  # A column.

    @property
    def is_sandwich(self) -> bool:
        return bool(self.errors or self.cluster)

    @property
    def is_ordered(self) -> bool:
        """Whether the order of the rows matters."""
        return bool(self.correlation) or self.errors == "HAC"


class NewMeans(NamedTuple):
    """The fitted mean at new rows."""

    value: Floats
    error: Floats  # Its standard error.
    low: Floats  # Its confidence interval.
    high: Floats
    critical: float  # How many standard errors that reaches.


@dataclass(frozen=True)
class Noise:
    """An assumption about the errors. Options are spelt here as the user gives them: `df`, or `loss="huber"`."""

    options: NoiseOptions = field(default_factory=NoiseOptions)

    chosen_by: ClassVar[Names] = ()  # Any of these options selects it.
    takes: ClassVar[Names] = ("sigma", "weights", "bounds")  # Besides `start`, `fixed` and `seed`, which all take.
    needs: ClassVar[Names] = ()

    streams: ClassVar[bool] = True  # It can be fitted by passes over rows that are read in batches.
    batches: ClassVar[bool] = False  # The minimum of `loss` is its optimum, and `scatter` gives its errors.
    quadratic: ClassVar[bool] = False  # It minimises the plain sum of squares.
    correlated: ClassVar[bool] = False  # It minimises that of the residuals after whitening.
    has_scores: ClassVar[bool] = True  # The rows' scores under `loss` make a sandwich estimate of the covariance.
    resistant: ClassVar[bool] = False  # Outliers sway neither its scale nor its covariance.
    rankable: ClassVar[bool] = True  # Its likelihood is smooth enough for discovery.
    discrete: ClassVar[bool] = False  # Its likelihood is a probability, not a density.
    support: ClassVar[tuple[float, float]] = UNBOUNDED  # The range of its mean.

    def has_rough_errors(self, problem: Problem) -> bool:
        """Whether so few rows set the standard errors that neither Wald's intervals nor the profile's hold alone."""
        return False

    @property
    def name(self) -> str:
        """The option that selected it, for messages."""
        return self.chosen_by[0] if self.chosen_by else "least squares"

    @property
    def is_probability(self) -> bool:
        """Whether the mean is the chance of an event, so that a response may be two labels."""
        return self.support == (0, 1)

    def link(self, model: Model) -> str:
        """From the mean to the model's right side."""
        return "identity"

    def loss(self, problem: Problem, curve: Node) -> Loss:
        """For this right side. Its term is -2·log-likelihood, and its weight the root of the information."""
        raise NotImplementedError

    def variance(self, mean: Node) -> Node:
        """V(μ): a row's variance is this, times the square of the scale, divided by its weight."""
        return ONE

    def cost_name(self, problem: Problem) -> str:
        return "loss"

    # Fitting

    def validate(self, problem: Problem) -> None:
        """Refuse a model or a response that this noise cannot have."""

    def solve(self, problem: Problem, baseline: Baseline) -> Solution:
        return self.solution(problem, self.optimum(problem, baseline), baseline)

    def optimum(self, problem: Problem, baseline: Baseline) -> Optimum:
        centred = centred_problem(problem)
        moved = centred.problem
        objective = objective_of(moved, self.loss(moved, moved.model.curve), penalty=centred.penalty(1.0))
        return centred.for_user(general_optimum(moved, objective, least_squares_starts(moved) + believed_starts(moved)))

    def solution(self, problem: Problem, optimum: Optimum, baseline: Baseline) -> Solution:
        at, errors = optimum.working, Errors(1.0, True, "from the expected information")
        residual = weighted_residual(problem.model.left, at.curve, problem.root_weight)
        rss, cost = totals(
            problem, [residual * residual, self.loss(problem, at.curve).term or ZERO], at.values
        ).tolist()
        return solution_at(problem, optimum, baseline, errors, rss, baseline.log_weight - cost / 2, scales=0)

    # Batches and joint fits

    def losses(self, problem: Problem) -> tuple[Loss, Loss]:
        """The loss that descents end on, and a sum of squares on which starts are tried."""
        model = problem.model
        return self.loss(problem, model.curve), squares(model.left, model.curve, problem.root_weight)

    def certainty(self, problem: Problem, curve: Node) -> Node:
        """1 in the rows that this right side predicts with next to no doubt, which may be a sign of separation."""
        return ZERO

    def scatter(self, evidence: Evidence) -> Scatter:
        return Scatter(np.ones(len(evidence.dof)), np.zeros(len(evidence.dof), dtype=bool))

    # The verdict

    def null_cost(self, evidence: Evidence, tss: Floats) -> Floats:
        """The cost of a constant mean."""
        return tss

    def checks(self, evidence: Evidence, null_cost: Floats, dispersion: Floats) -> Iterable[Check]:
        """The tests that `solution` left until they are asked for. Each curve has some degrees of freedom."""
        return dependence(evidence)

    # Inference

    def objective(self, problem: Problem, solution: Solution) -> Objective | None:
        """What was minimised, in the user's parameters. A rise of `solution.scale`² is one unit of χ².

        None if the fit has no scale to measure a rise by.
        """
        return objective_of(
            problem, self.loss(problem, problem.model.curve), penalty=penalty_rows(problem, solution.scale)
        )

    def path(self, problem: Problem, objective: Objective, start: Floats) -> Iterator[Floats]:
        """Each point that a descent visits. The solver keeps no trail, so it is stopped after 1, 2, 3... iterations."""
        yield start
        for limit in range(1, 60 if problem.rows.count < 50_000 else 6):
            yield objective.minimise(start, limit, 1e-8).values

    def row_weights(self, problem: Problem, curve: Node) -> tuple[Node, Node]:
        """What a residual is multiplied by, apart from V(μ); and what a row of the Jacobian is, for its leverage."""
        return problem.root_weight, self.loss(problem, curve).weight

    def resampler(self, solution: Solution, rows: Influence, root_weight: Floats) -> Resampler:
        # An outlier pulls no harder for being further out, but would swamp the objective's digits.
        sizes = np.abs(rows.residual) / (1 - np.minimum(rows.leverage, 0.9))
        return wild_resampler(solution, rows.fitted, np.minimum(sizes, 1e3 * solution.noise_scale / root_weight))

    def draws(self, problem: Problem, solution: Solution, rows: Influence, root_weight: Floats) -> Resampler:
        """`resampler`, with any correlation between the rows."""
        return self.resampler(solution, rows, root_weight)

    def whitened(self, problem: Problem, solution: Solution) -> Floats | None:
        """The Jacobian times the root, and the residual, where no weight makes the rows independent and alike."""
        return None

    def reading_reach(self, solution: Solution, critical: float) -> float:
        """How far a new reading of unit weight may fall, where a normal one would reach `critical` deviations."""
        raise FormulaError(f"{self.name} assumes no distribution for a new reading.", 'Use kind="confidence".')

    def reading_deviation(self, solution: Solution, mean: Floats) -> Floats | float:
        """The standard deviation of a new reading of unit weight."""
        return self.reading_reach(solution, 1.0)

    def reading_limits(
        self, solution: Solution, mean: NewMeans, root_weight: Floats, whole: bool
    ) -> tuple[Floats, Floats]:
        """The interval for new readings. If `whole`, the limits of a count are whole numbers."""
        parts = np.empty((2, len(mean.error)))
        np.multiply(mean.critical, mean.error, out=parts[0])
        np.divide(self.reading_reach(solution, mean.critical), root_weight, out=parts[1])
        reach = lengths(parts)
        return np.subtract(mean.value, reach, out=parts[0]), np.add(mean.value, reach, out=parts[1])
