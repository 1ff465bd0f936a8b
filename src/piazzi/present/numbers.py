"""Numbers as reports write them."""

from __future__ import annotations

import math

from piazzi.inference.rounding import interval_text, significant, to_uncertainty, with_error

__all__ = ["interval_text", "probability", "significant", "to_uncertainty", "with_error"]


def probability(value: float) -> str:
    return "" if math.isnan(value) else "<1e-15" if value < 1e-15 else significant(value, 2)
