"""Count the fits that end at a worse optimum with no finding, on generated problems that invite it.

    python benchmarks/silent_misses.py [problems per family] [first seed] [--called]

Each problem of `fresh_problems` is put on an offset and a trend (a line, a parabola or a decay) of 3 to 300 times
its own height. It is fitted with no start, and from a poor one: each value is wrong by a factor of up to 3, and each
position by up to half the range. A fit misses if its RSS is more than 1e-6 above that of a fit from the truth.
With `--called`, the model is a Python function that cannot be traced.
"""

import sys
from collections import Counter

import numpy as np
from fresh_problems import FAMILIES, make_problem
from scipy import special

import piazzi as pz

TRENDS = ["rise*U", "rise*U + bend*U^2", "rise*exp(-rate*U)"]


def on_a_trend(family, seed):
    """(model, data, true parameters, poor start)."""
    model, data, truth = make_problem(family, seed)
    formula, _, specification = FAMILIES[family]
    rng, x = np.random.default_rng([family, seed, 1]), data["x"]
    sloped = any(term in formula for term in ("+ b*x + c", "b*(x-m)", "a*(x-m)"))
    trend = "bend*U^2" if sloped else TRENDS[rng.integers(len(TRENDS))]
    if not (formula.endswith("+ c") or formula.startswith(("c ", "d + ", "lo ", "where"))):
        trend += " + level"
    trend = trend.replace("U", f"((x - {float(x.min())!r})/{float(np.ptp(x))!r})")
    sizes = np.ptp(data["y"]) * 10 ** rng.uniform(0.5, 2.5) * rng.uniform(0.5, 1, 3) * rng.choice([-1, 1], 3)
    added = dict(zip(("rise", "bend", "level"), sizes, strict=True)) | {"rate": rng.uniform(1, 4)}
    added = {name: value for name, value in added.items() if name in trend}
    y = data["y"] + pz.fit(f"y = {trend}", data, fixed=added).fitted

    positions = {entry.split()[0] for entry in specification.split(";") if entry.endswith("@")}
    start = {
        name: value + np.ptp(x) * rng.uniform(-0.5, 0.5) if name in positions else value * 3 ** rng.uniform(-1, 1)
        for name, value in (truth | added).items()
    }
    return f"{model} + {trend}", {"x": x, "y": y}, truth | added, start


def as_function(model, names):
    scope = vars(np) | {"erf": special.erf, "erfc": special.erfc, "max": np.maximum, "min": np.minimum}
    curve = compile(model.partition("=")[2].strip().replace("^", "**"), "model", "eval")

    def values(x, *numbers):
        return eval(curve, scope, dict(zip(names, np.array(numbers, dtype=float), strict=True), x=x))

    return eval(f"lambda x, {', '.join(names)}: values(x, {', '.join(names)})", {"values": values})


def outcome(model, data, start, target):
    try:
        fit = pz.fit(model, data, start=start)
    except pz.PiazziError:
        return "error", ""
    if fit.rss <= target * (1 + 1e-6):
        return "solved", ""
    return "flagged" if fit.findings else "silent", f"Δχ² = {(fit.rss / target - 1) * fit.dof:.3g}"


def main(repeats=10, first=0, called=False):
    counts = {"no start": Counter(), "poor start": Counter()}
    for family, (formula, *_) in enumerate(FAMILIES):
        for seed in range(first, first + repeats):
            model, data, truth, poor = on_a_trend(family, seed)
            try:
                target = pz.fit(model, data, start=truth).rss
            except pz.FitError:
                continue  # This noise leaves the model no finite optimum.
            model = as_function(model, [*truth]) if called else model
            for (name, count), start in zip(counts.items(), (None, poor), strict=True):
                result, gap = outcome(model, data, start, target)
                count[result] += 1
                if result == "silent":
                    print(f"family {family}, seed {seed}, {name}: {formula}: {gap}")
    for name, count in counts.items():
        print(f"{name}: {count['silent']} silent misses in {count.total():,} fits; {dict(count)}")


if __name__ == "__main__":
    main(*(int(word) for word in sys.argv[1:] if word.isdigit()), called="--called" in sys.argv)
