"""How often `discover` puts the true curve first, or one that is as simple and cannot be told from it.

    python benchmarks/discovery_study.py [--repeats 10] [--rows 100] [--noise range|relative] [--seed 0] [NAME ...]

Each catalogue model gives data from typical values, each varied by up to 20%, in random units of x and y. The noise
is 1% of the curve's range, or 1% of each value. A first choice counts if it is the true model, or has no more
parameters and stays within one standard deviation of the noise of the true curve, in root mean square.
"""

import argparse
from typing import NamedTuple

import numpy as np

import piazzi as pz
from piazzi.formula.catalogue import bind_catalogue
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows

# In the order of each formula's parameters, for x from 0.2 to 10.
TYPICAL = {
    "constant": [3], "proportional": [2], "line": [3, 2], "quadratic": [2, -3, 0.4], "cubic": [1, 6, -1.5, 0.1],
    "quartic": [5, -12.5, 5.8, -0.93, 0.047], "exponential": [2, 0.3], "exponential_decay": [5, 2.5],
    "exponential_offset": [2, 5, 2], "exponential_rise": [5, 0.4], "power": [2, 1.8], "power_offset": [8, 2, 1.6],
    "logarithmic": [3, 2], "square_root": [2, 3], "reciprocal": [2, 3], "inverse_square": [4],
    "michaelis_menten": [8, 2], "hyperbolic_decay": [6, 1.5], "arrhenius": [9, 4], "logistic": [7, 1.2, 5],
    "gompertz": [7, 0.7, 3.5], "hill": [6, 3, 2.5], "gaussian": [7, 5, 1], "lorentzian": [7, 5, 0.7],
    "sine": [1, 3, 2.5, 0.7], "sigmoid": [2, 8, 5, 0.7], "dose_response": [2, 9, 3, 2.5],
    "gaussian_offset": [2, 7, 5, 0.9], "lorentzian_offset": [2, 7, 5, 0.6], "double_exponential": [6, 0.6, 3, 6],
    "stretched_exponential": [5, 2, 0.55], "weibull": [4, 4, 2.5], "substrate_inhibition": [10, 1.5, 4],
    "bateman": [8, 0.25, 1.5], "von_bertalanffy": [9, 0.3, -1], "rational": [2, 5, 0.6],
    "binding_nonspecific": [6, 0.7, 0.4], "ricker": [4, 2.5], "power_cutoff": [3, 2.5, 1.3], "lognormal": [6, 3, 0.5],
    "van_deemter": [1, 2, 0.7], "damped_sine": [1, 5, 4, 3, 0.6], "sine_trend": [1, 0.6, 2, 3, 0.6],
    "linear_plateau": [8, 1.5, 5], "segmented": [5, 1.5, -0.7, 5], "step": [5, 2, 6], "erf_step": [2, 8, 5, 1.2],
    "richards": [7, 1.5, 6, 0.3], "dose_response_5pl": [2, 9, 5, 6, 0.3],
    "double_exponential_offset": [2, 8, 0.4, 4, 3], "gaussian_slope": [2, 0.4, 7, 5, 0.7],
    "pseudo_voigt": [1, 8, 0.5, 5, 0.8], "double_gaussian": [6, 3, 0.6, 4, 7, 0.9],
    "rational_quadratic": [2, -0.2, 0.1, -0.25, 0.04],
}  # fmt: skip


class Trial(NamedTuple):
    data: dict
    truth: np.ndarray
    noise: np.ndarray


def trial(name, rng, rows=100, noise="range"):
    model = bind_catalogue(name, ("x", "y"), "x", "y")
    values = np.array(TYPICAL[name]) * rng.uniform(0.8, 1.2, len(model.parameters))
    x = np.linspace(0.2, 10, rows)
    truth = evaluate([model.curve], Rows({"x": x}, rows), dict(zip(model.parameters, values, strict=True)))[0]
    x_unit, y_unit = 10 ** rng.uniform(-3, 3, 2)
    truth = truth * y_unit
    spread = 0.01 * (np.abs(truth) if noise == "relative" else np.full(rows, np.ptp(truth) or truth[0]))
    return Trial({"x": x * x_unit, "y": truth + spread * rng.normal(size=rows)}, truth, spread)


def counts(name, first, case):
    as_simple = len(first.params) <= len(TYPICAL[name])
    return first.name == name or (
        as_simple and np.mean((first.predict(case.data) - case.truth) ** 2) <= np.mean(case.noise**2)
    )


def search_missed(name, case):
    """Whether the fit of the true model is worse than the true curve, which no least-squares optimum can be."""
    try:
        return pz.fit(name, case.data).rss > np.sum((case.data["y"] - case.truth) ** 2)
    except pz.FitError:
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[entry.name for entry in pz.models()])
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--noise", choices=["range", "relative"], default="range")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    right = named = 0
    for name in options.names:
        rng = np.random.default_rng([options.seed, *name.encode()])
        cases = [trial(name, rng, options.rows, options.noise) for _ in range(options.repeats)]
        found = [pz.discover(case.data) for case in cases]
        wrong = [each[0].name for each, case in zip(found, cases, strict=True) if not counts(name, each[0], case)]
        missed = sum(search_missed(name, case) for case in cases)
        right += len(cases) - len(wrong)
        named += sum(name in (each[0].name, *each.table()["same_as"][0]) for each in found)
        if wrong or missed:
            print(f"{name}: chose {wrong}; the search missed its optimum {missed} times", flush=True)
    total = options.repeats * len(options.names)
    print(f"{right} of {total} right ({right / total:.1%}); the true model itself was first in {named / total:.1%}")


if __name__ == "__main__":
    main()
