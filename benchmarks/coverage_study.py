"""How often 95% intervals of each kind hold the truth, in seeded simulations.

    python benchmarks/coverage_study.py [--trials 2000] [--resamples 399] [STUDY ...]

The studies marked * run by default. It exits with 1 if one of them has a figure outside 93-97%; for
counts, a new reading need only reach 93%.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import piazzi as pz
from piazzi.inference.extrapolation import ExtrapolationWarning

KINDS = ("wald", "profile", "bootstrap", "confidence", "prediction", "derive", "invert")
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


def trial(study: Study, random: np.random.Generator, resamples: int) -> dict[str, list[bool]]:
    x = np.linspace(0.25, 5, study.rows)
    fit = pz.fit(study.model, {"x": x, "y": study.draw(random, x, study.curve(x))}, **study.options)
    hits = {}
    for method in KINDS[:3]:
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
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--resamples", type=int, default=399)
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - set(STUDIES):
        parser.error(f"no study {unknown.pop()!r}")
    print(f"| Study | Rows | {' | '.join(KINDS)} |\n|{'---|' * (len(KINDS) + 2)}")
    missed = False
    for name in arguments.studies or [name for name, study in STUDIES.items() if study.promised]:
        study = STUDIES[name]
        figures = coverage(study, arguments.trials, arguments.resamples)
        cells = [", ".join(f"{share:.1f}" for share in shares) for shares in figures.values()]
        print(f"| {name}{'*' * study.promised} | {study.rows} | {' | '.join(cells)} |", flush=True)
        for kind, shares in figures.items():
            most = 100 if study.draw is counts and kind == "prediction" else 97
            missed |= study.promised and not (shares.min() >= 93 and shares.max() <= most)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
