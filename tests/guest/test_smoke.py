"""One use of each dependency, on few kernels. `.ci/run` also runs this file at the lowest versions."""

import datetime as dt
import io
import json
import re
import socket
import threading
import tomllib
from http.client import HTTPConnection

import numpy as np
import openpyxl
from numpy.testing import assert_allclose
from scipy import optimize

import piazzi as pz

X = np.linspace(0, 5, 40)
DATA = {"x": X, "y": 3 * np.exp(-0.7 * X) + np.random.default_rng(0).normal(0, 0.02, 40)}
LINE = np.polyfit(X, DATA["y"], 1)


def test_a_search_with_its_plots_and_its_saved_form(tmp_path):
    fit = pz.fit("y = a*exp(-k*x)", DATA)
    expected, cov = optimize.curve_fit(lambda x, a, k: a * np.exp(-k * x), *DATA.values(), xtol=1e-14, ftol=1e-14)
    assert_allclose(list(fit.params.values()), expected, rtol=1e-7)
    assert_allclose(fit.table()["stderr"], np.sqrt(cov.diagonal()), rtol=1e-5)
    assert fit.report().count("<img") == 6
    fit.save(tmp_path / "fit.json")
    assert str(pz.load(tmp_path / "fit.json")) == str(fit)


def test_text_with_a_title_ragged_lines_and_an_old_encoding():
    text = "Größe über Zeit\n\nTag;Länge µm;Ort\n13.01.2024;1,5;a\n14.01.2024;;b;\n15.01.2024;3,5\n"
    table = pz.read(io.BytesIO(text.encode("cp1252")))
    assert table["Länge µm"].to_list() == [1.5, None, 3.5]
    assert table["Tag"].dt.day().to_list() == [13, 14, 15]


def test_a_workbook_with_merged_cells():
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in [("dose", "when", "y"), (1, dt.datetime(2024, 1, 2, 3), 5), (None, dt.datetime(2024, 1, 3, 3), 6)]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(content)
    assert pz.read(io.BytesIO(content.getvalue())).row(1) == (1, dt.datetime(2024, 1, 3, 3), 6)


def test_scikit_learn():
    from piazzi.sklearn import FormulaRegressor

    assert_allclose(FormulaRegressor().fit(X[:, None], DATA["y"]).predict(X[:, None]), np.polyval(LINE, X))


def test_dask():
    import dask.dataframe as dd

    fit = pz.fit("y = b*x + a", dd.from_dict(DATA, npartitions=2), stream=True)
    assert_allclose([fit.params["b"], fit.params["a"]], LINE)


def test_the_workbench_serves():
    from piazzi.serve import make_server

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = make_server(listener)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            connection = HTTPConnection(*listener.getsockname(), timeout=120)
            connection.request("GET", "/api/menus")
            reply = connection.getresponse()
            assert reply.status == 200 and json.load(reply)
        finally:
            server.should_exit = True
            thread.join()


def test_numba_is_capped_at_the_version_that_is_locked(examples):
    declared = tomllib.loads((examples.parent / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    locked = re.search(r"(?m)^numba==0\.(\d+)", (examples.parent / "requirements.lock").read_text("utf-8"))
    assert next(line for line in declared if line.startswith("numba")).endswith(f",<0.{int(locked[1]) + 1}")
