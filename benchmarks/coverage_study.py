"""How often 95% intervals of each kind hold the truth, in seeded simulations.

    python benchmarks/coverage_study.py [--trials 2000] [--resamples 399] [STUDY ...]
    python benchmarks/coverage_study.py --hard [--trials 2000] [STUDY ...]

The studies marked * run by default. It exits with 1 if one of them has a figure outside 93-97%; for
counts, a new reading need only reach 93%. With --hard it studies the default intervals and bands of fits
that standard errors do not describe, and exits with 1 if one covers less than 93%.
"""

from __future__ import annotations

import argparse
import contextlib
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import piazzi as pz
from piazzi.inference.extrapolation import ExtrapolationWarning

KINDS = ("auto", "wald", "profile", "bootstrap", "confidence", "prediction", "derive", "invert")
PLACE = 2.2  # Where the curve is predicted, and where the reading to invert is taken.


class Study(NamedTuple):
    model: str
    truth: dict[str, float]
    curve: Callable[[Any], Any]
    draw: Callable[[np.random.Generator, Any, Any], Any]  # From the generator, x and the curve there.
    derived: tuple[str, float]
    rows: int = 30
    options: dict[str, Any] = {}  # noqa: RUF012
    promised: bool = False


def line(draw: Callable[..., Any], **rest: Any) -> Study:
    return Study("y = a + b*x", {"a": 2, "b": 1.5}, lambda x: 2 + 1.5 * x, draw, ("a/b", 2 / 1.5), **rest)


def decay(draw: Callable[..., Any], **rest: Any) -> Study:
    truth, half_life = {"a": 5, "k": 0.6, "c": 1}, ("log(2)/k", np.log(2) / 0.6)
    return Study("y = a*exp(-k*x) + c", truth, lambda x: 5 * np.exp(-0.6 * x) + 1, draw, half_life, **rest)


def growth(draw: Callable[..., Any], family: str, **rest: Any) -> Study:
    truth, ratio = {"Intercept": 1.5, "x": 0.5}, ("exp(x)", np.exp(0.5))
    return Study("y ~ x", truth, lambda x: np.exp(1.5 + 0.5 * x), draw, ratio, options={"family": family}, **rest)


def normal(sd: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda random, x, mean: random.normal(mean, sd(x))


def counts(random: np.random.Generator, x: Any, mean: Any) -> Any:
    return random.poisson(mean)


STUDIES = {
    "linear": line(normal(lambda x: 0.5), rows=12, promised=True),
    "nonlinear": decay(normal(lambda x: 0.15), rows=20, promised=True),
    "weights": line(normal(lambda x: 0.2 * x), rows=20, options={"weights": "1/x^2"}, promised=True),
    "sigma": decay(normal(lambda x: 0.05 + 0.03 * x), options={"sigma": "0.05 + 0.03*x"}, promised=True),
    "poisson": growth(counts, "poisson", promised=True),
    "poisson-decay": Study(
        "y = a*exp(-k*x)", {"a": 80, "k": 0.6}, lambda x: 80 * np.exp(-0.6 * x), counts, ("1/k", 1 / 0.6),
        options={"family": "poisson"}, promised=True,
    ),
    "logarithm": Study(
        "log(y) = a + b*x", {"a": 1, "b": 0.4}, lambda x: np.exp(1 + 0.4 * x),
        lambda random, x, mean: mean * random.lognormal(0, 0.2, np.shape(x)), ("exp(a)", np.e), rows=15,
    ),
    "gamma": growth(lambda random, x, mean: random.gamma(10, mean / 10), "gamma"),
    "binomial": Study(
        "y ~ x", {"Intercept": -2, "x": 0.9}, lambda x: 1 / (1 + np.exp(2 - 0.9 * x)),
        lambda random, x, mean: random.binomial(20, mean) / 20, ("-Intercept/x", 2 / 0.9), rows=12,
        options={"family": "binomial", "weights": 20},
    ),
    "huber": line(normal(lambda x: 0.5), rows=40, options={"loss": "huber"}),
    "bisquare": line(normal(lambda x: 0.5), rows=40, options={"loss": "bisquare"}),
    "student": line(
        lambda random, x, mean: mean + 0.5 * random.standard_t(4, np.shape(x)), rows=40, options={"family": "student"}
    ),
    "laplace": line(lambda random, x, mean: random.laplace(mean, 0.5), rows=60, options={"loss": "absolute"}),
}  # fmt: skip


class Hard(NamedTuple):
    model: str
    truth: dict[str, float]
    x: Any
    draw: Callable[[np.random.Generator, Any, Any], Any]
    places: list[float]  # Of the band.
    derived: str
    options: dict[str, Any] = {}  # noqa: RUF012


def proportions(random: np.random.Generator, x: Any, mean: Any) -> Any:
    return random.binomial(20, mean) / 20


TEN, UNIT, TWENTY = np.linspace(0, 10, 30), normal(lambda x: 1), {"family": "binomial", "weights": 20}
HARD = {
    "half-a-sigmoid": Hard(
        "y = bottom + (top - bottom)/(1 + (ec50/x)^slope)", {"bottom": 0, "top": 100, "ec50": 100, "slope": 1},
        np.repeat(100 / 3.0 ** np.arange(8), 3), normal(lambda x: 5), [0.1, 5, 60, 300], "ec50*9^(-1/slope)",
    ),
    "bound": Hard("y = b*x", {"b": 0.02}, TEN, UNIT, [1, 10], "2*b", {"bounds": {"b": (0, None)}}),
    "two-bounds": Hard(
        "y = a + b*x + c*x^2", {"a": 1, "b": 0.05, "c": 0.005}, TEN, UNIT, [0, 5, 10], "b + 10*c",
        {"bounds": {"b": (0, None), "c": (0, None)}},
    ),
    "edge": Hard(
        "y = a + b*x", {"a": 0.02, "b": 0.096}, np.linspace(0, 10, 8), proportions, [0, 1, 5, 9, 10], "a + 10*b", TWENTY
    ),
    "ceiling": Hard(
        "y = top*(1 - exp(-k*x))", {"top": 0.99, "k": 0.5}, np.linspace(1, 10, 8), proportions, [1, 5, 10],
        "top*k", TWENTY,
    ),
    "few-counts": Hard("y = a + b*x", {"a": 0.3, "b": 0.5}, TEN, counts, [0, 1, 10], "a + b", {"family": "poisson"}),
    "step": Hard(
        "y = where(x < c, a, b)", {"c": 5.05, "a": 0, "b": 1.5}, np.linspace(0, 10, 60), UNIT, [1, 4.8, 5, 5.1, 5.5],
        "b - a",
    ),
    "knot": Hard(
        "y = a + b*x + c*max(x - k, 0)", {"a": 1, "b": 0.2, "c": 1, "k": 6}, TEN, UNIT, [1, 5.5, 6, 6.5, 10], "b + c"
    ),
}  # fmt: skip


def hard_coverage(study: Hard, trials: int) -> tuple[dict[str, np.ndarray], float]:
    """The percentage of each kind that held the truth, among the fits that had an optimum; and of those, the weak."""
    random, hits, weak = np.random.default_rng(2026), defaultdict(list), []
    true = pz.fit(study.model, {"x": study.x, "y": 0 * study.x}, fixed=study.truth)
    with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
        mean, curve, derived = true.predict(study.x), true.predict(study.places), true.derive(study.derived).value
        for _ in range(trials):
            with contextlib.suppress(pz.FitError):
                fit = pz.fit(study.model, {"x": study.x, "y": study.draw(random, study.x, mean)}, **study.options)
                (low, high), estimate = fit.interval(study.places), fit.derive(study.derived)
                for method in KINDS[:2]:
                    ends = fit.confint(method=method)
                    hits[method].append([ends[name][0] <= at <= ends[name][1] for name, at in study.truth.items()])
                hits["confidence"].append((low <= curve) & (curve <= high))
                hits["derive"].append([estimate.low <= derived <= estimate.high])
                weak.append(any(finding.code == "weakly_determined" for finding in fit.findings))
    return {kind: 100 * np.mean(held, axis=0) for kind, held in hits.items()}, 100 * float(np.mean(weak))


def cells_of(figures: dict[str, np.ndarray]) -> str:
    return " | ".join(", ".join(f"{share:.1f}" for share in each) for each in figures.values())


def hard_table(names: list[str], trials: int) -> int:
    print(f"| Study | Rows | auto | wald | confidence | derive | weakly_determined |\n|{'---|' * 7}")
    least = 100.0
    for name in names:
        figures, weak = hard_coverage(HARD[name], trials)
        print(f"| {name} | {len(HARD[name].x)} | {cells_of(figures)} | {weak:.1f} |", flush=True)
        least = min(least, *(each.min() for kind, each in figures.items() if kind != "wald"))
    return int(least < 93)


def trial(study: Study, random: np.random.Generator, resamples: int) -> dict[str, list[bool]]:
    x = np.linspace(0.25, 5, study.rows)
    fit = pz.fit(study.model, {"x": x, "y": study.draw(random, x, study.curve(x))}, **study.options)
    hits = {}
    for method in KINDS[:4]:
        ends = fit.confint(method=method, resamples=resamples, seed=int(random.integers(1 << 32)))
        hits[method] = [ends[name][0] <= value <= ends[name][1] for name, value in study.truth.items()]
    reading = float(study.draw(random, PLACE, study.curve(PLACE)))
    for kind, value in (("confidence", study.curve(PLACE)), ("prediction", reading)):
        low, high = fit.interval(PLACE, kind)
        hits[kind] = [low[0] <= value <= high[0]]
    estimate = fit.derive(study.derived[0])
    hits["derive"] = [estimate.low <= study.derived[1] <= estimate.high]
    try:
        estimate = fit.invert(study.curve(PLACE) if study.options.get("family") == "binomial" else reading)
        hits["invert"] = [estimate.low <= PLACE <= estimate.high]
    except pz.FitError:  # The curve never reaches the reading.
        hits["invert"] = [False]
    return hits


def coverage(study: Study, trials: int, resamples: int) -> dict[str, np.ndarray]:
    """For each kind of interval, the percentage that held the truth: one figure for each parameter."""
    random, hits = np.random.default_rng(2026), defaultdict(list)
    with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
        for _ in range(trials):
            for kind, held in trial(study, random, resamples).items():
                hits[kind].append(held)
    return {kind: 100 * np.mean(hits[kind], axis=0) for kind in KINDS}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES | HARD))
    parser.add_argument("--hard", action="store_true")
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--resamples", type=int, default=399)
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - set(HARD if arguments.hard else STUDIES):
        parser.error(f"no study {unknown.pop()!r}")
    if arguments.hard:
        return hard_table(arguments.studies or list(HARD), arguments.trials)
    print(f"| Study | Rows | {' | '.join(KINDS)} |\n|{'---|' * (len(KINDS) + 2)}")
    missed = False
    for name in arguments.studies or [name for name, study in STUDIES.items() if study.promised]:
        study = STUDIES[name]
        figures = coverage(study, arguments.trials, arguments.resamples)
        print(f"| {name}{'*' * study.promised} | {study.rows} | {cells_of(figures)} |", flush=True)
        for kind, shares in figures.items():
            most = 100 if study.draw is counts and kind == "prediction" else 97
            missed |= study.promised and not (shares.min() >= 93 and shares.max() <= most)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
