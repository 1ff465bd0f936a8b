import numpy as np
import pandas as pd
import pytest
from scipy.special import expit


@pytest.fixture(scope="session")
def statistics():
    """A response of each family, all driven by x and g."""
    rng = np.random.default_rng(0)
    count = 200
    table = pd.DataFrame(
        {"x": rng.normal(size=count), "z": rng.uniform(1, 3, count), "g": rng.choice(list("abc"), count)}
    )
    linear = 0.3 + 0.8 * table.x + 0.4 * (table.g == "b")
    table["trials"] = rng.integers(2, 30, count)
    table["normal"] = linear + rng.normal(size=count) * table.z
    table["binomial"] = (rng.random(count) < expit(linear)).astype(float)
    table["successes"] = rng.binomial(table.trials, expit(linear))
    table["poisson"] = rng.poisson(np.exp(linear))
    table["gamma"] = rng.gamma(2, np.exp(linear) / 2)
    return table
