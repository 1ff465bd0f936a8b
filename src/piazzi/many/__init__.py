"""Many curves: fitted apart by `fit_many`, or together, with shared parameters, by `joint`."""

from piazzi.many.front import fit_many
from piazzi.many.result import Fits

__all__ = ["Fits", "fit_many"]
