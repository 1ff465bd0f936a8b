# ruff: noqa: E501  # The families are a table, with a line each.
"""Generate nonlinear problems that the search has never seen, and report how many it solves with no start.

    python benchmarks/fresh_problems.py [problems per family] [first seed]

Each problem has random true parameters, a random design and noise, and units moved by up to 1e±9.
A fit succeeds if its RSS is within 1e-6 of that of a descent from the true parameters, or lower.
"""

import sys
import time
from collections import Counter

import numpy as np

import piazzi as pz

# Each family: formula; range of x ("log" spaces it geometrically); and for each parameter its range
# and units, as powers of the units of x and y. "@" marks a position, which moves with an offset in x.
# A family is offset only if its range of x ends in "@".
FAMILIES = [
    ("a*exp(-(x-m)^2/(2*s^2)) + c", "0 1 @", "a .5 2 y; m .1 .9 @; s .01 .2 x; c -1 1 y"),
    ("a*exp(-k*(x-m)^2)", "0 1 @", "a .5 2 y; m .1 .9 @; k 20 3000 x-2"),
    ("a/(s*sqrt(2*pi))*exp(-0.5*((x-m)/s)^2) + b*x + c", "0 1", "a .1 .3 xy; m .2 .8 x; s .02 .1 x; b -1 1 x-1y; c 0 1 y"),
    ("a*2^(-(2*(x-m)/w)^2)", "0 1 @", "a -2 -.5 y; m .1 .9 @; w .02 .3 x"),
    ("exp(p + q*x + r*x^2)", "0 1", "p -3 -2 ; q 12 16 x-1; r -18 -14 x-2"),
    ("a*exp(-(u*x - v)^2)", "0 1", "a .5 2 y; u 10 14 x-1; v 3 9 "),
    ("a*g/((x-m)^2 + g^2) + c", "0 1 @", "a .01 .05 xy; g .005 .1 x; m .1 .9 @; c 0 1 y"),
    ("c - a/(1 + 4*q^2*(x/f - 1)^2)", "1 1.1", "c 1 2 y; a .3 1 y; q 50 400 ; f 1.02 1.08 x"),
    ("a/sqrt((w^2 - x^2)^2 + (g*x)^2)", ".1 3", "a .5 2 x2y; w .7 2.3 x; g .05 .5 x"),
    ("a/cosh((x-m)/w)^2 + c", "0 1 @", "a .5 2 y; m .1 .9 @; w .01 .1 x; c -1 1 y"),
    ("a*(e/(1 + ((x-m)/w)^2) + (1-e)*exp(-log(2)*((x-m)/w)^2)) + c", "0 1 @", "a 1 2 y; e .3 .7 ; m .3 .7 @; w .03 .1 x; c 0 1 y"),
    ("a*exp(-(x-m)^2/(2*s^2))*(1 + erf(k*(x-m)/s))", "0 1 @", "a 1 2 y; m .3 .5 @; s .08 .15 x; k 1 3 "),
    ("a*exp(l*(m-x) + (l*s)^2/2)*erfc((m + l*s^2 - x)/(sqrt(2)*s))", "0 1 @", "a 1 2 y; l 5 15 x-1; m .2 .4 @; s .02 .05 x"),
    ("a/x*exp(-(log(x/m))^2/(2*s^2))", "log .05 20", "a 1 2 xy; m .5 4 x; s .2 .7 "),
    ("a*exp(-(x-m)^2/(2*s^2)) + b*exp(-(x-n)^2/(2*t^2)) + c", "0 1 @", "a .5 2 y; m .2 .4 @; s .02 .08 x; b .5 2 y; n .5 .8 @; t .02 .08 x; c 0 1 y"),
    ("a/(1+((x-m)/s)^2) + b/(1+((x-n)/s)^2) + d/(1+((x-o)/s)^2)", "0 1 @", "a .5 2 y; m .1 .3 @; s .01 .04 x; b .5 2 y; n .4 .6 @; d .5 2 y; o .7 .9 @"),
    ("a*exp(-abs(x-m)/w) + c", "0 1 @", "a .5 2 y; m .2 .8 @; w .03 .2 x; c 0 1 y"),
    ("a*exp(-x/t) + c", "0 1", "a .5 2 y; t .05 1 x; c -1 1 y"),
    ("a*r^x + c", "0 20", "a .5 2 y; r .6 .95 r; c -1 1 y"),
    ("a*exp(-k*x) + b*exp(-l*x) + c", "log .001 5", "a .5 2 y; k .7 2 x-1; b .5 2 y; l 15 80 x-1; c 0 1 y"),
    ("a*(f*exp(-x/t) + (1-f)*exp(-x/u))", "log .001 5", "a .5 2 y; f .3 .7 ; t .02 .08 x; u .7 2 x"),
    ("a*k/(l-k)*(exp(-k*x) - exp(-l*x))", "0 5", "a .5 2 y; k .4 .9 x-1; l 3 8 x-1"),
    ("a*x^n*exp(-x/t)", ".01 1", "a 5 20 y; n 1 3 n; t .08 .2 x"),
    ("a*(1 - exp(-(x/t)^b))", "0 1", "a .5 2 y; t .2 .5 x; b .7 4 "),
    ("lo + (hi-lo)/(1 + 10^((m-x)*h))", "0 1 @", "lo 0 1 y; hi 2 3 y; m .3 .7 @; h 3 20 x-1"),
    ("c + a*tanh((x-m)/w)", "0 1 @", "c -1 1 y; a -2 -.5 y; m .2 .8 @; w .03 .2 x"),
    ("k/(1 + b*exp(-r*x))", "0 1", "k .5 2 y; b 10 500 ; r 8 15 x-1"),
    ("k*p*exp(r*x)/(k + p*(exp(r*x) - 1))", "0 1", "k 1 2 y; p .005 .1 y; r 8 15 x-1"),
    ("a*exp(-exp(u*2.71828/a*(l-x) + 1))", "0 1 @", "a 1 2 y; u 4 8 x-1y; l .1 .4 @"),
    ("a/2*erfc((m-x)/(s*sqrt(2))) + b*(x-m) + c", "0 1 @", "a 1 2 y; m .3 .7 @; s .02 .1 x; b -.5 .5 x-1y; c 0 1 y"),
    ("a*atan(k*(x-m)) + c", "0 1 @", "a .5 2 y; k 5 60 x-1; m .2 .8 @; c -1 1 y"),
    ("d + (a-d)/(1 + (x/c)^b)^g", "log .001 1000", "d 2 3 y; a 0 1 y; c .1 10 x; b .8 2 ; g .4 2 "),
    ("v*x^n/(k^n + x^n)", "0 10", "v .5 2 y; n 1 4 ; k 1 4 x"),
    ("a/(1+(x/k)^n) + b/(1+(x/l)^m)", "log 1e-4 1e4", "a .5 2 y; k .003 .03 x; n 1 2 ; b .5 2 y; l 10 100 x; m 1 2 "),
    ("a*((x+k+p) - sqrt((x+k+p)^2 - 4*x*p))/(2*p)", "0 10", "a .5 2 y; k .1 .5 x; p 2 4 x"),
    ("a*x/((1 - k*x)*(1 + (c-1)*k*x))", ".01 .9", "a 10 20 x-1y; k .7 .95 x-1; c 10 50 "),
    ("(a + b*x)/(1 + c*x + d*x^2)", "0 5", "a .5 1 y; b 1 3 x-1y; c -.8 .5 x-1; d .5 2 x-2"),
    ("c + a*(1 + (l*x)^2)^((n-1)/2)", "log .01 1000", "c 0 .1 y; a 1 2 y; l .2 5 x-1; n .2 .6 "),
    ("a*(x/b)^p/(1 + (x/b)^q)", "log .01 100", "a 1 2 y; b .3 3 x; p .7 1.5 ; q 2.5 4 "),
    ("a*log(1 + k*x) + c", "0 1", "a .5 2 y; k 5 200 x-1; c 0 1 y"),
    ("a*log(x - m) + c", "0 1 @", "a .5 2 y; m -.2 -.01 @; c 0 1 y"),
    ("a*((m - x)/w)^b", "0 1 @", "a 1 2 y; m 1.01 1.2 @; w 1 1.001 x; b .3 .6 "),
    ("a*exp(b/(x - m))", "1 2", "a .5 2 y; b 1 3 x; m .2 .6 x"),
    ("a*(1/tanh(k*x) - 1/(k*x))", ".05 5", "a .5 2 y; k 1 5 x-1"),
    ("d*(1 - exp(-a*(x-r)))^2 + c", ".7 4", "d 1 2 y; a 1 2 x-1; r 1 1.4 x; c -1 0 y"),
    ("4*e*((s/x)^12 - (s/x)^6)", ".95 2.5", "e .5 2 y; s .97 1.03 x"),
    ("a*sin(w*x + p) + c", "0 1", "a .5 2 y; w 5 90 x-1; p -3 3 ; c -1 1 y"),
    ("a*cos(2*pi*(x-m)/t) + b*(x-m) + c", "0 1 @", "a .5 2 y; m 0 .1 @; t .07 .4 x; b -3 3 x-1y; c -1 1 y"),
    ("a*sin(w*x + p)^2 + c", "0 1", "a .5 2 y; w 5 40 x-1; p -1 1 ; c 0 1 y"),
    ("exp(-g*x)*(a*cos(w*x) + b*sin(w*x))", "0 1", "g 1 8 x-1; a .5 2 y; w 15 90 x-1; b -1 1 y"),
    ("a*exp(-((x-m)/s)^2)*cos(k*(x-m) + p)", "0 1 @", "a .5 2 y; m .3 .7 @; s .1 .25 x; k 30 90 x-1; p -3 3 "),
    ("a*sin(w*x + r*x^2 + p)", "0 1", "a .5 2 y; w 10 40 x-1; r 3 20 x-2; p -3 3 "),
    ("a*(1 + d*cos(u*x))*sin(w*x + p)", "0 1", "a .5 2 y; d .3 .8 ; u 6 15 x-1; w 50 90 x-1; p -3 3 "),
    ("a*sin(w*x + p) + b*sin(2*w*x + q) + c", "0 1", "a .3 2 y; w 10 45 x-1; p -3 3 ; b .3 2 y; q -3 3 ; c 0 1 y"),
    ("a/(1 + f*sin(k*x + p)^2)", "0 1", "a .5 2 y; f 3 30 ; k 7 20 x-1; p -1.5 1.5 "),
    ("a*o^2/(o^2 + (x-m)^2)*sin(t*sqrt(o^2 + (x-m)^2))^2", "0 1 @", "a .5 1 y; o .05 .1 x; m .4 .6 @; t 15 30 x-1"),
    ("a*abs(sin(w*x + p)) + c", "0 1", "a .5 2 y; w 5 25 x-1; p -1 1 ; c 0 1 y"),
    ("where(x < m, a, b)", "0 1 @", "m .1 .9 @; a 0 1 y; b 2 3 y"),
    ("c + a*(x-m) + b*max(x-m, 0)", "0 1 @", "c 0 1 y; a -1 1 x-1y; m .2 .8 @; b 2 4 x-1y"),
    ("min(a*x, b)", "0 1", "a 2 4 x-1y; b .7 1.4 y"),
    ("c + where(x > m, a*(1 - exp(-(x-m)/t)), 0)", "0 1 @", "c 0 1 y; m .1 .5 @; a 1 2 y; t .05 .3 x"),
    ("c + a*(x > m)*(x < n)", "0 1 @", "c 0 1 y; a 1 2 y; m .1 .4 @; n .5 .9 @"),
    ("a*sqrt(max(1 - x/m, 0))", "0 1", "a 1 2 y; m .4 .9 x"),
]  # fmt: skip


def true_values(specification, rng, x_unit, y_unit, offset):
    values, power = {}, 0.0
    for entry in specification.split(";"):
        name, low, high, *unit = entry.split()
        low, high, unit = float(low), float(high), "".join(unit)
        value = np.exp(rng.uniform(np.log(low), np.log(high))) if low > 0 else rng.uniform(low, high)
        if unit == "@":
            value = (value + offset) * x_unit
        elif unit == "r":  # The base of r^x.
            value **= 1 / x_unit
        elif unit == "n":  # The power in a*x^n, which gives the amplitude its units.
            power = value
        elif "x" in unit:
            value *= x_unit ** float(unit.strip("xy") or 1)
        values[name] = value * (y_unit if "y" in unit else 1)
    return {name: value / x_unit**power if name == "a" else value for name, value in values.items()}


def make_problem(family, seed):
    """(model, data, true parameters)."""
    formula, design, specification = FAMILIES[family]
    rng = np.random.default_rng([family, seed])
    x_unit, y_unit = 10.0 ** rng.choice([-9, -6, -3, 0, 0, 3, 6, 9], 2)
    if " r;" in specification:
        x_unit = 10.0 ** rng.choice([-1, 0, 3, 6])
    if " y" not in specification and "y;" not in specification:
        y_unit = 1.0
    offset = rng.choice([0, -0.5, 10, 2000, 1e6]) if design.endswith("@") else 0
    count = int(rng.choice([80, 150, 400, 2000]))
    share = np.linspace(0, 1, count) if rng.random() < 0.7 else rng.random(count)
    low, high = (float(word) for word in design.split() if word not in ("log", "@"))
    x = (offset + (low * (high / low) ** share if design.startswith("log") else low + share * (high - low))) * x_unit
    truth = true_values(specification, rng, x_unit, y_unit, offset)
    model = f"y = {formula}"
    curve = pz.fit(model, {"x": x, "y": np.zeros(count)}, fixed=truth).fitted
    y = curve + rng.normal(size=count) * np.ptp(curve) * rng.choice([0.002, 0.01, 0.03])
    return model, {"x": x, "y": y}, truth


def attempt(family, seed):
    """An empty string for a success, or else what went wrong; and the seconds taken."""
    model, data, truth = make_problem(family, seed)
    try:
        target = pz.fit(model, data, start=truth).rss
    except pz.FitError:
        return None, 0.0  # This noise leaves the model no finite optimum.
    started = time.process_time()
    try:
        rss = pz.fit(model, data).rss
        fault = "" if rss <= target * (1 + 1e-6) else f"RSS {rss / target:.6g} times the best"
    except pz.PiazziError as error:
        fault = error.cause
    return fault, time.process_time() - started


def main(repeats=10, first=0):
    outcomes, seconds = Counter(), []
    for family, (formula, *_) in enumerate(FAMILIES):
        for seed in range(first, first + repeats):
            fault, taken = attempt(family, seed)
            outcomes["no optimum" if fault is None else "missed" if fault else "solved"] += 1
            seconds.append(taken)
            if fault != "":
                print(f"family {family}, seed {seed}: {formula}: {fault or 'no finite optimum'}")
    print(f"{dict(outcomes)} in {len(FAMILIES)} families; median {1e3 * np.median(seconds):.1f} ms of processor time")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
