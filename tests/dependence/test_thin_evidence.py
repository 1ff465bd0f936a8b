"""Where few rows or clusters decide, and where an option does not allow for what the data holds."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import piazzi as pz


def named(fit, code):
    return [finding.names for finding in fit.findings if finding.code == code]


@pytest.mark.parametrize("treated", [1, 2, 3, 20])
@pytest.mark.parametrize("size", [10, 300])
def test_few_treated_clusters(treated, size):
    rng, firm = np.random.default_rng(0), np.arange(40).repeat(size)
    x, y = rng.normal(size=(2, len(firm)))
    table = pd.DataFrame({"f": firm, "x": x, "d": (firm < treated) * 1.0, "y": x + y + rng.normal(size=40)[firm]})
    fit = pz.fit("y ~ x + d", table, cluster="f")
    expected = smf.ols("y ~ x + d", table).fit(cov_type="cluster", cov_kwds={"groups": firm}).bse.to_dict()
    assert fit.stderr == pytest.approx(expected | ({"d": np.nan} if treated == 1 else {}), nan_ok=True)
    assert named(fit, "few_clusters") == ([("d",)] if treated < 20 else [])


@pytest.mark.parametrize("options", [{"errors": "HC1"}, {"errors": "HC3"}, {"errors": "HAC"}, {"cluster": "f"}])
def test_a_level_with_one_row(options):
    data = {"g": ["a", "b"] * 30 + ["c"], "y": np.random.default_rng(0).normal(size=61), "f": np.arange(61) // 2}
    fit = pz.fit("y ~ g", data, **options)
    assert np.isnan(list(fit.stderr.values())).tolist() == [False, False, True]
    width, classical = (np.ptp(each.interval({"g": ["c"]})) for each in (fit, pz.fit("y ~ g", data)))
    assert 0.99 * classical < width < 2 * classical


def test_ar1_refuses_a_lag_of_the_response():
    data = dict(zip("xy", np.random.default_rng(0).normal(size=(2, 100)), strict=True))
    with pytest.raises(pz.FormulaError, match="next lag"):
        pz.fit("y ~ lag(y, 1) + x", data, correlation="ar1")
    assert pz.fit("y ~ lag(x, 1)", data, correlation="ar1").nobs == 99


def test_hac_on_shuffled_rows_keeps_the_pattern():
    rng = np.random.default_rng(0)
    t = rng.permutation(300) / 30
    for left in (0.04 * (t - 5) ** 2, np.sin(5 * t)):
        fit = pz.fit("y ~ t", {"t": t, "y": t + left + rng.normal(0, 0.5, 300)}, errors="HAC")
        assert named(fit, "residual_pattern")


def test_blank_labels_are_missing():
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    labels = ["", " ", None, ""] * 25 + [f"k{i // 4}" for i in range(100)]
    table = pd.DataFrame({"x": x, "y": y, "c": labels, "g": 1})
    expected = pz.fit("y ~ x", table[100:], cluster="c").stderr
    for cluster in ("c", labels):
        assert pz.fit("y ~ x", table, cluster=cluster).stderr == pytest.approx(expected)
    assert pz.fit_many("y ~ x", table, by="g", cluster="c")[0].stderr == pytest.approx(expected)


@pytest.mark.parametrize("worded", [False, True])
def test_a_stream_takes_many_clusters(worded, tmp_path):
    (x, y), labels = np.random.default_rng(0).normal(size=(2, 9000)), np.arange(9000) % 3000
    table = pd.DataFrame({"x": x, "y": y, "c": [f"k{k}" if k else "" for k in labels] if worded else labels})
    table.to_csv(path := tmp_path / "many.csv", index=False)
    expected = pz.fit("y ~ x", table, cluster="c").stderr
    assert pz.fit("y ~ x", path, cluster="c", stream=True).stderr == pytest.approx(expected, rel=1e-9)
