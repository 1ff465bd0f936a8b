"""Normal errors, minimised by a named textbook algorithm."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from piazzi.kernels.compile import Floats
from piazzi.model.baseline import Baseline
from piazzi.model.problem import Problem
from piazzi.noise.normal import Normal
from piazzi.solve.objective import Objective
from piazzi.solve.optimum import Optimum
from piazzi.solve.textbook import path_of, textbook_optimum


class Textbook(Normal):
    chosen_by = tuple(f'method="{method}"' for method in ("qr", "svd", "normal", "newton", "gradient"))
    takes = ("sigma", "weights")
    streams = batches = False

    @property
    def name(self) -> str:
        return f'method="{self.options.method}"'

    def optimum(self, problem: Problem, baseline: Baseline) -> Optimum:
        return textbook_optimum(problem, baseline, self.options.method)

    def path(self, problem: Problem, objective: Objective, start: Floats) -> Iterator[Floats]:
        values = objective.named(start)
        for at in itertools.islice(
            path_of(problem, self.options.method, np.array([values[n] for n in problem.free])), 300
        ):
            yield objective.point(at.values)
