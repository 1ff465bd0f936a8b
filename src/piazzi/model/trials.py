"""Which failures of a Python function only mark a trial as invalid, and which its author must see."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from piazzi.kernels.compile import Floats

_OUT_OF_DOMAIN = re.compile("domain|expected a|infs|nan|finite|bound|range|singular|positive|negative", re.IGNORECASE)

Arguments = tuple[Mapping[str, Floats], Mapping[str, Any]]  # The columns and the parameters, by name.


class Trials:
    """What the calls of one fit have shown of a function."""

    good: Arguments | None = None  # The first with which it gave a number.
    latest: tuple[tuple[str, ...], list[Any], Floats] | None = None  # Names, values and curve, as a descent ended.
    estimates: frozenset[float] = frozenset()  # Of the fit that is being used. They are no trial.
    excused: tuple[type, ...] = ()
    last_failure = ""

    def excuses(self, error: Exception, attempt: Callable[..., Any], arguments: Arguments) -> bool:
        """Whether the values alone caused this error of `attempt(*arguments)`, in a function that otherwise works.

        They did not if it has begun to fail where it once worked, as when it has used up a budget of calls;
        or if the error does not come again, as that of an alarm does not.
        """
        if isinstance(error, ArithmeticError) or (isinstance(error, ValueError) and _OUT_OF_DOMAIN.search(str(error))):
            return True
        if self.good is None or isinstance(error, StopIteration) or self.estimates.issuperset(arguments[1].values()):
            return False
        if type(error) not in self.excused and _works(attempt, arguments):
            return False
        if not _works(attempt, self.good):
            return False
        self.excused = tuple({*self.excused, type(error)})
        place = ", ".join(f"{name} = {value:.6g}" for name, value in arguments[1].items())
        self.last_failure = f"Trials at which the model function failed were passed over. At {place}: {error!r}"
        return True


def _works(attempt: Callable[..., Any], arguments: Arguments) -> bool:
    try:
        attempt(*arguments)
    except Exception:
        return False
    return True
