"""The whole catalogue at 100 points, against three fits of the true formula by fitwise with no starts."""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import piazzi as pz

sys.path.insert(0, str(Path(__file__).parent))
from discovery_study import trial

FORMULAS = {
    "michaelis_menten": "Vmax*x/(Km + x)",
    "exponential_offset": "offset + amplitude*exp(-x/tau)",
    "gaussian_offset": "offset + height*exp(-(x - center)**2/(2*sigma**2))",
    "dose_response": "bottom + (top - bottom)/(1 + (ec50/x)**hill)",
    "damped_sine": "offset + amplitude*exp(-x/tau)*sin(omega*x + phase)",
}


def three_fitwise_fits(formula, data):
    import fitwise

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [fitwise.fit(formula, data["x"], data["y"]) for _ in range(3)][-1]


def no_worse(ours, theirs):
    assert ours[0].rss <= 1.2 * np.sum(np.square(theirs.residuals))  # A simpler model may give up a little.


def cases():
    for name, formula in FORMULAS.items():
        data = trial(name, np.random.default_rng(0)).data
        ours, theirs = partial(pz.discover, data), partial(three_fitwise_fits, formula, data)
        yield f"discover, 100 points of {name}", "three fitwise fits", 1, ours, theirs, no_worse
