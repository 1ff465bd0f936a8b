import numpy as np
import pandas as pd
import pytest


@pytest.fixture(params=range(2))
def survey(request):
    """Unbalanced categories, correlated numbers, weights, and a response for each family."""
    random, n = np.random.default_rng(request.param), 150
    a, b = random.choice(list("pqr"), n, p=[0.5, 0.3, 0.2]), random.choice(list("uv"), n, p=[0.6, 0.4])
    x = random.uniform(1, 9, n) + (a == "q")
    z = random.normal(size=n) + 0.2 * x
    mean = 0.3 * np.sin(x) + 0.2 * z + 0.3 * (a == "r") + 0.05 * x * (b == "v")
    return pd.DataFrame(
        {
            "a": a, "b": b, "x": x, "z": z, "w": random.uniform(0.5, 3, n), "y": mean + random.normal(0, 0.5, n),
            "count": random.poisson(np.exp(mean)), "event": (random.logistic(size=n) < mean - 0.5) * 1.0,
            "size": random.gamma(5, np.exp(mean) / 5), "firm": random.integers(25, size=n),
        }
    )  # fmt: skip
