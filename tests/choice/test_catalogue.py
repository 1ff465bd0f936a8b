import subprocess
import sys

import numpy as np
import pytest

import piazzi as pz
from piazzi.formula.catalogue import bind_catalogue, choose_xy
from piazzi.formula.equation import bind_equation
from piazzi.formula.names import Naming

X = np.arange(1.0, 9)


def test_each_entry_is_the_equation_that_it_shows():
    assert len({entry.name for entry in pz.models()}) == len(pz.models()) >= 40
    for entry in pz.models():
        model = bind_catalogue(entry.name, ("dose (mg)", "pi"), None, None)
        typed = bind_equation(model.text, Naming(("dose (mg)", "pi")))
        assert (typed.left, typed.right, typed.parameters) == (model.left, model.right, model.parameters)


def test_parameters_never_match_columns():
    fit = pz.fit("line", {"slope": X, "intercept": 3 + 2 * X})
    assert fit.params == pytest.approx({"intercept": 3, "slope": 2})
    assert fit.model == "`intercept` = intercept + slope*`slope`"
    assert fit.predict({"slope": 5}) == pytest.approx([13])


@pytest.mark.parametrize("name", ["michaelis_menten", "Michaelis-Menten", "michaelis menten", "langmuir"])
def test_spellings(name):
    fit = pz.fit(name, {"conc": X, "rate": 7 * X / (2 + X)})
    assert (fit.name, fit.params) == ("michaelis_menten", pytest.approx({"Vmax": 7, "Km": 2}))


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(pz.FormulaError, match=r"Did you mean gaussian\?.*needs '='"):
        pz.fit("gausian", {"x": X, "y": X})


@pytest.mark.parametrize(
    ("columns", "x", "y", "chosen"),
    [("ab", None, None, "ab"), ("yx", None, None, "xy"), ("ab", "b", None, "ba"), ("ab", None, "a", "ba"),
     ("xy", "y", None, "yx"), ("abc", "C", "a", "ca")],
)  # fmt: skip
def test_choosing_columns(columns, x, y, chosen):
    assert choose_xy(tuple(columns), x, y) == tuple(chosen)


@pytest.mark.parametrize(
    ("columns", "x", "y", "message"),
    [("abc", None, None, "x and y must be named"), ("abc", "a", None, "so y must"), ("a", None, None, "two columns"),
     ("ab", "a", "a", "both 'a'"), ("ab", "c", None, "no column 'c'")],
)  # fmt: skip
def test_columns_that_cannot_be_chosen(columns, x, y, message):
    with pytest.raises(pz.FormulaError, match=message):
        choose_xy(tuple(columns), x, y)


def test_listing_needs_no_numpy():
    script = "import sys, piazzi; piazzi.models(); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_the_manual_lists_every_model(examples):
    manual = (examples.parent / "docs" / "choosing.md").read_text(encoding="utf-8")
    for name, formula, description in pz.models():
        assert f"| `{name}` | `{formula.removeprefix('y = ')}` | {description} |" in manual
