"""Numbers written to the digits that their uncertainty supports."""

from __future__ import annotations

import math
from decimal import Decimal

_ERROR_DIGITS = 2


def significant(value: float, digits: int = 5) -> str:
    if math.isnan(value):
        return "n/a"
    return _short_exponent(f"{value:.{digits}g}")


def to_uncertainty(value: float, error: float, reference: float | None = None) -> str:
    """The value down to the second digit of `error`. Values with the same `reference` share a power of ten."""
    reference = value if reference is None else reference
    if not (math.isfinite(value) and math.isfinite(reference) and 0 < error < math.inf):
        return significant(value, 15 if error == 0 else 8)
    leading = Decimal(f"{max(abs(reference), error):.14e}").adjusted()
    last = Decimal(f"{error:.{_ERROR_DIGITS - 1}e}").adjusted() - _ERROR_DIGITS + 1
    if last < leading - 14:  # An exact fit: the error is only rounding.
        return significant(value, _ERROR_DIGITS if value == error else 15)
    exponent = 0 if -4 <= leading <= 9 and last <= 3 else leading
    rounded = Decimal(repr(round(value, -last) + 0.0)).scaleb(-exponent)
    text = f"{rounded:.{max(exponent - last, 0)}f}"
    return f"{text}e{exponent}" if exponent else text


def interval_text(value: float, error: float, low: float, high: float) -> str:
    """Each end to the digits of the standard error, or of its own distance where that is of another size."""

    def written(end: float) -> str:
        distance = abs(end - value) / 2
        return to_uncertainty(end, error if 0.3 * error <= distance <= 30 * error or not error else distance, value)

    return "" if math.isnan(low) else f"{written(low)} to {written(high)}"


def with_error(value: float, error: float) -> str:
    if math.isnan(value) or not error > 0:
        return significant(value, 6)
    return f"{to_uncertainty(value, error)} ± {to_uncertainty(error, error, value)}"


def _short_exponent(text: str) -> str:
    mantissa, _, exponent = text.partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def probability(value: float) -> str:
    return "" if math.isnan(value) else "<1e-15" if value < 1e-15 else significant(value, 2)
