import math
import warnings

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import piazzi as pz
from piazzi.formula.calculus import gradient, linear_parameters
from piazzi.formula.graph import parameter
from piazzi.formula.operators import FUNCTIONS
from piazzi.formula.parser import PI, parse_expression
from piazzi.kernels.passes import evaluate

DATA = {"x": [1, 2, 3, 4], "y": [6, 5, 7, 10]}


def graph(text):
    return parse_expression(text).graph(lambda token: PI if token.text == "pi" else parameter(token.text))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2*a - 4/a", 3),
        ("-a^2", -4),
        ("a^-1", 0.5),
        ("a^3^2", 512),
        ("a**3", 8),
        ("a - 1 - 1", 0),
        ("8/a/a", 2),
        ("2^-a*4", 1),
        ("--a", 2),
        (".5e1 + 1.", 6),
        ("cos(pi*a)", 1),
        ("max(1, a, -3) + min(a, 5)", 4),
        ("where(a >= 2, 10, 20) + (a > 2) + (a != 3)", 11),
        ("3 > a > 1", 1),
        ("1 < a < 2", 0),
        ("a < 1 | a > 1 & a == 2", 1),
        ("3 − a × （1＋1）", -1),
    ],
)
def test_expressions_mean_what_they_say(text, value):
    assert evaluate([graph(text)], values={"a": 2.0})[0, 0] == approx(value)


ORACLES = {
    "log10": lambda u: mp.log(u, 10),
    "log2": lambda u: mp.log(u, 2),
    "abs": abs,
    "erfcx": lambda u: mp.exp(u * u) * mp.erfc(u),
    "voigt": lambda x, s, g: mp.quad(lambda t: mp.npdf(t, 0, s) * g / mp.pi / ((x - t) ** 2 + g * g), [-9, 0, x, 9]),
    "lgamma": lambda u: mp.log(abs(mp.gamma(u))),
    "i0": lambda u: mp.besseli(0, u),
    "i1": lambda u: mp.besseli(1, u),
    "logistic": mp.sigmoid,
    "min": min,
    "max": max,
    "where": lambda c, u, v: u if c else v,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_derivatives_agree_with_mpmath(name):
    count, oracle = FUNCTIONS[name].arity, ORACLES.get(name) or getattr(mp, name)
    node = graph(f"{name}({', '.join(['a*b', 'a/b', 'a^b'][:count])})^b")

    def expected(a, b):
        return oracle(*[a * b, a / b, a**b][:count]) ** b

    ours = evaluate(
        [node, *gradient(node, [parameter("a"), parameter("b")])], values={"a": 1.7 if "log" in name else 0.7, "b": 1.3}
    )
    point = (1.7 if "log" in name else 0.7, 1.3)
    theirs = [float(mp.diff(expected, point, order)) for order in ((0, 0), (1, 0), (0, 1))]
    assert ours[:, 0] == approx(theirs, rel=1e-13)


@pytest.mark.parametrize(
    ("text", "linear"),
    [
        ("a + b*sin(x)", "ab"),
        ("a*exp(-b*x) + c", "ac"),
        ("a + (b - a)/(1 + c*x)", "ab"),
        ("(1 + b*x)*a", "a"),
        ("where(x < c, a, b*x)", "ab"),
        ("a*a + abs(b) + x/c", ""),
        ("(a > x)*a + b", "b"),
    ],
)
def test_linear_parameters_are_found(text, linear):
    assert linear_parameters(graph(text), "abc"[: 2 + ("c" in text)]) == tuple(linear)


@pytest.mark.parametrize(
    ("model", "marked", "words"),
    [
        ("y = a + * x", "*", "value is missing"),
        ("y = a*x +", "", "at the end"),
        ("y = a*(x + b", "(", "never closed"),
        ("y = a*x + b)", ")", "closes no bracket"),
        ("y = 2x + a", "x", "2*x"),
        ("y = a*ln(x)", "ln", "Did you mean log"),
        ("y = a*np.exp(x)", "np.exp", "Did you mean exp"),
        ("y = a(x + 1)", "a", "a*(...)"),
        ("y = a*exp(x, 2)", "exp", "takes 1 argument"),
        ("y = a*x²", "²", "x^2"),
        ("y = a*[x]", "[", "round brackets"),
        ("y = a = x", "=", "one '='"),
        ("y = 1,5*a*x", ",", "decimals with a point"),
        ("y = a*`x", "`", "never closed"),
        ("y = a*`z`", "`z`", "no column 'z'"),
        ("y = a*x*1e999", "1e999", "too large"),
        ("z = a*x", "z", "no column 'z'"),
        ("y - a = b", "a", "data only"),
        ("y = a*xx + b", "xx", "Did you mean x"),
        ("a*x + b", "a*x + b", "no '='"),
        ("y = __import__('os')", "__import__", "no function"),
    ],
)
def test_errors_point_at_the_fault(model, marked, words):
    with pytest.raises(pz.FormulaError) as caught:
        pz.fit(model, DATA)
    assert model[slice(*caught.value.span)] == marked
    assert words in str(caught.value)
    assert str(caught.value).endswith("^")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("y = a*x" + " + 1" * 30_000, "limit is 100,000"),
        ("y = a*" + "(" * 5000 + "x" + ")" * 5000, "100 deep"),
        ("y = a*" + "exp(" * 5000 + "x" + ")" * 5000, "100 deep"),
        ("y = a*" + "-" * 5000 + "x", "100 deep"),
        ("y = a*x" + "^x" * 5000, "100 deep"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "100 deep"),
        ("y = " + " + ".join(f"p{j}*x" for j in range(2001)), "limit is 2,000"),
        ("y = 2*x", "no parameter"),
    ],
    ids=lambda value: value[:12],
)
def test_limits_are_stated(model, words):
    with pytest.raises(pz.FormulaError, match=words):
        pz.fit(model, DATA)


def test_formulas_within_the_limits_fit():
    assert pz.fit("y = b + a*" + "(" * 90 + "x" + ")" * 90, DATA).params["a"] == approx(1.4)
    assert pz.fit("y = b" + " + a*x" * 2000, DATA).params["a"] == approx(1.4 / 2000)


def test_any_name_can_be_data_or_a_parameter():
    data = {"长度": DATA["x"], " Re(Z) / Ω ": DATA["y"], "E": [0, 0, 0, 1], "Sepal.Width": [1, 0, 0, 0]}
    assert pz.fit("`Re(Z) / Ω` = lambda + τ*长度", data).params == approx({"lambda": 3.5, "τ": 1.4})
    assert list(pz.fit("E = gamma + I*Sepal.Width + e*长度", data).params) == ["gamma", "I", "e"]


def test_case_is_ignored_only_when_nothing_else_matches():
    assert pz.fit("y = a + b*x", {"X": DATA["x"], "Y": DATA["y"]}).predictors == ("X",)
    data = DATA | {"T": [1, 1, 2, 3]}
    with pytest.raises(pz.FormulaError, match="only in case"):
        pz.fit("y = t + b*x", data)
    assert pz.fit("y = t + b*x", data, parameters=["t"]).params == approx({"t": 3.5, "b": 1.4})


def test_a_column_in_an_option_must_be_declared_a_parameter():
    data = DATA | {"a": [9, 9, 9, 9]}
    with pytest.raises(pz.FormulaError, match="`parameters`"):
        pz.fit("y = a + b*x", data, start={"a": 1})
    assert pz.fit("y = a + b*x", data, start={"a": 1}, parameters=["a"]).params["a"] == approx(3.5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"start": {"k": 1}}, "not a parameter"),
        ({"start": [1, 2]}, "map names"),
        ({"start": {"a": math.nan}}, "finite"),
        ({"fixed": {"a": "one"}}, "finite"),
        ({"bounds": {"a": (2, 1)}}, "low below high"),
        ({"bounds": {"a": 0}}, "low below high"),
        ({"bounds": {"a": (0, 1)}, "start": {"a": 5}}, "outside"),
        ({"sigma": 1, "weights": 1}, "both"),
        ({"seed": -1}, "whole number"),
        ({"x": "x"}, "catalogue"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(pz.FormulaError, match=words):
        pz.fit("y = a + b*x", DATA, **options)


PIECES = [*"xxxaabcy+-*/^(),=~<>:.`&| 012", "1e308", "1e-308", "pi", "**", "\0", "é", "poly(", "C(", "I("]
PIECES += [f"{name}(" for name in FUNCTIONS]
LEAVES = st.sampled_from(["x", "x", "a", "b", "c", "0", "1", "2", "0.5", "1e300"])


def grown(inner):
    unary = st.builds("{}({})".format, st.sampled_from([n for n, op in FUNCTIONS.items() if op.arity == 1]), inner)
    binary = st.builds("({1} {0} {2})".format, st.sampled_from([*"+-**//^<", "=="]), inner, inner)
    return unary | binary | st.builds("where({}, {}, max({}, x))".format, inner, inner, inner)


def test_any_formula_gives_a_true_fit_or_our_own_error():
    fitted = set()

    @settings(deadline=None, derandomize=True, max_examples=500, database=None)
    @given(
        st.sampled_from(["y = ", "y ~ ", "y = a + b*"]),
        st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
        | st.recursive(LEAVES, grown, max_leaves=8)
        | st.text(),
    )
    def attempt(head, tail):
        try:
            fit = pz.fit(head + tail, {"x": np.arange(8.0), "y": [6, 5, 7, 10, 9, 14, 15, 19]})
        except pz.PiazziError:
            return
        assert fit.rss == approx(fit.residuals @ fit.residuals, rel=1e-5, abs=1e-12)
        assert "estimate" in str(fit)
        fitted.add(head + tail)

    with warnings.catch_warnings(action="error"):
        attempt()
    assert len(fitted) > 50
