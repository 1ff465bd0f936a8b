"""How often each finding appears: on honest data, where it should not, and where an assumption is broken.

uv run python benchmarks/verdict_study.py [repeats]
"""

import sys
from collections import Counter

import numpy as np
from scipy.signal import lfilter

import piazzi as pz

LINE, DECAY, PEAK = "y = a + b*x", "y = a*exp(-k*x) + c", "y = a*exp(-(x - m)^2/(2*s^2)) + c"


def on_grid(count, mean, noise):
    x = np.linspace(0, 10, count)
    return lambda rng: {"x": x, "y": noise(rng, mean(x))}


def line(x):
    return 2 + 5 * x


def decay(x):
    return 40 * np.exp(-0.5 * x) + 2


def peak(x):
    return 500 * np.exp(-((x - 5) ** 2) / (2 * 0.7**2)) + 2


def normal(rng, mean):
    return rng.normal(mean, 1)


def counts(rng, mean):
    return rng.poisson(mean)


def share(rng, mean):
    return mean * (1 + 0.1 * rng.normal(size=len(mean)))


def drifting(rng, mean):
    return mean + lfilter([1], [1, -0.9], rng.normal(size=len(mean)))


def with_codes(count):
    def noise(rng, mean):
        y = normal(rng, mean)
        y[rng.choice(len(y), count, replace=False)] = -999
        return y

    return noise


def five_predictors(rng):
    x = rng.normal(size=(5, 100))
    return {f"x{k}": values for k, values in enumerate(x)} | {"y": x.sum(axis=0) + rng.normal(size=100)}


CASES = [
    *((f"Honest: a line, {n} rows", LINE, on_grid(n, line, normal), {}) for n in (6, 12, 30, 100, 1000, 20_000)),
    *((f"Honest: a decay, {n} rows", DECAY, on_grid(n, decay, normal), {}) for n in (12, 60)),
    ("Honest: a peak, with sigma", PEAK, on_grid(80, peak, normal), {"sigma": 1}),
    ("Honest: five predictors", "y ~ .", five_predictors, {}),
    ("Honest: Poisson counts", PEAK, on_grid(80, peak, counts), {"family": "poisson"}),
    *(
        (f"Honest: {loss}, {n} rows", LINE, on_grid(n, line, normal), {"loss": loss})
        for loss in ("huber", "bisquare", "absolute")
        for n in (12, 40)
    ),
    *((f"Counts on a peak, unweighted, {n} rows", PEAK, on_grid(n, peak, counts), {}) for n in (40, 100)),
    ("Errors of 10% on a line, 100 rows", LINE, on_grid(100, line, share), {}),
    *((f"AR(0.9) noise, {n} rows", LINE, on_grid(n, line, drifting), {}) for n in (100, 1000, 20_000)),
    *(
        (f"{k} of {n} rows are -999", LINE, on_grid(n, line, with_codes(k)), {})
        for k, n in ((1, 8), (2, 20), (3, 400), (3, 20_000))
    ),
]


def main(repeats):
    print("| Data | Any finding | Each |\n|---|--:|---|")
    for label, model, draw, options in CASES:
        rng = np.random.default_rng(0)
        found = [{finding.code for finding in pz.fit(model, draw(rng), **options).findings} for _ in range(repeats)]
        tally = Counter(code for codes in found for code in codes)
        each = ", ".join(f"`{code}` {n / repeats:.1%}" for code, n in tally.most_common())
        print(f"| {label} | {sum(map(bool, found)) / repeats:.1%} | {each} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
