"""SciPy's own tests of `curve_fit`, from the installed package, run against ours."""

from types import SimpleNamespace

import pytest
from scipy.optimize.tests import test_minpack

import piazzi as pz

PINS_SCIPYS_COVARIANCE = {
    "test_pcov": "one idle parameter makes every variance infinite in SciPy, and here only its own",
    "test_gh4555b": "it holds SciPy's differenced covariance to 2e-7, and the exact one is 2e-6 away",
}


def _raises_in_any_words(*arguments, match=None, **options):
    """The wording differs among SciPy's own versions."""
    return pytest.raises(*arguments, **options)


@pytest.fixture(autouse=True)
def _ours(monkeypatch, request):
    monkeypatch.setattr(test_minpack, "curve_fit", pz.curve_fit)
    monkeypatch.setattr(test_minpack, "optimize", SimpleNamespace(curve_fit=pz.curve_fit))
    monkeypatch.setattr(test_minpack, "assert_raises", _raises_in_any_words)
    if reason := PINS_SCIPYS_COVARIANCE.get(request.node.name):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))


class TestCurveFit(test_minpack.TestCurveFit):
    pass
