"""Huber, bisquare and Student's t against statsmodels and SciPy."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

import piazzi as pz

NORMS = {"huber": sm.robust.norms.HuberT(), "bisquare": sm.robust.norms.TukeyBiweight()}


def rlm(y, design, loss):
    return sm.RLM(y, design, M=NORMS[loss]).fit(tol=1e-13, conv="coefs", maxiter=1000)


def values(mapping):
    return np.array(list(mapping.values()))


@pytest.mark.parametrize("loss", NORMS)
def test_stackloss_agrees_with_statsmodels(loss):
    data = sm.datasets.stackloss.load().data
    fit, expected = (
        pz.fit("STACKLOSS ~ .", data, loss=loss),
        rlm(data.iloc[:, 0], sm.add_constant(data.iloc[:, 1:]), loss),
    )
    assert values(fit.params) == pytest.approx(expected.params.to_numpy(), rel=1e-9)
    assert fit.cov == pytest.approx(expected.cov_params().to_numpy(), rel=1e-8)
    assert fit.to_dict()["scale"] == pytest.approx(expected.scale, rel=1e-9)
    assert "Huber's" in fit.to_dict()["errors"]


@pytest.mark.parametrize("loss", NORMS)
@pytest.mark.parametrize("n", [50, 301, 9000])
def test_weighted_fits_agree_with_statsmodels(loss, n):
    rng = np.random.default_rng(n)
    x, root = rng.normal(size=(n, 2)), rng.uniform(0.5, 2, n)
    y = 1 + x @ [2, -3] + rng.standard_t(2, n) / root
    fit = pz.fit("y ~ u + v", {"u": x[:, 0], "v": x[:, 1], "y": y}, loss=loss, weights=root**2)
    expected = rlm(root * y, root[:, None] * sm.add_constant(x), loss)
    assert values(fit.params) == pytest.approx(expected.params, rel=1e-8)
    assert values(fit.stderr) == pytest.approx(expected.bse, rel=1e-8)


@pytest.mark.parametrize(("n", "p"), [(20, 1), (100, 1), (200, 5), (5000, 2)])
@pytest.mark.parametrize("distance", [6, 1000])
def test_bisquare_withstands_bad_leverage_points(n, p, distance):
    rng = np.random.default_rng(n)
    x, bad = rng.normal(size=(n, p)), int(0.3 * n)
    y = 1 + 2 * x.sum(axis=1) + 0.2 * rng.normal(size=n)
    x[:bad, 0], y[:bad] = distance + 0.3 * rng.normal(size=bad), -3 + 0.3 * rng.normal(size=bad)
    fit = pz.fit("y ~ .", {f"x{j}": x[:, j] for j in range(p)} | {"y": y}, loss="bisquare")
    clean = sm.OLS(y[bad:], sm.add_constant(x[bad:])).fit()
    assert values(fit.params) == pytest.approx(clean.params, abs=clean.bse.max())
    assert values(fit.stderr) == pytest.approx(clean.bse, rel=0.15)
    assert [f.names for f in fit.findings] == [tuple(str(row) for row in range(1, bad + 1))]


def test_bisquare_fits_small_groups_that_its_sample_never_saw():
    rng = np.random.default_rng(0)
    group = np.zeros(20_000, dtype=int)
    group[:50] = np.repeat(np.arange(1, 11), 5)
    x = rng.normal(size=len(group))
    y = 2 * x + 100 * group + 0.1 * rng.normal(size=len(group))
    y[:50:5] += 500
    x[-6000:], y[-6000:] = 40 + x[-6000:], 0
    fit = pz.fit("y ~ x + C(g)", {"x": x, "g": group, "y": y}, loss="bisquare")
    assert [fit.params[f"C(g)[T.{k}]"] for k in range(1, 11)] == pytest.approx(100 * np.arange(1, 11), abs=0.3)


@pytest.mark.parametrize("df", [1, None, 30])
def test_student_maximises_its_likelihood(df):
    rng = np.random.default_rng(1)
    x, root, nu = np.linspace(0, 4, 80), rng.uniform(0.5, 2, 80), df or 4
    y = 3 * np.exp(-0.7 * x) + 0.1 * rng.standard_t(3, 80) / root
    fit = pz.fit("y = a*exp(-k*x)", {"x": x, "y": y}, family="student", df=df, weights=root**2)

    def score(t):
        u = root * (y - t[0] * np.exp(-t[1] * x)) / t[2]
        psi = (nu + 1) * u / (nu + u * u)
        return [psi @ (root * np.exp(-t[1] * x)), psi @ (root * x * np.exp(-t[1] * x)), psi @ u - len(u)]

    a, k, scale = optimize.root(score, [3, 0.7, 0.1], tol=1e-13).x
    assert [*fit.params.values(), fit.to_dict()["scale"]] == pytest.approx([a, k, scale], rel=1e-8)
    assert fit.loglik == pytest.approx(stats.t.logpdf(y, nu, a * np.exp(-k * x), scale / root).sum(), rel=1e-12)
    assert fit.aic == pytest.approx(6 - 2 * fit.loglik)
    jacobian = root * np.array([np.exp(-k * x), -a * x * np.exp(-k * x)])
    assert fit.cov == pytest.approx(scale**2 * (nu + 3) / (nu + 1) * np.linalg.inv(jacobian @ jacobian.T), rel=1e-7)


def test_student_with_many_degrees_of_freedom_is_least_squares():
    data = sm.datasets.stackloss.load().data
    fit, plain = pz.fit("STACKLOSS ~ .", data, family="student", df=1e12), pz.fit("STACKLOSS ~ .", data)
    assert fit.params == pytest.approx(plain.params, rel=1e-9)
    assert fit.loglik == pytest.approx(plain.loglik, rel=1e-10)


def test_an_ignored_row_far_out_in_x_does_not_shrink_students_errors():
    x = np.arange(50.0)
    y = 1 + 2 * x + np.random.default_rng(0).normal(size=50)
    clean = pz.fit("y ~ x", {"x": x, "y": y}, family="student")
    fit = pz.fit("y ~ x", {"x": np.append(x, 1e6), "y": np.append(y, 0)}, family="student")
    assert fit.stderr == pytest.approx(clean.stderr, rel=0.15)


def test_sigma_sets_the_scale():
    rng = np.random.default_rng(2)
    x, sigma = np.linspace(0, 4, 60), rng.uniform(0.05, 0.2, 60)
    y = 3 * np.exp(-0.7 * x) + sigma * rng.normal(size=60) + 2 * (np.arange(60) % 13 == 5)
    fit = pz.fit("y = a*exp(-k*x)", {"x": x, "y": y}, loss="huber", sigma=sigma)
    expected = optimize.least_squares(
        lambda t: (y - t[0] * np.exp(-t[1] * x)) / sigma, [3, 0.7], loss="huber", f_scale=1.345, ftol=1e-15, xtol=1e-15
    )
    assert values(fit.params) == pytest.approx(expected.x, rel=1e-7)
    assert "absolute" in fit.to_dict()["errors"]
    assert [f.code for f in fit.findings] == ["outliers"]
    understated = pz.fit("y = a*exp(-k*x)", {"x": x, "y": y}, loss="huber", sigma=sigma / 30)
    assert "sigma_mismatch" in [f.code for f in understated.findings]
    with pytest.raises(pz.FitError, match="Most rows"):
        pz.fit("y = a*exp(-k*x)", {"x": x, "y": y}, loss="bisquare", sigma=sigma / 100)


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"loss": "bisquare"}, {"family": "student"}])
def test_profile_intervals_are_near_walds_for_a_line(options):
    rng = np.random.default_rng(3)
    x = rng.normal(size=400)
    fit = pz.fit("y ~ x", {"x": x, "y": 1 + 2 * x + 5 * rng.standard_t(4, 400)}, **options)
    assert fit.confint(method="profile")["x"] == pytest.approx(fit.confint()["x"], abs=0.15 * fit.stderr["x"])


def test_a_likelihood_with_no_maximum_is_refused():
    with pytest.raises(pz.DataError, match="Too few rows"):
        pz.fit("y ~ poly(x, 4)", {"x": range(6), "y": [0, 3, 1, 7, 2, 9]}, family="student", df=0.3)


def test_students_scale_is_not_zero_unless_nearly_all_rows_are_exact():
    x = 0.1 * np.arange(40)
    noise = np.random.default_rng(0).normal(size=40) * (np.arange(40) % 5 < 2)
    fit = pz.fit("y ~ x", {"x": x, "y": 0.7 + 0.3 * x + noise}, family="student")
    u = fit.residuals / fit.to_dict()["scale"]
    assert np.mean(5 * u * u / (4 + u * u)) == pytest.approx(1)


@pytest.mark.parametrize("loss", ["huber", "bisquare", "absolute"])
def test_a_fit_to_noise_is_reported(loss):
    y = np.random.default_rng(1).normal(size=60) + 50 * (np.arange(60) == 7)
    fit = pz.fit("y ~ x", {"x": range(60), "y": y}, loss=loss)
    assert [finding.code for finding in fit.findings] == ["outliers", "poor_fit"]


@pytest.mark.parametrize("seed", range(8))
def test_hubers_scale_reaches_zero_where_most_rows_are_exact(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, 60))
    y = [1, -2, 2] @ x + rng.choice([-1, 1], 60) * (np.arange(60) < 20)
    fit = pz.fit("y ~ u + v + w", {"u": x[0], "v": x[1], "w": x[2], "y": y}, loss="huber")
    assert fit.to_dict()["scale"] == 0
    assert len(fit.findings[0].names) == 20


def test_rejected_rows_do_not_widen_a_new_reading():
    rng, x = np.random.default_rng(0), np.linspace(0, 5, 2000)
    y = 2 * x + rng.normal(size=2000) + 50 * (np.arange(2000) % 4 == 0)
    fit = pz.fit("y ~ x", {"x": x, "y": y}, loss="bisquare")
    low, high = fit.interval(2.5, "prediction")
    assert high - low == pytest.approx(2 * 1.96, rel=0.06)
    ends = fit.confint(method="profile")["x"]
    assert ends == pytest.approx(fit.confint()["x"], abs=0.05 * fit.stderr["x"])


@pytest.mark.parametrize("seed", [47, 1475, 3501, 12917])
def test_bisquare_withstands_a_shifted_third_of_the_rows(seed):
    """These lie at the edge of breakdown, where a start that is refined too little ends between the two groups."""
    rng = np.random.default_rng(seed)
    n, p = int(rng.choice([30, 60, 200, 600])), int(rng.integers(1, 6))
    x, slopes = rng.normal(size=(p, n)), rng.normal(size=p)
    y = 1 + slopes @ x + rng.normal(size=n)
    y[: int(n * rng.uniform(0, 0.45))] += 10
    fit = pz.fit("y ~ .", {f"x{j}": values for j, values in enumerate(x)} | {"y": y}, loss="bisquare")
    assert np.linalg.norm([*fit.params.values()] - np.r_[1, slopes]) < 1
