"""The habits of people who use pyplot."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.backend_bases import FigureManagerBase

import piazzi as pz

X = np.arange(1.0, 13)
DATA = {"x": X, "y": 2 * X + np.sin(X), "site": ["a", "b"] * 6}


@pytest.fixture(scope="module")
def fit():
    return pz.fit("y = a*x + b", DATA)


@pytest.fixture(autouse=True)
def shown(monkeypatch):
    """The figures for which a window would have opened."""
    figures = []
    plt.switch_backend("agg")
    plt.close("all")
    monkeypatch.setattr(FigureManagerBase, "show", lambda manager: figures.append(manager.canvas.figure))
    yield figures
    plt.close("all")


def test_show_shows_every_kind_of_figure(fit, shown):
    results = fit, pz.fit_many("y = a*x + b", DATA, by="site"), pz.discover(DATA, x="x", y="y", effort=0)
    figures = [result.plot() for result in results]
    plt.show()
    assert shown == figures


def test_pyplots_commands_act_on_the_panel_of_the_data(fit):
    figure = fit.plot(size=(5, 4))
    plt.ylabel("volts")
    plt.savefig(BytesIO())
    assert [axes.get_ylabel() == "volts" for axes in figure.axes] == [True, False]
    assert figure.get_size_inches().tolist() == [5, 4]


def test_own_axes_make_no_other_figure(fit):
    figure, (left, right) = plt.subplots(1, 2)
    assert fit.plot(ax=left) is figure
    assert pz.discover(DATA, x="x", y="y", effort=0).plot(ax=right) is figure
    assert left.lines and right.lines and plt.get_fignums() == [figure.number] and plt.gca() is right
    with pytest.raises(pz.FormulaError, match=r"fits\[0\].plot\(ax=ax\)"):
        pz.fit_many("y = a*x + b", DATA, by="site").plot(ax=left)


def test_reports_failures_and_other_threads_leave_no_figure(fit, shown):
    fit.report()
    pz.fit_many("y = a*x + b", DATA, by="site").report()
    with pytest.raises(pz.FormulaError):
        fit.plot(x="nothing")
    with ThreadPoolExecutor(1) as pool:
        figure = pool.submit(fit.plot).result()
    assert plt.get_fignums() == []
    figure.show()
    assert shown == [figure]


def test_a_loop_that_saves_figures_does_not_pile_them_up(fit):
    mine, unsaved = plt.figure(), fit.plot("history")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "More than 20 figures")
        for _ in range(22):
            fit.plot("history", size=(3, 3)).savefig(BytesIO(), format="raw", dpi=20)
    assert len(plt.get_fignums()) <= 20
    assert plt.fignum_exists(mine.number) and plt.fignum_exists(unsaved.number)


def test_a_notebook_shows_a_figure_once(fit, monkeypatch):
    figure = fit.plot()
    monkeypatch.setattr(plt, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    assert figure._repr_mimebundle_(include=None, exclude=None) == {}
    assert plt.get_fignums() == []
