"""Three overlapping Voigt peaks on a line, beside lmfit's VoigtModel.

Run as a script, it gives the median and the longest time of fits with no starts, over many such spectra.
"""

import time

import numpy as np
from scipy.special import voigt_profile

import piazzi as pz

MODEL = "peaks(voigt, 3) + line"
X = np.linspace(0, 100, 600)


def spectrum(seed):
    """The data; a start within a tenth of each true value, or half a unit of a centre; and the RSS of the truth."""
    rng, y, start = np.random.default_rng(seed), 1 + 0.02 * X, {"intercept": 1.0, "slope": 0.0}
    for k, middle in enumerate((41, 50, 59), 1):
        area, center, sigma, gamma = rng.uniform((30, middle - 1, 1.2, 0.6), (80, middle + 1, 2.5, 1.8))
        y = y + area * voigt_profile(X - center, sigma, gamma)
        sizes = (area, sigma, gamma) * rng.uniform(0.9, 1.1, 3)
        start |= dict(zip((f"area{k}", f"sigma{k}", f"gamma{k}"), sizes.tolist(), strict=True))
        start[f"center{k}"] = float(center + rng.uniform(-0.5, 0.5))
    noise = rng.normal(0, 0.05, len(X))
    return {"x": X, "y": y + noise}, start, noise @ noise


def cases():
    from lmfit.models import LinearModel, VoigtModel

    data, start, _ = spectrum(0)
    model = LinearModel() + VoigtModel(prefix="p1") + VoigtModel(prefix="p2") + VoigtModel(prefix="p3")
    given = model.make_params(intercept=start["intercept"], slope=start["slope"])
    for k in (1, 2, 3):
        for theirs, mine in (("amplitude", "area"), ("center", "center"), ("sigma", "sigma")):
            given[f"p{k}{theirs}"].set(value=start[f"{mine}{k}"])
        given[f"p{k}gamma"].set(value=start[f"gamma{k}"], expr="", vary=True, min=0)  # By default it is tied to sigma.

    def ours(model=MODEL, **options):
        fit = pz.fit(model, data, **options)
        return fit.rss, [(fit.params[f"area{k}"], fit.stderr[f"area{k}"]) for k in (1, 2, 3)]

    def peer():
        result = model.fit(data["y"], given, x=X)
        areas = [result.params[f"p{k}amplitude"] for k in (1, 2, 3)]
        return result.chisqr, [(area.value, area.stderr) for area in areas]

    def check(mine, theirs):
        assert mine[0] <= theirs[0] * (1 + 1e-10)
        np.testing.assert_allclose(mine[1], theirs[1], rtol=1e-3)

    label, started = "Three Voigt peaks, 600 points", "lmfit VoigtModel, from a start"
    yield f"{label}, same start", "lmfit VoigtModel", 10, lambda: ours(start=start), peer, check
    yield f"{label}, no start", started, 0.5, ours, peer, check
    yield f"{label}, no start or count", started, 0.5, lambda: ours("peaks(voigt) + line"), peer, check


if __name__ == "__main__":
    pz.fit(MODEL, spectrum(0)[0])
    seconds = []
    for seed in range(200):
        data, _, true_rss = spectrum(seed)
        began = time.perf_counter()
        rss = pz.fit(MODEL, data).rss
        seconds.append(time.perf_counter() - began)
        assert rss <= true_rss
    print(f"{len(seconds)} spectra: median {1e3 * np.median(seconds):.0f} ms, longest {1e3 * max(seconds):.0f} ms.")
