"""How often the data chooses the right count of peaks, and how often the areas' 95% intervals hold the truth.

    python benchmarks/peaks_study.py [--spectra 300] [--first SEED] [--gap 1] [--shape NAME] [--counted] [--list]

Spectra have 1 to 15 peaks, each 10 to 300 σ high. Neighbours are at least `gap` times their mean FWHM apart. The
shape, baseline, units, widths, spacing, direction and row count vary from one spectrum to the next.
"""

import argparse
import time
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import piazzi as pz

SHAPES = ("gaussian", "lorentzian", "voigt", "pseudo_voigt", "emg")
BASELINES = {
    "": lambda u, a: 0 * u,
    " + constant": lambda u, a: a[0] + 0 * u,
    " + line": lambda u, a: a[0] + a[1] * u,
    " + quadratic": lambda u, a: a[0] + a[1] * u + a[2] * (2 * u - 1) ** 2,
    " + exponential_offset": lambda u, a: a[0] + (20 + abs(a[1])) * np.exp(-3 * u),
}


class Case(NamedTuple):
    shape: str
    baseline: str
    data: dict
    centers: np.ndarray
    areas: np.ndarray
    rss: float  # At the truth.


def unit_area(shape, d, fwhm, mix):
    """A peak of about this FWHM, from SciPy. `mix` runs from nearly Gaussian at 0 to far from it at 1."""
    if shape == "voigt":
        gamma = fwhm / 2 * (0.15 + 0.6 * mix)
        sigma = np.sqrt((fwhm - 1.0692 * gamma) ** 2 - 0.8664 * gamma**2) / 2.3548
        return special.voigt_profile(d, sigma, gamma)
    if shape == "emg":
        ratio = 0.5 + 2.5 * mix
        return stats.exponnorm.pdf(d, ratio, scale=fwhm / (2.25 + 0.8 * ratio))
    eta = {"gaussian": 0, "lorentzian": 1}.get(shape, 0.15 + 0.7 * mix)
    lorentzian, gaussian = stats.cauchy.pdf(d, scale=fwhm / 2), stats.norm.pdf(d, scale=fwhm / 2.35482)
    return eta * lorentzian + (1 - eta) * gaussian


def spectrum(seed, gap=1.0, shape=None):
    rng = np.random.default_rng(seed)
    shape, baseline = shape or SHAPES[seed % 5], list(BASELINES)[rng.integers(len(BASELINES))]
    count = int(rng.integers(1, 16))
    widths = rng.choice([1.3, 2, 3]) ** rng.uniform(-0.5, 0.5, count)
    steps = (widths[1:] + widths[:-1]) / 2 * (gap + rng.exponential(rng.choice([0.5, 1.5, 4]), count - 1))
    centers = rng.uniform(3, 8) * widths[0] + np.append(0, np.cumsum(steps))
    span = centers[-1] + rng.uniform(3, 8) * widths[-1]
    rows = int(np.clip(span / widths.min() * np.exp(rng.uniform(np.log(8), np.log(50))), 150, 6000))
    x = np.linspace(0, span, rows) if rng.random() < 0.8 else np.sort(rng.uniform(0, span, rows))
    heights = 10 * rng.choice([3, 10, 30]) ** rng.random(count) * (-1 if baseline and rng.random() < 0.2 else 1)
    y, areas = BASELINES[baseline](x / span, rng.normal(0, 30, 3)), []
    for center, width, height in zip(centers, widths, heights, strict=True):
        peak = unit_area(shape, x - center, width, rng.random())
        areas.append(height / peak.max())
        y = y + areas[-1] * peak
    noise, x_unit, y_unit = rng.normal(size=rows), 10 ** rng.uniform(-6, 5), 10 ** rng.uniform(-8, 8)
    origin = 0 if "exp" in baseline else span * rng.choice([0, -0.5, 3, 1000])
    data = {"x": (x + origin) * x_unit, "y": (y + noise) * y_unit}
    if rng.random() < 0.3:
        data = {name: values[::-1].copy() for name, values in data.items()}
    areas = np.array(areas) * x_unit * y_unit
    return Case(shape, baseline, data, (centers + origin) * x_unit, areas, noise @ noise * y_unit**2)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--spectra", type=int, default=300)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--gap", type=float, default=1.0, help="0.5 is a half-width at half height")
    parser.add_argument("--shape", choices=SHAPES)
    parser.add_argument("--counted", action="store_true", help="give the true count, and ask for the optimum")
    parser.add_argument("--list", action="store_true", help="print each miss")
    options, results = parser.parse_args(), []
    for seed in range(options.first, options.first + options.spectra):
        case = spectrum(seed, options.gap, options.shape)
        model = f"peaks({case.shape}{f', {len(case.areas)}' * options.counted}){case.baseline}"
        started, held, doubted = time.process_time(), [], True
        try:
            fit = pz.fit(model, case.data)
            seconds, table = time.process_time() - started, fit.peaks().to_dicts()
            right = len(table) == len(case.areas) and fit.rss <= case.rss
            outcome = f"{len(table)} found, χ² {(fit.rss / case.rss - 1) * fit.nobs:+.1f} from the truth's"
            findings = fit._solution.findings  # fit.findings would first profile every parameter.
            doubted = any(finding.code == "peak_count" for finding in findings)
            if len(table) == len(case.areas):
                reach = stats.t.ppf(0.975, fit.dof)
                held = [abs(r["area"] - a) <= reach * r["area_stderr"] for r, a in zip(table, case.areas, strict=True)]
        except pz.FitError as error:
            seconds, right, outcome = time.process_time() - started, False, error.cause
        if options.list and (not right or seconds > 3):
            rows = len(case.data["x"])
            print(f"{seed}: {model}, {len(case.areas)} in {rows} rows: {outcome} ({seconds:.1f} s)", flush=True)
        results.append((case.shape, right, doubted, held, seconds))
    print(
        "| Shape | Spectra | Right | Wrong, with no doubt raised | Right, but doubted | Areas covered | Median time |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for shape in (*SHAPES, "all"):
        if own := [result[1:] for result in results if shape in (result[0], "all")]:
            right, doubted, held, seconds = zip(*own, strict=True)
            right, doubted = np.array(right), np.array(doubted)
            shares = right, ~right & ~doubted, right & doubted, np.concatenate(held)
            cells = shape, str(len(own)), *(f"{np.mean(share):.1%}" for share in shares), f"{np.median(seconds):.2f} s"
            print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
