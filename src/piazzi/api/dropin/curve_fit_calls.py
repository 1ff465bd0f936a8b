"""Call a function as SciPy does, where it could tell the difference, and report progress to a `callback`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piazzi.errors import FitError
from piazzi.kernels.compile import Floats
from piazzi.model.functions import argument_names

_GAIN = 1e-3  # Of the cost. A step that only measures a slope gains far less.


class CallbackError(BaseException):
    """Carries what a callback raised past the solvers, which would take some errors for an invalid trial."""


class Watcher:
    """Gives the callback each trial that is clearly the best so far. `measure` gives the residuals and their cost."""

    def __init__(self, callback: Callable[..., Any], measure: Callable[[Any], tuple[Floats, float]]) -> None:
        self._callback, self._measure = callback, measure
        self._wants_result = sum(argument_names(callback), ()) == ("intermediate_result",)
        self._best, self._calls, self._reports = math.inf, 0, 0

    def see(self, values: Sequence[float], curve: Floats) -> None:
        residuals, cost = self._measure(curve)
        self._calls += 1
        if cost < (1 - _GAIN) * self._best:
            self._report(values, residuals, cost)

    def finish(self, optimum: Floats, curve: Floats) -> None:
        self._report(optimum, *self._measure(curve))

    def _report(self, values: Any, residuals: Floats, cost: float) -> None:
        from scipy.optimize import OptimizeResult

        self._best, self._reports, x = cost, self._reports + 1, np.array(values)
        result = OptimizeResult(x=x, fun=residuals, cost=cost / 2, nit=self._reports, nfev=self._calls)
        try:
            self._callback(intermediate_result=result) if self._wants_result else self._callback(x)
        except StopIteration:
            cause = "Optimal parameters not found: the callback raised StopIteration."
            raise CallbackError(FitError(cause, "Let it return, for the fit to finish.")) from None
        except Exception as error:
            raise CallbackError(error) from None


class WholeCall:
    """A function that is given every point, in a `series` if xdata was one, and never the same values twice running."""

    def __init__(self, function: Callable[..., Any], series: Any, watcher: Watcher | None = None) -> None:
        self._function, self._series, self._watcher = function, series, watcher
        self._last: tuple[Any, Any] = None, None

    def __call__(self, x: Any, *values: float) -> Any:
        known, result = self._last
        if values != known:
            self._last = None, None  # It may fail.
            result = np.array(self._function(x if self._series is None else self._series, *values))
            self._last = values, result
            if self._watcher:
                self._watcher.see(values, result)
        return result
