"""What the parameters of peaks may be."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from piazzi.errors import FormulaError
from piazzi.formula.model import Model
from piazzi.formula.peaks import is_uncounted, names_by_role, peaks_of
from piazzi.formula.shapes import limits_of
from piazzi.model.parameters import UNBOUNDED, Parameters, checked_interval

T = TypeVar("T")


def with_peak_limits(model: Model, given: Parameters) -> Parameters:
    """No width is negative, and eta is a share. A name without a number, such as sigma, stands for every peak's."""
    peaks, names = peaks_of(model), names_by_role(model)
    if is_uncounted(model):
        _refuse_single_peaks(model, given)

    def spread(option: Mapping[str, T]) -> dict[str, T]:
        common = {name: value for role, value in option.items() for name in names.get(role, ())}
        return common | {name: value for name, value in option.items() if name not in names}

    bounds = spread(given.bounds)
    for peak in peaks:
        for role, name in zip(peak.shape.widths, peak.names[2:], strict=True):
            least, most = limits_of(role)
            for key in {name, *(key for key in given.bounds if str(key).startswith(f"{name}["))}:  # A group's copy.
                low, high = checked_interval(key, bounds.get(key, UNBOUNDED))
                if not max(low, least) < min(high, most):
                    cause = f"The bounds of {key} are ({low:g}, {high:g}), but it lies between {least:g} and {most:g}."
                    raise FormulaError(cause, "Change them, or hold it with `fixed`.")
                bounds[key] = max(low, least), min(high, most)
    return given._replace(
        start=spread(given.start), bounds=bounds, fixed=spread(given.fixed), prior=spread(given.prior)
    )


def _refuse_single_peaks(model: Model, given: Parameters) -> None:
    for name in map(str, given.mentioned):
        role = name.rstrip("0123456789")
        if role != name and role in peaks_of(model)[0].shape.roles:
            remedy = f"Give the count in peaks(...), or write {role!r} for every peak."
            raise FormulaError(
                f"An option names {name!r}, but the peaks have no numbers until they are counted.", remedy
            )
    if "center" in given.fixed and "center" not in model.parameters:
        raise FormulaError("Peaks cannot be counted with their centres fixed.", "Give the count in peaks(...).")


def for_each_peak(uncounted: Model, counted: Model, given: Parameters) -> Parameters:
    """The options once there is a count: what they say of the one peak that stood for all, they say of each."""
    (first,), peaks = peaks_of(uncounted), peaks_of(counted)

    def copied(option: Mapping[str, T]) -> dict[str, T]:
        pairs = (pair for peak in peaks for pair in zip(first.names, peak.names, strict=True))
        return {**option, **{name: option[common] for common, name in pairs if common in option}}

    return given._replace(bounds=copied(given.bounds), fixed=copied(given.fixed), prior=copied(given.prior))
