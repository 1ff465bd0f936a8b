"""Fits that outliers cannot spoil: absolute, quantile, Huber and bisquare losses, and Student's t."""

from piazzi.solve.robust.fitting import fit_robust
from piazzi.solve.robust.profile import robust_surface

__all__ = ["fit_robust", "robust_surface"]
