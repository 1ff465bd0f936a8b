"""Simulated data for the page to open with, each with the choices that suit it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

import piazzi as pz
from piazzi.serve.messages import Job
from piazzi.serve.sources import source_of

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
    return {"nm": nm, "counts": counts}, {"model": "gaussian_offset", "noise": "poisson"}


def _pendulum(random: np.random.Generator) -> Example:
    seconds = np.linspace(0, 12, 151).round(2)
    angle = 14 * np.exp(-seconds / 5) * np.sin(3.1 * seconds + 1.2) + random.normal(0, 0.6, seconds.size)
    return {"seconds": seconds, "angle": angle.round(2)}, {"model": "damped_sine"}


def _exam(random: np.random.Generator) -> Example:
    hours = np.sort(random.uniform(0, 20, 70)).round(1)
    passed = random.random(hours.size) < 1 / (1 + np.exp(-(hours - 9) / 2.2))
    return {"hours": hours, "passed": passed.astype(int)}, {"model": "passed ~ hours", "noise": "binomial"}


def _reaction(random: np.random.Generator) -> Example:
    t = np.linspace(0, 12, 19).round(2)
    a, b = 100 * np.exp(-0.6 * t), 100 * 0.6 / (0.6 - 0.2) * (np.exp(-0.2 * t) - np.exp(-0.6 * t))
    columns = {"t": t, "A": random.normal(a, 2).round(1), "B": random.normal(b, 2).round(1)}
    return columns, {"model": "dA/dt = -k1*A\ndB/dt = k1*A - k2*B\ndC/dt = k2*B\nB(0) = 0; C(0) = 0", "y": "B"}


def _circle(random: np.random.Generator) -> Example:
    angle = np.sort(random.uniform(0, 5, 30))
    x, y = random.normal([3 + 5 * np.cos(angle), 1 + 5 * np.sin(angle)], 0.15).round(2)
    return {"x": x, "y": y}, {"model": "(x - a)^2 + (y - b)^2 = r^2"}


def _pipes(random: np.random.Generator) -> Example:
    pressure, radius, length = random.uniform(1, 3, (3, 80)).round(2)
    flow = random.normal(0.39 * pressure * radius**4 / length, 0.1).round(2)
    columns = {"pressure": pressure, "radius": radius, "length": length, "flow": flow}
    opening = {"model": "flow ~ pressure + radius + length", "x": "radius", "y": "flow"}
    return columns, opening | {"finding": True, "candidates": ["pressure", "radius", "length"]}


def _assay(random: np.random.Generator) -> Example:
    conc = np.array([0, 3, 10, 30, 100, 300, 1000, 3000])
    wells = random.normal(0.06 + 2.6 * conc**1.1 / (180**1.1 + conc**1.1), 0.035, (3, conc.size)).round(3)
    unknowns = "S1\t0.292\t0.276\nS2\t0.967\t0.945\nS3\t1.816\t1.852\nS4\t2.95"
    opening = {"model": "dose_response", "replicates": ["OD2", "OD3"], "unknowns": unknowns}
    return {"conc": conc, "OD1": wells[0], "OD2": wells[1], "OD3": wells[2]}, opening


def _spring(random: np.random.Generator) -> Example:
    mm = np.linspace(0.25, 10, 40)
    newtons = random.normal(np.where(mm < 5, 12 * mm, 60 + 18 * (1 - np.exp(-(mm - 5) / 1.5))), 0.9).round(1)
    return {"mm": mm, "newtons": newtons}, {"model": "line", "range": {"column": "mm", "low": "0", "high": "4.9"}}


def _spectrum(random: np.random.Generator) -> Example:
    shift = np.arange(1250, 1700, 2)
    bands = sum(
        h * np.exp(-((shift - c) ** 2) / (2 * w**2)) for c, h, w in [(1340, 60, 14), (1378, 38, 12), (1590, 95, 16)]
    )
    signal = random.normal(bands + 0.02 * shift - 10, 1.5).round(1)
    return {"shift": shift, "signal": signal}, {"model": "peaks(gaussian) + line"}


def _incomes(random: np.random.Generator) -> Example:
    income = np.sort(10 + random.exponential(25, 120)).round(1)
    spending = (5 + 0.6 * income + random.normal(0, 0.08 * income)).round(1)
    return {"income": income, "spending": spending}, {"model": "spending ~ income"}


def _chord(random: np.random.Generator) -> Example:
    t = np.sort(random.uniform(0, 20, 4000)).round(4)
    level = sum(np.exp(-t / 15) * np.sin(w * t + w) for w in (3.1, 3.9, 4.7, 6.2, 7.8, 9.4))
    model = "level = " + " + ".join(f"a{k}*exp(-t/d{k})*sin(w{k}*t + p{k})" for k in range(1, 7))
    return {"t": t, "level": random.normal(level, 0.3).round(3)}, {"model": model}


EXAMPLES: dict[str, Callable[[np.random.Generator], Example]] = {
    "Cooling tea": _cooling,
    "Enzyme, two groups": _enzyme,
    "Spectral line, counts": _spectral_line,
    "Pendulum": _pendulum,
    "Pass or fail": _exam,
    "Reaction, several lines": _reaction,
    "Circle through points": _circle,
    "Pipes, find the formula": _pipes,
    "Assay, replicates and unknowns": _assay,
    "Spring, a range": _spring,
    "Spectrum, peaks": _spectrum,
    "Incomes, a remedy": _incomes,
    "Chord, a slow fit": _chord,
}


def example(name: str) -> tuple[str, dict[str, Any]]:
    """A CSV file, and the page's settings for it."""
    if name not in EXAMPLES:
        raise pz.DataError(f"There is no example {name!r}.", "Choose one from the menu.")
    columns, opening = EXAMPLES[name](np.random.default_rng(1801))
    return pl.DataFrame(columns).write_csv(), opening


def opening_job(task: str) -> Job:
    """The first thing that the page asks of a worker."""
    cells, opening = example(next(iter(EXAMPLES)))
    return Job(task, "", opening | {"x": "minutes", "y": "celsius"}, source_of(cells.encode(), {}))
