import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import piazzi as pz
from piazzi.kernels import passes

X = np.linspace(1, 9, 20)
NOISE = np.random.default_rng(0).normal(size=20)


def assert_matches(table, oracle, rtol=1e-9):
    assert_allclose(table["leverage"], oracle.hat_matrix_diag, rtol=rtol)
    assert_allclose(table["standardised"], oracle.resid_studentized_internal, rtol=rtol)
    assert_allclose(table["studentised"], oracle.resid_studentized_external, rtol=rtol)
    assert_allclose(table["cooks_distance"], oracle.cooks_distance[0], rtol=rtol)


@pytest.mark.parametrize("seed", range(5))
def test_weighted_linear_diagnostics_equal_statsmodels(seed):
    random = np.random.default_rng(seed)
    u, v, y = random.normal(size=(3, 25))
    root = random.uniform(0.3, 3, 25)
    table = pz.fit("y ~ u*v", {"u": u, "v": v, "y": y}, weights=root**2).diagnostics()
    oracle = sm.OLS(root * y, np.column_stack([root, root * u, root * v, root * u * v])).fit()
    assert_matches(table, oracle.get_influence())
    assert_allclose(table["residual"], oracle.resid / root, rtol=1e-9)
    assert_allclose(table["fitted"] + table["residual"], y)


def test_a_nonlinear_fit_is_judged_on_its_tangent_plane():
    fit = pz.fit("y = a*exp(-k*x)", {"x": X, "y": 5 * np.exp(-0.3 * X) + 0.1 * NOISE})
    jacobian = np.column_stack([fit.fitted, X * fit.fitted])
    assert_matches(fit.diagnostics(), sm.OLS(fit.residuals, jacobian).fit().get_influence(), 1e-7)


def test_a_poisson_fit_equals_statsmodels():
    y = np.random.default_rng(1).poisson(np.exp(0.3 * X))
    table = pz.fit("y ~ x", {"x": X, "y": y}, family="poisson", dispersion=1).diagnostics()
    oracle = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit(tol=1e-13).get_influence()
    assert_allclose(table["leverage"], oracle.hat_matrix_diag, rtol=1e-6)
    assert_allclose(table["studentised"], oracle.resid_studentized, rtol=1e-6)
    assert_allclose(table["cooks_distance"], oracle.cooks_distance[0], rtol=1e-6)


@pytest.mark.parametrize("loss", ["huber", "bisquare", "absolute"])
def test_a_robust_fit_has_the_designs_leverage_and_shows_its_outlier(loss):
    y = 1 + X + 0.1 * NOISE + 30 * (np.arange(20) == 19)
    table = pz.fit("y ~ x", {"x": X, "y": y}, loss=loss).diagnostics()
    assert_allclose(table["leverage"], sm.OLS(y, sm.add_constant(X)).fit().get_influence().hat_matrix_diag)
    assert table["studentised"][19] > 10


def test_rows_keep_their_numbers_and_one_alone_in_its_group_cannot_be_judged():
    y = np.where(np.arange(20) == 2, np.nan, X + NOISE)
    table = pz.fit("y ~ x + g", {"x": X, "y": y, "g": ["a"] * 19 + ["b"]}).diagnostics()
    assert table["row"].to_list() == [1, 2, *range(4, 21)]
    assert table["leverage"][-1] == 1
    assert table["cooks_distance"].is_nan().to_list() == [False] * 18 + [True]


def test_redundant_columns_and_epoch_seconds_change_nothing():
    x = np.arange(20.0)
    oracle = sm.OLS(NOISE, np.vander(x, 3)).fit().get_influence()
    assert_matches(pz.fit("y ~ poly(x, 2) + z", {"x": x, "z": 2 * x, "y": NOISE}).diagnostics(), oracle)
    assert_matches(pz.fit("y ~ poly(x, 2)", {"x": x + 1.8e9, "y": NOISE}).diagnostics(), oracle)


def test_large_data_is_done_in_pieces_and_refused_once_changed():
    x, y = np.random.default_rng(2).normal(size=(2, 400_000))
    fit = pz.fit("y ~ x", {"x": x, "y": y})
    table = fit.diagnostics()
    assert table["row"].to_numpy().tolist() == list(range(1, len(x) + 1))
    assert_allclose(table["leverage"], (1 + (x - x.mean()) ** 2 / x.var()) / len(x))
    y[7] = 0
    with pytest.raises(pz.DataError, match="changed"):
        fit.diagnostics()


def many_groups(count):
    random, group = np.random.default_rng(0), np.arange(count).repeat(5)
    x = random.uniform(0, 4, len(group))
    y = random.uniform(3, 6, count)[group] * np.exp(-0.5 * x) + 1 + random.normal(0, 0.02, len(x))
    order = random.permutation(len(x))
    return {"x": x[order], "y": y[order], "plate": group[order] // 10, "well": group[order] % 10, "g": group[order]}


def called_decay(x, a, k, c):
    return float(a) * np.exp(-float(k) * x) + c


@pytest.mark.parametrize(
    ("model", "by"), [("y = a*exp(-k*x) + c", "g"), ("y = a*exp(-k*x) + c", ["plate", "well"]), (called_decay, "g")]
)
def test_many_joint_groups_have_the_leverage_and_bands_of_their_whole_design(model, by):
    data = many_groups(73)
    held = {"a[5]" if by == "g" else "a[0, 5]": 4.0}
    fit = pz.fit(model, data, by=by, shared=["k"], start={"a": 4, "k": 0.5, "c": 1}, fixed=held)
    amplitude = np.array([value for name, value in fit.params.items() if name[0] == "a"])[data["g"]]
    own, shape = np.eye(73)[data["g"]], np.exp(-fit.params["k"] * data["x"])
    design = np.c_[np.delete(own, 5, axis=1) * shape[:, None], own, amplitude * data["x"] * shape]
    leverage = np.square(np.linalg.qr(design)[0]).sum(axis=1)
    assert fit.diagnostics()["leverage"].to_numpy() == pytest.approx(leverage, rel=1e-6)
    low, high = fit.interval(data)
    assert (high - low) / 2 == pytest.approx(stats.t.ppf(0.975, fit.dof) * fit.sigma * leverage**0.5, rel=1e-6)


def test_the_work_of_joint_diagnostics_grows_as_the_groups_do(monkeypatch):
    evaluate_tape, work = passes.evaluate_tape, {}
    for count in (100, 400):
        fit, work[count] = pz.fit("y = a*exp(-k*x) + c", many_groups(count), by="g", shared=["k"]), 0

        def counted(tape, values, rows, count=count):
            work[count] += len(tape.code) * rows.count
            return evaluate_tape(tape, values, rows)

        with monkeypatch.context() as patch:
            patch.setattr(passes, "evaluate_tape", counted)
            fit.diagnostics()
    assert 0 < work[400] <= 4 * work[100]
