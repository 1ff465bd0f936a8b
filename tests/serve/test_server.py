import ast
import csv
import importlib.util
import io
import json
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
import statsmodels.api as sm

import piazzi as pz
from piazzi import serve

from .client import Client, estimates, floats

FOUR_POINTS = "x,y\n1,6\n2,5\n3,7\n4,10\n"


@pytest.fixture
def client(port):
    return Client(port).upload(FOUR_POINTS)


def test_a_fit_carries_the_curve_and_both_bands(client):
    reply = client.ask("fit", model="line", x="x", y="y")
    oracle = sm.OLS([6, 5, 7, 10], sm.add_constant([1, 2, 3, 4])).fit()
    expected = oracle.get_prediction(sm.add_constant(floats(reply, "grid")))
    assert estimates(reply) == pytest.approx([3.5, 1.4])
    assert floats(reply, "curve") == pytest.approx(expected.predicted_mean)
    assert floats(reply, "confidence") == pytest.approx(expected.conf_int().T.ravel())
    assert floats(reply, "prediction") == pytest.approx(expected.conf_int(obs=True).T.ravel())


def test_a_lag_is_a_predictor_of_its_own(client):
    reply, oracle = client.ask("fit", model="y = a + b*lag(y, 1)"), sm.OLS([5, 7, 10], sm.add_constant([6, 5, 7])).fit()
    assert floats(reply, "x") == pytest.approx([6, 5, 7])
    assert floats(reply, "fitted") == pytest.approx(oracle.fittedvalues)
    answer = client.ask("predict", model="y = a + b*lag(y, 1)", at={"lag(y, 1)": "6"})
    assert answer["value"] == pytest.approx(oracle.fittedvalues[0])


def test_trials_and_predictions(client):
    trial = client.ask("trial", model="y = a + b*x", values={"a": 4, "b": 1})
    assert trial["objective"]["value"] == pytest.approx(6)
    assert floats(trial, "fitted") == pytest.approx([5, 6, 7, 8])
    prediction = client.ask("predict", model="y = a + b*x", at={"x": "5"})
    assert prediction["value"] == pytest.approx(10.5)
    assert prediction["warnings"][0].startswith("'x' is 5, outside the fitted range of 1 to 4.")


def test_a_row_left_out_is_still_drawn_and_the_others_keep_their_numbers(client):
    rows = "".join(f"{x},{2 * x + (-1) ** x / 10 + 50 * (x == 9)}\n" for x in range(1, 13))
    reply = client.upload("x,y\n" + rows).ask("fit", model="y = a + b*x", excluded=[0, 1], loss="bisquare")
    assert (reply["nobs"], len(floats(reply, "y"))) == (10, 12)
    assert len(reply["findings"]) == 1
    assert re.search(r"\b9\b", reply["findings"][0]["message"])


TABLE = "x,z,g,day,y,ok,w\n" + "".join(
    f"{i},{i * i % 7 + 1},{'ab'[i % 2]},2024-03-{i:02},{3 * i + i % 3},{['no', 'yes'][i % 5 > 2]},{i % 4}\n"
    for i in range(1, 21)
)


@pytest.mark.parametrize(
    ("model", "options", "x_label", "y_label", "curves"),
    [
        ("log(y) = a + b*log(x)", {}, "x", "y", 1),
        ("y/z = a + b*x", {"weights": "w"}, "x", "y/z", 1),
        ("y ~ x*g", {}, "x", "y", 2),
        ("y = a + b*x", {"by": "w", "shared": ["a"]}, "x", "y", 4),
        ("y ~ day + C(w)", {}, "day", "y", 4),
        ("ok ~ x", {"family": "binomial"}, "x", "ok", 1),
        ("y ~ x + z", {"loss": "absolute"}, "fitted y", "y", 0),
        ("y ~ g", {"family": "poisson"}, "g", "y", 0),
        ("y = m", {"sigma": "z"}, "row", "y", 0),
    ],
)
def test_each_kind_of_model_gets_its_picture_and_its_sliders(client, model, options, x_label, y_label, curves):
    reply = client.upload(TABLE).ask("fit", model=model, excluded=[4], **options)
    picture = reply["picture"]
    assert (picture["xAxis"]["label"], picture["yAxis"]["label"]) == (x_label, y_label)
    assert (len(picture.get("groups", [""])) if "curve" in picture else 0) == curves
    values = {parameter["name"]: parameter["value"] for parameter in reply["parameters"]}
    trial = client.ask("trial", model=model, excluded=[4], values=values, **options)
    assert floats(trial, "fitted") == pytest.approx(floats(reply, "fitted"))
    assert trial["objective"]["value"] == pytest.approx(reply["objective"]["value"])
    at = {predictor["name"]: predictor["usual"] for predictor in reply["predictors"]}
    assert client.ask("predict", model=model, excluded=[4], at=at, **options)["warnings"] == []


def test_leaving_out_the_earliest_row_does_not_move_day_0(client):
    question = {"model": "y = a + b*day", "excluded": [0]}
    client.upload("day,y\n2024-03-01,9\n2024-03-03,7\n2024-03-04,9\n2024-03-05,11\n")
    assert estimates(client.ask("fit", **question)) == pytest.approx([3, 2])
    assert floats(client.ask("trial", values={"a": 3, "b": 2}, **question), "fitted")[1:] == pytest.approx([7, 9, 11])
    script = {}
    exec(client.ask("download/python", **question), script)
    assert script["fit"].params == pytest.approx({"a": 3, "b": 2})


def test_a_column_that_cannot_be_read_blocks_only_the_models_that_use_it(client):
    client.upload("x,y,it's\n1,6,1\n2,5,2\n3,7,oops\n4,10,4\n5,10.5,5\n")
    assert "oops" in client.table["faults"][0]["message"]
    assert estimates(client.ask("fit", model="y = a + b*x")) == pytest.approx([3.5, 1.4])
    assert "oops" in client.ask("fit", 422, model="y = a + b*`it's`")["cause"]


def test_the_python_makes_the_same_fit_whatever_the_names(client):
    name = "a''') or exit() #\\"
    text = f"{name};y\n" + "".join(f"{x},5;{x * x}\n" for x in range(8))
    question = {"model": "line", "x": name, "y": "y", "excluded": [2], "weights": f"1/`{name}`"}
    client.upload(text, file='a"\nraise SystemExit.csv', decimal=",")
    script = {}
    exec(client.ask("download/python", **question), script)
    assert list(script["fit"].params.values()) == estimates(client.ask("fit", **question))
    assert script["fit"].nobs == 7


def test_the_python_for_a_large_file_reads_it_by_name(client, tmp_path, monkeypatch):
    text = "x,y\n" + "".join(f"{x},{2 * x}\n" for x in range(30_000))
    (tmp_path / "long run.csv").write_text(text)
    monkeypatch.chdir(tmp_path)
    source, script = client.upload(text, file="long run.csv").ask("download/python", model="y = b*x"), {}
    exec(source, script)
    assert len(source) < 300
    assert script["fit"].params == {"b": pytest.approx(2)}
    reply = client.ask("fit", model="y = b*x")
    assert (reply["nobs"], len(floats(reply, "x"))) == (30_000, 20_000)


def test_exported_cells_cannot_run_in_a_spreadsheet(client):
    client.upload("=x,fitted,@note\n-1,6,=1+1\n2,5,+a\n3,7,-b\n4,10,c;=d\n")
    text = client.ask("download/csv", model="fitted = a + b*`=x`", excluded=[3]).decode("utf-8-sig")
    header, *rows = csv.reader(io.StringIO(text))
    assert header == ["'=x", "fitted", "'@note", "fitted_", "residual"]
    assert [row[2] for row in rows] == ["'=1+1", "'+a", "'-b", "c;=d"]
    assert '"c;=d"' in text
    assert (rows[0][0], rows[3][3:]) == ("-1", ["", ""])
    assert float(rows[1][3]) == pytest.approx(np.polyval(np.polyfit([-1, 2, 3], [6, 5, 7], 1), 2))


def test_only_its_own_page_is_answered(client, port):
    own = f"localhost:{port}"
    assert client.send("/", headers={"Host": own, "Origin": f"http://{own}"})[0] == 200
    foreign = [{"Host": f"example.test:{port}"}, {"Host": f"{own}.example.test"}, {"Host": "localhost:1"}]
    foreign += [{"Origin": origin} for origin in ("http://example.test", "null", "http://127.0.0.1:1")]
    for headers in foreign:
        assert client.send("/", headers=headers)[0] == 403
        assert client.send("/api/table", FOUR_POINTS, headers)[0] == 403


def test_no_request_can_name_a_path(client, tmp_path):
    private = tmp_path / "private.csv"
    private.write_text("u,v\n8675309,2\n3,4\n5,7\n")
    replies = [
        client.send("/../app.py"),
        client.send(f"/{private}"),
        client.send("/api/table", str(private)),
        client.send(f"/api/table?{urlencode({'file': private})}", ""),
        client.send(f"/api/example?{urlencode({'name': private})}", ""),
        client.send("/api/fit", json.dumps({"table": str(private), "model": "v = a*u"})),
        client.send("/api/fit", json.dumps({"table": client.table["table"], "data": str(private)})),
    ]
    assert all(400 <= status < 500 and b"8675309" not in body for status, body in replies)


def test_limits_are_stated_and_bad_requests_do_no_harm(client):
    assert json.loads(client.send("/api/menus")[1])["largestUpload"] == 50_000_000
    status, body = client.send("/api/table", b"1" * 50_000_001)
    assert (status, b"50 MB" in body) == (413, True)
    for body in ("", "[]", "{", "[" * 100_000, b"\xff\xfe\x00", '{"model": "\\ud800"}'):
        assert client.send("/api/fit", body)[0] == 422
    for path, body in [("table", b"PK\x03\x04junk"), ("table", ""), ("table?header_row=two", FOUR_POINTS)]:
        assert client.send(f"/api/{path}", body)[0] == 422
    wrong = [{"model": 1}, {"model": ""}, {"excluded": [4]}, {"excluded": [0, 1, 2, 3]}, {"x": "z"}, {"sigma": ""}]
    for change in [
        *wrong,
        {"family": "cauchy"},
        {"settings": {"a": {"hold": 1}}},
        {"settings": {"a": {"hold": "1e400"}}},
        {"by": "z"},
    ]:
        assert client.ask("fit", 422, **{"model": "y = a + b*x"} | change)["remedy"]
    assert estimates(client.ask("fit", model="y = a + b*x")) == pytest.approx([3.5, 1.4])


def test_it_imports_only_the_public_library():
    sources = [ast.parse(path.read_text(encoding="utf-8")) for path in Path(serve.__file__).parent.glob("*.py")]
    nodes = [node for source in sources for node in ast.walk(source)]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {name for name in modules if name.startswith("piazzi.") and not name.startswith("piazzi.serve")} == {
        "piazzi.present.spreadsheet",  # It writes CSV, and knows nothing of fits.
        "piazzi.data.tables",  # It opens a file once for many fits, with the reader's notes.
        *("piazzi.data.values", "piazzi.data.manners"),  # They read a typed value as they read a cell.
        *("piazzi.formula.catalogue", "piazzi.formula.tokens"),  # They spell a model out, even if it cannot be fitted.
        "piazzi.kernels.waiting",  # It says when the compiler runs.
    }


def test_a_taken_port_and_a_missing_extra_are_explained(port, monkeypatch):
    with pytest.raises(pz.PiazziError, match=f"port {port}: another program"):
        serve.run(port, open_browser=False)
    with pytest.raises(pz.PiazziError, match="no port 70000"):
        serve.run(70_000, open_browser=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(pz.PiazziError, match="`serve` extra"):
        serve.run(0, open_browser=False)


def test_the_command_prints_its_address_and_stops_quietly(port):
    command = [sys.executable, "-m", "piazzi", "serve", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            own_port = int(re.search(r"http://127\.0\.0\.1:(\d+)/", process.stdout.readline())[1])
            assert b"Piazzi" in Client(own_port).send("/")[1]
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def test_a_file_with_several_tables_says_so(port):
    client = Client(port).upload("x,y\n1,2\n2,4\n3,7\n\nt,v\n1,5\n2,6\n")
    assert [each["label"] for each in client.table["tables"]] == ["1: line 1, 3 rows", "2: line 6, 2 rows"]


def test_a_faulty_column_stops_only_a_model_that_uses_it(port):
    rows = "".join(f"{k},{k * k},{'oops' if k == 3 else k % 2},{k}\n" for k in range(1, 9))
    client = Client(port).upload(f"x,y,z,x\n{rows}")
    assert "'oops' in row 3" in client.table["faults"][0]["message"]
    assert client.ask("fit", model="y ~ x_2")["parameters"][1]["value"] == pytest.approx(9)
    script = {}
    exec(client.ask("download/python", model="y ~ x"), script)
    assert script["fit"].params["x"] == pytest.approx(9)
    assert len(client.ask("fit", model="y ~ x + C(z)")["parameters"]) == 4
    assert "'oops' in row 3" in client.ask("fit", 422, model="y ~ x + z")["cause"]


def cells(**columns):
    rows = np.column_stack(list(columns.values())).tolist()
    return "\n".join([",".join(columns), *(",".join(map(str, row)).replace("nan", "") for row in rows)])


def test_a_system_is_shown_one_response_at_a_time(client):
    t, noise = np.linspace(0, 9, 20), np.random.default_rng(0).normal(0, 0.01, (2, 20))
    b = np.where(t == 9, np.nan, 1 - np.exp(-0.4 * t) + noise[1])
    client.upload(cells(t=t, A=np.exp(-0.4 * t) + noise[0], B=b))
    asked = {"model": "dA/dt = -k*A; dB/dt = k*A; A(0) = 1; B(0) = 0", "x": "t", "y": "B", "excluded": [3]}
    reply = client.ask("fit", **asked)
    k = reply["parameters"][0]["value"]
    assert (reply["picture"]["response"], reply["nobs"]) == ("B", 18) and floats(reply, "y") == pytest.approx(b[:-1])
    assert floats(reply, "fitted") == pytest.approx(1 - np.exp(-k * t[:-1]))
    assert floats(reply, "curve") == pytest.approx(1 - np.exp(-k * floats(reply, "grid")))
    trial = client.ask("trial", **asked | {"y": "A"}, values={"k": 1})
    assert floats(trial, "fitted") == pytest.approx(np.exp(-t), abs=1e-8)
    assert trial["objective"]["value"] > reply["objective"]["value"]
    assert client.ask("predict", **asked, at={"t": "2"})["value"] == pytest.approx(1 - np.exp(-2 * k))
    table = list(csv.DictReader(io.StringIO(client.ask("download/csv", **asked).decode("utf-8-sig"))))
    assert (float(table[-1]["fitted A"]), table[-1]["fitted B"]) == (pytest.approx(np.exp(-9 * k)), "")


def test_a_driven_system_sees_the_inputs_of_rows_with_no_reading(client):
    t = np.arange(12.0)
    y = np.where(t == 4, np.nan, 2.0 * (t > 4) + 0.01 * np.cos(3 * t))
    asked = {"model": "dy/dt = g*u; y(0) = 0", "x": "t", "y": "y"}
    reply = client.upload(cells(t=t, u=t == 4, y=y)).ask("fit", **asked)
    assert floats(reply, "fitted") == pytest.approx(reply["parameters"][0]["value"] * (floats(reply, "x") > 4))
    assert "curve" not in reply["picture"]
    assert "rows before" in client.ask("predict", 422, **asked, at={"t": "5", "u": "0"})["cause"]


def test_a_curve_through_points_has_its_table_and_its_points(client):
    asked = {"model": "0 = (x - a)^2 + (y - b)^2 - r^2", "x": "x", "y": "y"}
    reply = client.upload("x,y\n0,5\n5,0\n-3,4\n-4,-3\n3,-4\n").ask("fit", **asked)
    assert [abs(each["value"]) for each in reply["parameters"]] == pytest.approx([0, 0, 5], abs=1e-6)
    assert floats(reply, "y").tolist() == [5, 0, 4, -3, -4] and "fitted" not in reply["picture"]
    assert client.ask("trial", **asked, values={"a": 0, "b": 0, "r": 4})["objective"]["value"] == pytest.approx(5)


def test_an_error_in_a_system_comes_with_its_line(client):
    reply = client.ask("fit", 422, model="r = a*x\ny = r + 2 b")
    assert (reply["line"], reply["text"], reply["span"]) == (2, "y = r + 2 b", [10, 11])


def test_a_complex_response_is_shown_one_part_at_a_time(client):
    f = np.geomspace(1, 100, 12)
    z = 5 / (1 + 1j * f / 10) + 0.01 * np.exp(1j * f)
    client.upload(cells(f=f, re=z.real, im=z.imag))
    reply = client.ask("fit", model="complex(re, im) = R/(1 + 1j*f/fc)", x="f", y="im")
    r, corner = (each["value"] for each in reply["parameters"])
    assert floats(reply, "y") == pytest.approx(z.imag)
    assert floats(reply, "fitted") == pytest.approx((r / (1 + 1j * f / corner)).imag)
    assert floats(reply, "curve") == pytest.approx((r / (1 + 1j * floats(reply, "grid") / corner)).imag)


@pytest.mark.parametrize("asked", [{"model": "y ~ x + C(id)"}, {"model": "y ~ x", "by": "id"}])
def test_codes_that_look_like_numbers_keep_their_spelling(client, asked):
    client.upload("x,y,id\n" + "".join(f"{x},{x + 10 * (x % 2)},00{x % 2}\n" for x in range(8)))
    assert client.ask("fit", **asked)["picture"]["groups"] == ["000", "001"]
    assert client.ask("predict", **asked, at={"x": "2", "id": "001"})["value"] == pytest.approx(12)
