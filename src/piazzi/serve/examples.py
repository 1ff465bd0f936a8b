"""Simulated data for the page to open with, each with the choices that suit it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

import piazzi as pz

Example = tuple[dict[str, Any], dict[str, Any]]  # The columns, and the page's settings.


def _cooling(random: np.random.Generator) -> Example:
    minutes = np.arange(0, 64, 4)
    celsius = 21 + 68 * np.exp(-minutes / 17) + random.normal(0, 2.6, minutes.size)
    return {"minutes": minutes, "celsius": celsius.round(1)}, {"model": "celsius = room + excess*exp(-minutes/tau)"}


def _enzyme(random: np.random.Generator) -> Example:
    conc, treated = np.tile([0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 1.1], 4), np.repeat([False, True], 14)
    rate = np.where(treated, 210, 155) * conc / (0.07 + conc) + random.normal(0, 7, conc.size)
    columns = {"conc": conc, "rate": rate.round(1), "state": np.where(treated, "treated", "control")}
    return columns, {"model": "rate = Vm*conc/(K + conc)", "by": "state", "shared": "K"}


def _spectral_line(random: np.random.Generator) -> Example:
    nm = np.linspace(646, 666, 81)
    counts = random.poisson(14 + 110 * np.exp(-((nm - 656.3) ** 2) / (2 * 1.6**2)))
    return {"nm": nm, "counts": counts}, {"model": "gaussian_offset", "errors": "poisson"}


def _pendulum(random: np.random.Generator) -> Example:
    seconds = np.linspace(0, 12, 151).round(2)
    angle = 14 * np.exp(-seconds / 5) * np.sin(3.1 * seconds + 1.2) + random.normal(0, 0.6, seconds.size)
    return {"seconds": seconds, "angle": angle.round(2)}, {"model": "damped_sine"}


def _exam(random: np.random.Generator) -> Example:
    hours = np.sort(random.uniform(0, 20, 70)).round(1)
    passed = random.random(hours.size) < 1 / (1 + np.exp(-(hours - 9) / 2.2))
    return {"hours": hours, "passed": passed.astype(int)}, {"model": "passed ~ hours", "errors": "binomial"}


EXAMPLES: dict[str, Callable[[np.random.Generator], Example]] = {
    "Cooling tea": _cooling,
    "Enzyme, two groups": _enzyme,
    "Spectral line, counts": _spectral_line,
    "Pendulum": _pendulum,
    "Pass or fail": _exam,
}


def example(name: str) -> tuple[bytes, dict[str, Any]]:
    """A CSV file, and the page's settings for it."""
    if name not in EXAMPLES:
        raise pz.DataError(f"There is no example {name!r}.", "Choose one from the menu.")
    columns, opening = EXAMPLES[name](np.random.default_rng(1801))
    return pl.DataFrame(columns).write_csv().encode(), opening
