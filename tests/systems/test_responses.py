"""Several responses, and complex ones."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import optimize
from support import codes

import piazzi as pz

T = np.linspace(0, 8, 30)
PAIR = "e = exp(-k*t)  # What is left.\nA = a*e\nB = b*(1 - e)"
KINETICS = "dA/dt = -k*A; dB/dt = f*k*A; B(0) = 0"


def pair(seed=0, unit=1.0):
    rng, left = np.random.default_rng(seed), np.exp(-0.5 * T)
    return {"t": T, "A": rng.normal(3 * left, 0.01), "B": unit * rng.normal(2 * (1 - left), 0.1)}


def misfits(values, data):
    k, a, b = values
    return data["A"] - a * np.exp(-k * T), data["B"] - b * (1 - np.exp(-k * T))


def test_sigma_by_response_gives_chi_square_over_every_reading():
    data = pair()
    data["B"][::3] = np.nan
    fit = pz.fit(PAIR, data, sigma={"A": 0.01, "B": 0.1})
    oracle = optimize.least_squares(
        lambda p: np.nan_to_num(np.array(misfits(p, data)) / [[0.01], [0.1]]).ravel(), [1, 1, 1], "3-point", xtol=1e-14
    )
    assert list(fit.params.values()) == approx(oracle.x, rel=1e-7) and fit.rss == approx(2 * oracle.cost)
    assert list(fit.stderr.values()) == approx(np.sqrt(np.linalg.inv(oracle.jac.T @ oracle.jac).diagonal()), rel=1e-6)
    assert (fit.nobs, fit.responses, fit.predictors, codes(fit)) == (50, ("A", "B"), ("t",), [])


def test_each_response_has_its_own_scale_at_the_greatest_likelihood():
    data = pair()
    fit = pz.fit(PAIR, data)

    def cost(values):
        return sum(15 * np.log(2 * np.pi * np.e * np.mean(part**2)) for part in misfits(values, data))

    oracle = optimize.minimize(cost, [0.5, 3, 2], method="Nelder-Mead", options={"xatol": 1e-10, "fatol": 1e-13})
    assert list(fit.params.values()) == approx(oracle.x, rel=1e-7) and fit.loglik == approx(-oracle.fun)
    assert fit.aic == approx(2 * 5 + 2 * oracle.fun) and codes(fit) == []
    widths = np.subtract(*[ends.to_numpy()[0] for ends in fit.interval({"t": [4]}, "prediction")[::-1]])
    assert widths == approx([4 * 0.01, 4 * 0.1], rel=0.3)


@pytest.mark.parametrize("options", [{}, {"loss": "bisquare"}])
@pytest.mark.parametrize("model", [PAIR, KINETICS])
def test_units_do_not_change_the_answer(model, options):
    one, other = (pz.fit(model, pair(unit=unit), **options) for unit in (1, 1e-7))
    assert other.params["k"] == approx(one.params["k"], rel=1e-5 if options else 1e-7)
    assert other.stderr["k"] == approx(one.stderr["k"], rel=1e-3 if options else 1e-6)


def test_a_response_that_is_fitted_exactly_is_not_trusted_in_silence():
    data = pair() | {"B": np.where(np.arange(30) == 20, 2.0, np.nan)}
    assert "no_dof" in codes(pz.fit(PAIR, data))


def test_predictions_are_a_table_and_simulations_hold_the_definitions():
    fit, new = pz.fit(PAIR, pair()), {"t": [1.0, np.nan]}
    left = np.exp(-fit.params["k"])
    assert fit.predict(new).row(0, named=True) == approx(
        {"A": fit.params["a"] * left, "B": fit.params["b"] * (1 - left)}
    )
    assert fit.simulate(new).row(0, named=True) == approx({"e": left, **fit.predict(new).row(0, named=True)})
    assert np.isnan(fit.predict(new).row(1)).all()
    assert fit.diagnostics()["response"].to_list() == ["A"] * 30 + ["B"] * 30


def test_in_other_lines_a_response_is_the_models_value():
    data = pair()
    fit, spelt = (pz.fit(model, data, sigma=1) for model in ("B = b*(1 - A/a); A = a*exp(-k*t)", PAIR))
    assert fit.params == approx(spelt.params, rel=1e-8)


def test_a_fault_in_one_response_is_found_and_its_row_named():
    data = pair()
    data["B"][11] = -999
    [found] = [each for each in pz.fit(PAIR, data, sigma={"A": 0.01, "B": 0.1}).findings if each.code == "outliers"]
    assert found.names == ("12",)
    assert "residual_pattern" in codes(pz.fit("A = a*exp(-k*t); B = b*t", pair()))


@pytest.mark.parametrize("model", [PAIR, KINETICS])
def test_groups_have_the_fits_that_they_have_alone(model):
    parts = [pair(seed) for seed in range(10)]
    data = pl.concat([pl.DataFrame(part).with_columns(g=g) for g, part in enumerate(parts)])
    many = pz.fit_many(model, data, by="g")
    alone = pz.fit(model, parts[4])
    assert many.params["k"][4] == approx(alone.params["k"], rel=1e-7) and many.nobs[4] == 60
    assert many[4].stderr == approx(alone.stderr, rel=1e-6) and many[4].loglik == approx(alone.loglik)
    joint = pz.fit(model, data.head(90), by="g", shared=["k"])
    assert joint.params["k"] == approx(0.5, abs=4 * joint.stderr["k"]) and joint.stderr["k"] < alone.stderr["k"]


def test_nested_systems_are_compared_by_their_likelihoods():
    data = pair()
    small, large = pz.fit(PAIR, data), pz.fit("A = a*exp(-k*t); B = b*(1 - exp(-m*t))", data)
    row = pz.compare(small, large).row(1, named=True)
    assert (row["test"], row["df"]) == ("likelihood ratio", 1)
    assert row["statistic"] == approx(2 * (large.loglik - small.loglik))
    with pytest.raises(pz.DataError, match="different data"):
        pz.compare(small, pz.fit(PAIR, pair(1)))


F = np.geomspace(0.1, 1e5, 40)
CIRCUIT = "R0 + R1/(1 + (2j*pi*f*tau)^a)"


def impedance(R0, R1, tau, a):
    return R0 + R1 / (1 + (2j * np.pi * F * tau) ** a)


def spectrum():
    return impedance(10, 100, 1e-3, 0.8) * (1 + np.random.default_rng(0).normal(0, 0.01, (40, 2)) @ [1, 1j])


def test_a_complex_fit_is_that_of_both_parts():
    z = spectrum()
    fit = pz.fit(f"complex(re, im) = {CIRCUIT}", {"f": F, "re": z.real, "im": z.imag}, sigma="0.01*sqrt(re^2 + im^2)")
    oracle = optimize.least_squares(
        lambda p: ((impedance(*p) - z) / (0.01 * abs(z))).view(float), [10, 100, 1e-3, 0.8], "3-point",
        x_scale="jac", xtol=1e-14, ftol=1e-14, diff_step=1e-6,
    )  # fmt: skip
    assert list(fit.params.values()) == approx(oracle.x, rel=1e-7) and fit.nobs == 80
    assert list(fit.stderr.values()) == approx(np.sqrt(np.linalg.inv(oracle.jac.T @ oracle.jac).diagonal()), rel=1e-5)
    assert fit.predict(F) == approx(impedance(*oracle.x)) and fit.residuals == approx(z - fit.fitted)
    low, high = fit.interval(F, "prediction")
    assert (high - low).real == approx(2 * 1.96 * 0.01 * abs(fit.fitted), rel=0.15)
    for column in (z, list(z), [str(value).strip("()").replace("j", "i") for value in z]):
        whole = pz.fit(f"Z = {CIRCUIT}", {"f": F, "Z": column}, sigma="0.01*abs(Z)")
        assert whole.params == approx(fit.params, rel=1e-9) and whole.responses == ("Z",)


@pytest.mark.parametrize("name", ["exp", "log", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "conj"])
def test_complex_functions_are_numpys(name):
    x, y = np.random.default_rng(1).normal(0, 2, (2, 50))
    data = {"x": x, "y": y, "Z": 3 * getattr(np, name)(x + 1j * y) ** 2 / (y + 2j) ** (x + 1j)}
    fit = pz.fit(f"z = complex(x, y); Z = a*{name}(z)^2/(y + 2j)^(x + 1j)", data)
    assert fit.fitted == approx(data["Z"], rel=1e-11)


def test_a_real_function_of_a_complex_model_is_a_real_response():
    size = abs(spectrum())
    fit = pz.fit("g = abs(R/(1 + 2j*pi*f*tau))", {"f": F, "g": size})
    assert fit.params == approx(pz.fit("g = R/sqrt(1 + (2*pi*f*tau)^2)", {"f": F, "g": size}).params, rel=1e-7)
    with pytest.raises(pz.DataError, match="does not hold complex"):
        pz.fit(f"g = {CIRCUIT}", {"f": F, "g": size})


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_resonance_is_found_from_a_ratio_of_frequencies(seed):
    rng, f = np.random.default_rng(seed), np.linspace(7.3, 7.301, 300)
    truth = {"a": 1.5, "p": 0.6, "tau": 30, "d": 0.4, "phi": 0.2, "Q": 8e4, "f0": rng.uniform(7.3003, 7.3007)}
    a, p, tau, d, phi, Q, f0 = truth.values()
    z = a * np.exp(1j * (p - (f - 7.3) * tau)) * (1 - d * np.exp(1j * phi) / (1 + 2j * Q * (f / f0 - 1)))
    data = {"f": f, "Z": z + rng.normal(0, 0.003, (300, 2)) @ [1, 1j]}
    model = "Z = a*exp(1j*(p - (f - 7.3)*tau))*(1 - d*exp(1j*phi)/(1 + 2j*Q*(f/f0 - 1)))"
    fit = pz.fit(model, data)
    assert fit.rss <= (abs(data["Z"] - z) ** 2).sum() and fit.params["f0"] == approx(f0, abs=1e-6)
