"""How often 95% intervals hold the truth when errors are uneven or related, with and without the remedy.

    python benchmarks/dependence_study.py [--trials 2000] [STUDY ...]

Each row gives the least and greatest coverage among the parameters, that of the band at one place, and how often the
study's finding is raised. It exits with 1 if the remedy that the finding names, marked *, covers less than 92%.
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import piazzi as pz


class Study(NamedTuple):
    model: str
    truth: dict
    draw: object  # From a generator to the data, with the true curve as the column `mean`.
    finding: str
    remedy: dict
    others: tuple = ()


def counts(random):
    x = np.linspace(-5, 5, 200)
    mean = 200 * np.exp(-(x**2) / (2 * 0.6**2)) + 3
    return {"x": x, "mean": mean, "y": random.poisson(mean)}


def wandering(rows, rho, curved=False):
    def draw(random):
        x, z, shocks = np.linspace(0, 6, rows), *random.normal(size=(2, rows))
        shocks[0] /= np.sqrt(1 - rho**2)
        mean = 30 * np.exp(-x) + 1 if curved else 1 + 2 * x + 0.5 * z
        return {"x": x, "z": z, "mean": mean, "y": mean + lfilter([1], [1, -rho], shocks)}

    return draw


def firms(random):
    firm = np.arange(50).repeat(20)
    x, noise = (random.normal(size=50)[firm] + random.normal(size=1000) for _ in range(2))
    z = random.normal(size=1000)
    return {"x": x, "z": z, "firm": firm, "mean": (mean := 1 + 2 * x + 0.5 * z), "y": mean + noise}


LINE, AR1, HAC = ("y = a + b*x + c*z", {"a": 1, "b": 2, "c": 0.5}), {"correlation": "ar1"}, {"errors": "HAC"}
PEAK = "y = a*exp(-(x - m)^2/(2*s^2)) + c", {"a": 200, "m": 0, "s": 0.6, "c": 3}
DECAY = "y = a*exp(-k*x) + c", {"a": 30, "k": 1, "c": 1}
STUDIES = {
    "counts": Study(*PEAK, counts, "uneven_scatter", {"errors": "HC3"}),
    "ar1": Study(*LINE, wandering(1000, 0.9), "serial_correlation", AR1, (HAC,)),
    "ar1-curve": Study(*DECAY, wandering(1000, 0.9, True), "serial_correlation", AR1),
    "ar1-short": Study(*LINE, wandering(100, 0.8), "serial_correlation", AR1),
    "clusters": Study(*LINE, firms, "serial_correlation", {"cluster": "firm"}),
}


def measured(study, options, trials):
    """Percentages: for each parameter, the band, and the finding."""
    random, hits = np.random.default_rng(2026), []
    for _ in range(trials):
        data = study.draw(random)
        fit, middle = pz.fit(study.model, data, **options), len(data["x"]) // 2
        ends, (low, high) = fit.confint(), fit.interval({name: data[name][[middle]] for name in fit.predictors})
        held = [ends[name][0] <= value <= ends[name][1] for name, value in study.truth.items()]
        raised = any(finding.code == study.finding for finding in fit.findings)
        hits.append([*held, low[0] <= data["mean"][middle] <= high[0], raised])
    return 100 * np.mean(hits, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--trials", type=int, default=2000)
    arguments, missed = parser.parse_args(), False
    if unknown := set(arguments.studies) - set(STUDIES):
        parser.error(f"no study {unknown.pop()!r}")
    print("| Study | Option | Parameters | Band | Finding raised |\n|---|---|--:|--:|--:|")
    for name in arguments.studies or STUDIES:
        study = STUDIES[name]
        for options in ({}, study.remedy, *study.others):
            *each, band, raised = measured(study, options, arguments.trials)
            given = ", ".join(f'`{option}="{value}"`' for option, value in options.items()) or "none"
            cells = f"{min(each):.1f}-{max(each):.1f} | {band:.1f} | {raised:.1f}"
            print(f"| {name} | {given}{' *' * (options is study.remedy)} | {cells} |", flush=True)
            missed |= options is study.remedy and min(*each, band) < 92
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
