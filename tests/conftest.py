import os
import sys
from pathlib import Path

import pytest

from piazzi.kernels.waiting import silence

silence()  # What a test prints must not depend on whether the kernels are cached yet.


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("last") is not None)


@pytest.fixture(scope="session")
def reference():
    """The folder of data with known answers, which is not part of the repository."""
    folder = os.environ.get("PIAZZI_REFERENCE")
    if not folder:
        pytest.skip("set PIAZZI_REFERENCE to the folder of reference data")
    return Path(folder)


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parent.parent / "examples"


@pytest.fixture(autouse=True)
def _close_figures():
    """Once any test has imported pyplot, it keeps every figure."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
