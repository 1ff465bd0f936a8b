"""Pictures and reports of systems. The oracles are closed forms at the fitted parameters."""

import html
import io
import re

import numpy as np
import pytest
from matplotlib.contour import ContourSet
from matplotlib.text import Text
from pytest import approx
from scipy import stats

import piazzi as pz
from piazzi.present.plots import KINDS

pytestmark = pytest.mark.filterwarnings("error")

NOISE = np.random.default_rng(5).normal(size=(3, 40))
T, F, ANGLE = np.linspace(0.5, 20, 40), np.geomspace(1, 1e4, 40), np.linspace(0, 4, 40)
CHAIN = "dA/dt = -k1*A  # Decay.\ndB/dt = k1*A - k2*B\nB(0) = 0"


def chain(t, k1, k2, A_0):
    return A_0 * np.exp(-k1 * t), A_0 * k1 / (k2 - k1) * (np.exp(-k1 * t) - np.exp(-k2 * t))


def reaction(model=CHAIN, **options):
    a, b = chain(T, 0.3, 0.1, 2) + 0.03 * NOISE[:2]
    b[5:9] = np.nan
    return pz.fit(model, {"t": T, "A": a, "B": b}, **options)


def impedance():
    z = 10 + 100 / (1 + 1j * F / 80) + 0.5 * (NOISE[0] + 1j * NOISE[1])
    return pz.fit("Z = R0 + R/(1 + 1j*f/fc)", {"f": F, "Z": z})


def circle():
    points = {"x": 1 + 3 * np.cos(ANGLE) + 0.05 * NOISE[0], "y": 3 * np.sin(ANGLE) + 0.05 * NOISE[1]}
    return pz.fit("0 = (y - b)^2 + (x - a)^2 - r^2", points)


def curves(axes):
    return [line.get_data() for line in axes.lines if line.get_linestyle() == "-" and len(line.get_xdata()) > 2]


def points(axes):
    return np.concatenate([line.get_xydata() for line in axes.lines if line.get_linestyle() == "None"])


def panel(figure, label):
    return next(axes for axes in figure.axes if axes.get_ylabel() == label)


def outline(axes):
    found = next(each for each in axes.collections if isinstance(each, ContourSet) and not each.filled)
    return np.concatenate(found.allsegs[0]).T


def test_each_response_has_a_panel_with_its_own_readings_curve_and_residuals():
    fit = reaction(sigma={"A": 0.03, "B": 0.03})
    figure = fit.plot()
    assert len(figure.axes) == 4
    for k, (name, count) in enumerate({"A": 40, "B": 36}.items()):
        ((t, y),) = curves(axes := panel(figure, name))
        assert (t[0], t[-1], len(points(axes))) == (0, 20, count)
        assert y == approx(chain(t, **fit.params)[k], abs=1e-7)
        t, y = axes.collections[-1].get_paths()[0].vertices.T  # The prediction band is at least as wide as the noise.
        assert np.abs(y - chain(t, **fit.params)[k]) == approx(1.96 * 0.03, rel=0.25)


def test_a_hidden_state_is_drawn_on_request_with_its_band():
    b = chain(T, 0.3, 0.1, 2)[1] + 0.03 * NOISE[0]
    fit = pz.fit(f"{CHAIN}; A(0) = 2", {"t": T, "B": b})
    assert len(fit.plot().axes) == 2
    axes, k = panel(fit.plot(states=True), "A"), fit.params["k1"]
    ((t, y),) = curves(axes)
    assert y == approx(2 * np.exp(-k * t), abs=1e-7)
    t, y = axes.collections[0].get_paths()[0].vertices.T
    reach = stats.t.ppf(0.975, 38) * 2 * t * np.exp(-k * t) * fit.stderr["k1"]
    assert np.abs(y - 2 * np.exp(-k * t)) == approx(reach, abs=1e-7)
    with pytest.raises(pz.FormulaError, match="'C' is not a real state"):
        fit.plot(states="C")


def test_an_input_is_held_between_rows_even_where_the_response_is_missing():
    def pulse(t, k, g):
        return g / k * (np.exp(-k * np.maximum(t - 10, 0)) - np.exp(-k * np.maximum(t - 5, 0)))

    y = np.where(np.abs(T - 10) < 2, np.nan, pulse(T, 0.4, 2) + 0.05 * NOISE[0])
    fit = pz.fit("u2 = 2*u; dy/dt = g*u2/2 - k*y; y(0) = 0", {"t": T, "u": 1.0 * ((T >= 5) & (T < 10)), "y": y})
    figure = fit.plot(states="u2")
    ((t, y),) = curves(panel(figure, "y"))
    assert len(t) > 400 and y == approx(pulse(t, **fit.params), abs=1e-6)
    ((t, u),) = curves(panel(figure, "u2"))
    assert u == approx(2.0 * ((t >= 5) & (t < 10)))


def test_groups_keep_their_colours_where_one_lacks_a_response():
    a, b = np.hstack([chain(T, 0.3, 0.1, 2), chain(T, 0.3, 0.1, 5)]) + 0.03 * np.tile(NOISE[:2], 2)
    b[:40] = np.nan
    data = {"t": np.tile(T, 2), "A": a, "B": b, "run": np.repeat(["p", "q"], 40)}
    fit = pz.fit(CHAIN, data, by="run", shared=["k1", "k2"])
    figure, (k1, k2) = fit.plot(), (fit.params[name] for name in ("k1", "k2"))
    ((t, y),) = curves(panel(figure, "B"))
    assert y == approx(chain(t, k1, k2, fit.params["A_0[q]"])[1], abs=1e-6)
    first, second = ([line.get_color() for line in panel(figure, n).lines if len(line.get_xdata()) > 40] for n in "AB")
    assert first[0] != first[1] and second == first[1:]


def test_implicit_and_convolved_responses_are_ordinary_curves():
    y = np.linspace(0.1, 3, 40)
    fit = pz.fit("y = a*x - b*y^3", {"x": (y + 0.2 * y**3) / 2, "y": y + 0.02 * NOISE[0]})
    ((x, y),) = curves(fit.plot().axes[0])
    assert y == approx(fit.params["a"] * x - fit.params["b"] * y**3)

    def blurred(a, k):
        return np.convolve(irf / irf.sum(), a * np.exp(-k * T))[:40]

    irf = np.exp(-((T - 3) ** 2))
    fit = pz.fit("y = convolve(irf, a*exp(-k*t))", {"t": T, "irf": irf, "y": blurred(5, 0.3) + 0.02 * NOISE[0]})
    ((t, y),) = curves(fit.plot().axes[0])
    assert t == approx(T) and y == approx(blurred(**fit.params))


def test_an_impedance_is_a_semicircle_above_equal_axes():
    fit = impedance()
    axes, (r0, r, _) = fit.plot("nyquist").axes[0], fit.params.values()
    ((x, y),) = curves(axes)
    assert (axes.get_aspect(), axes.get_ylabel()) == (1, "−imag(Z)")
    assert np.hypot(x - r0 - r / 2, y) == approx(r / 2) and y.min() > 0
    assert {"−imag(Z)", "|Z|", "phase, in degrees"} < {axes.get_ylabel() for axes in fit.plot().axes}


def test_the_phase_of_a_bode_plot_does_not_wrap():
    z = (1 + 0.01 * NOISE[0] + 0.01j * NOISE[1]) / (1 + 1j * F / 50) ** 4
    data = {"f": F, "re": z.real, "im": z.imag}
    fit = pz.fit("complex(re, im) = K/(1 + 1j*f/fc)^4", data, weights="1/(re^2 + im^2)", start={"K": 1, "fc": 40})
    (modulus, phase), (gain, corner) = fit.plot("bode").axes, fit.params.values()
    ((f, size),), ((_, angle),) = curves(modulus), curves(phase)
    assert (modulus.get_xscale(), modulus.get_yscale()) == ("log", "log")
    assert size == approx(gain / (1 + (f / corner) ** 2) ** 2)
    assert angle == approx(-4 * np.degrees(np.arctan(f / corner)))
    assert points(phase)[:, 1] == approx(-4 * np.degrees(np.arctan(F / 50)), abs=3)


def test_a_closed_curve_is_drawn_whole_on_equal_axes():
    fit = circle()
    axes, (b, a, r) = fit.plot().axes[0], fit.params.values()
    x, y = outline(axes)
    assert (axes.get_aspect(), axes.get_xlabel(), axes.get_ylabel()) == (1, "x", "y")
    assert np.hypot(x - a, y - b) == approx(abs(r), rel=1e-4)
    assert (np.ptp(x), np.ptp(y)) == approx((2 * abs(r), 2 * abs(r)), rel=1e-3)


def test_a_pole_is_no_part_of_the_curve():
    x = np.r_[-np.geomspace(0.4, 3, 20), np.geomspace(0.4, 3, 20)]
    fit = pz.fit("0 = y - a/x", {"x": x + 0.02 * NOISE[0], "y": 1 / x + 0.02 * NOISE[1]}, start={"a": 1})
    x, y = outline(fit.plot().axes[0])
    assert x * y == approx(fit.params["a"], rel=1e-2)


def test_a_surface_has_three_views_and_the_distances():
    places = 3 * NOISE / np.linalg.norm(NOISE, axis=0) + 0.02 * NOISE[:, ::-1]
    fit = pz.fit("0 = x^2 + y^2 + z^2 - r^2", dict(zip("xyz", places, strict=True)))
    figure = fit.plot()
    assert [axes.get_xlabel() + axes.get_ylabel() for axes in figure.axes[:3]] == ["xy", "xz", "yz"]
    assert points(figure.axes[3])[:, 1] == approx(np.linalg.norm(places, axis=0) - abs(fit.params["r"]))


@pytest.mark.parametrize(
    ("make", "meaningless"),
    [
        (reaction, {"effects", "squares", "nyquist", "bode"}),
        (impedance, {"effects", "squares"}),
        (circle, {"effects", "squares", "projection", "nyquist", "bode"}),
    ],
)
def test_every_kind_draws_or_says_why_not_and_shows_no_hidden_name(make, meaningless):
    fit, refused, said = make(), set(), []
    for kind in KINDS.keys() - {"residuals", "qq", "spread", "leverage"}:
        try:
            said += [text.get_text() for text in fit.plot(kind).findobj(Text)]
        except pz.FormulaError as error:
            refused.add(kind)
            said.append(str(error))
    with pytest.raises(pz.FormulaError) as raised:
        fit.plot(x="nothing")
    fit.plot(size=(4, 8), residuals=False).savefig(io.BytesIO(), dpi=30)
    assert refused == meaningless
    assert not re.search(r"\0|\ufffd|\\x00", " ".join([*said, str(raised.value), repr(fit)]))


def test_the_printed_summary_has_a_line_for_each_equation_and_each_scale():
    fit = reaction()
    lines = repr(fit).splitlines()
    assert lines[:4] == ["dA/dt = -k1*A", "dB/dt = k1*A - k2*B", "B(0) = 0", ""]
    assert lines[4].startswith("data: A, B, t   states: A, B   responses: A, B   parameters: ")
    scatter = np.sqrt(np.mean(fit.residuals[:40] ** 2) * 76 / 73)
    assert float(re.search(r"σ of A (\S+)", repr(fit))[1]) == approx(scatter, rel=1e-3)


def test_the_report_of_a_system_keeps_names_as_text():
    name = "<script>$x"
    a, b = chain(T, 0.3, 0.1, 2) + 0.03 * NOISE[:2]
    page = pz.fit(CHAIN.replace("B", f"`{name}`") + " # <i>", {"t": T, "A": a, name: b}).report()
    assert "<script" not in page and "Decay" not in page and "<i>" not in page
    assert page.count("<mfrac>") == 2 and f"<mi>{html.escape(name)}</mi>" in page
    assert page.count("<img") == 6


def test_a_column_of_minus_the_imaginary_part_is_drawn_as_it_stands():
    z = 10 + 100 / (1 + 1j * F / 80) + 0.5 * (NOISE[0] + 1j * NOISE[1])
    fit = pz.fit("complex(re, -mim) = R0 + R/(1 + 1j*f/fc)", {"f": F, "re": z.real, "mim": -z.imag})
    assert points(panel(fit.plot("nyquist"), "mim")) == approx(np.column_stack([z.real, -z.imag]))
    assert fit.outputs == ("re", "mim") and fit.diagnostics()["response"].to_list() == ["re"] * 40 + ["mim"] * 40


def test_states_are_left_out_where_there_are_too_many_groups_for_curves():
    t, g = np.tile(T[:4], 70), np.arange(280) // 4
    data = {"t": t, "g": g, "y": (1 + g) * np.exp(-0.3 * t) + 0.01 * np.tile(NOISE[0], 7)}
    figure = pz.fit("dx/dt = -k*x; y = x", data, by="g", shared=["k"], start={"k": 0.3, "x_0": 1}).plot(states=True)
    assert [axes.get_xlabel() for axes in figure.axes] == ["", "fitted y"]


def test_a_lag_on_the_left_of_one_of_several_responses_is_undone():
    y = 5 * 0.9 ** np.arange(40) + 0.01 * NOISE[0]
    fit = pz.fit("y - lag(y, 1) = a*lag(y, 1) + c*t; z = b*t", {"t": T, "y": y, "z": T + NOISE[1]})
    fitted = (1 + fit.params["a"]) * y[:-1] + fit.params["c"] * T[1:]
    assert points(panel(fit.plot(), "y")) == approx(np.column_stack([fitted, y[1:]]))
