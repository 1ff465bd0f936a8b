import io
import json
import shutil
import subprocess
import sys

import pytest
from pytest import approx

from piazzi.cli import main

SHIPS = "width = a*length + b"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, examples):
    shutil.copytree(examples, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stopped:
            status = stopped.code
        return status, *capsys.readouterr()

    return run


def test_the_readme_command_in_a_fresh_process(examples):
    done = subprocess.run(
        [sys.executable, "-m", "piazzi", "fit", examples / "warships.csv", SHIPS], capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0
    assert done.stderr in ("", "Piazzi is compiling its kernels for this machine, once...\n")
    assert "a      0.161        0.017" in done.stdout


@pytest.mark.parametrize(
    "code", ["", "from piazzi.cli import main; main(['models'])", "from piazzi.cli import main; main(['fit', '-h'])"]
)
def test_importing_and_help_load_no_heavy_library(code):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    loaded = subprocess.run([sys.executable, "-c", f"{report}; import piazzi; {code}"], capture_output=True, text=True)
    assert "piazzi" in loaded.stderr.split()
    assert {"numpy", "numba", "polars", "scipy", "matplotlib"}.isdisjoint(loaded.stderr.split())


def test_a_repeated_option_gives_replicates_or_an_error(run, tmp_path):
    (tmp_path / "plate.csv").write_text("x,Y1,Y2\n1,1,3\n2,3,5\n3,5,7\n")
    for model in ("proportional", "y = slope*x"):
        result = json.loads(run("fit", "plate.csv", model, "--y", "Y1", "--y", "Y2", "--json")[1])
        assert (result["params"], result["nobs"]) == (approx({"slope": 2}), 6)
    assert json.loads(run("fit", "plate.csv", "line", "--x", "x", "--y", "Y2", "--json")[1])["nobs"] == 3
    for option, values in [("--x", ["x", "Y1"]), ("--sigma", "12"), ("--seed", "12"), ("--decimal", ".,")]:
        status, _, error = run("fit", "plate.csv", "line", option, values[0], option, values[1])
        assert (status, f"{option} is given more than once" in error) == (2, True)


def test_json_is_strict(run):
    status, out, _ = run("fit", "four_points.csv", "y = a + c + b*x", "--json")
    result = json.loads(out, parse_constant=pytest.fail)
    assert (status, result["params"], result["nobs"]) == (0, {"a": None, "c": None, "b": approx(1.4)}, 4)
    assert result["findings"][0]["code"] == "unidentifiable"
    assert (result["rss"], result["stderr"]["b"]) == approx((4.2, 0.42**0.5))


def test_options_mirror_the_library(run):
    options = ["--fixed", "c=-1", "--bounds", "b=:1", "--start", "a=1,b=0", "--sigma", "0.5", "--json"]
    result = json.loads(run("fit", "four_points.csv", "y = a + b*x + c", *options)[1])
    assert result["params"] == approx({"a": 5.5, "b": 1, "c": -1})
    assert result["stderr"] == {"a": approx(0.25), "b": None, "c": 0}


def test_standard_input(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x;y\n1;2,5\n2;4,5\n3;6,5\n")))
    assert json.loads(run("fit", "-", "y = a + b*x", "--json")[1])["params"] == approx({"a": 0.5, "b": 2})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fit", "absent.csv", SHIPS], "absent.csv"),
        (["fit", SHIPS, "warships.csv"], "comes before"),
        (["fit", "warships.csv", "width = a*length +"], "^"),
        (["fit", "warships.csv", SHIPS, "--start", "a"], "NAME=VALUE"),
        (["fit", "warships.csv", SHIPS, "--sigma", "-1"], "positive"),
        (["fit", "warships.csv", SHIPS, "--family", "poison"], "poisson"),
        (["fit", "warships.csv", SHIPS, "--prior", "a=1:"], "prior"),
        (["fit", "warships.csv", SHIPS, "--save", "./warships.csv"], "overwrite the data"),
        (["fit", "warships.csv", SHIPS, "--plot", "nowhere/fit.png"], "folder"),
        (["fit", "warships.csv", SHIPS, "--plot", "fit.doc"], ".png"),
        (["predict", "warships.csv", "length=1"], "warships.csv"),
    ],
)
def test_bad_input_exits_with_2_and_a_message(run, arguments, words):
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    assert words in err


def test_no_fit_exits_with_1(run, tmp_path):
    (tmp_path / "line.csv").write_text("x,y\n1,2\n2,4\n3,6\n4,8\n")
    status, out, err = run("fit", "line.csv", "y = v*x/(k + x)")
    assert (status, out) == (1, "")
    assert "no finite optimum" in err


def test_save_and_predict(run, tmp_path):
    outputs = ["--save", "fit.json", "--plot", "fit.png", "--report", "fit.html"]
    assert run("fit", "four_points.csv", "y = a + b*x", *outputs)[0] == 0
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert "<html" in (tmp_path / "fit.html").read_text(encoding="utf-8")

    status, out, err = run("predict", "fit.json", "x=5")
    assert (status, out) == (0, "x,prediction\n5,10.5\n")
    assert "outside the fitted range" in err
    result = json.loads(run("predict", "fit.json", "four_points.csv", "--interval", "prediction", "--json")[1])
    assert result["prediction"] == approx([4.9, 6.3, 7.7, 9.1])
    assert result["high"][0] - 4.9 == approx(4.302653 * (2.1 * 1.7) ** 0.5)


def test_groups_and_labels_that_look_like_formulas(run, tmp_path):
    (tmp_path / "wells.csv").write_text("g,x,y\n=A1,1,2\n=A1,2,4.1\n=A1,3,6\nB,1,3\nB,2,6.1\nB,3,9\n")
    apart = json.loads(run("fit", "wells.csv", "y = a + b*x", "--by", "g", "--json")[1])
    assert (apart["keys"], apart["params"]["b"]) == (["=A1", "B"], approx([2, 3]))
    joint = json.loads(
        run("fit", "wells.csv", "y = a + b*x", "--by", "g", "--shared", "a", "--json", "--save", "j.json")[1]
    )
    assert set(joint["params"]) == {"a", "b[=A1]", "b[B]"}
    assert "'=A1" in run("predict", "j.json", "x=1,2", "g==A1")[1]


def test_with_no_model_one_is_discovered(run, tmp_path):
    (tmp_path / "curve.csv").write_text("".join(f"{x},{5 * x / (3 + x) + 0.01 * (-1) ** x}\n" for x in range(1, 30)))
    assert json.loads(run("fit", "curve.csv", "--json")[1])["name"] == "michaelis_menten"
    assert "michaelis_menten" in run("discover", "curve.csv")[1].splitlines()[1]
    assert len(json.loads(run("models", "--json")[1])["models"]) >= 40


def test_tables_are_listed_and_chosen(run, tmp_path):
    (tmp_path / "runs.csv").write_text(
        "A\nt,y\n0:30,1\n1:00,2\n1:30,3\n\nB\x1b\nt,y\n0:30,2\n1:00,4\n1:30,-999\n2:00,8\n"
    )
    assert run("tables", "runs.csv")[1].splitlines() == [
        "1  line 2, 'A', 3 rows",
        "   't', 'y'",
        "2  line 8, 'B\\x1b', 4 rows",
        "   't', 'y'",
    ]
    assert [table["rows"] for table in json.loads(run("tables", "runs.csv", "--json")[1])["tables"]] == [3, 4]
    assert "--clock" in run("fit", "runs.csv", "y ~ t")[2]
    assert "also in table 2" in " ".join(run("fit", "runs.csv", "y ~ t", "--clock", "m:ss")[1].split())
    options = ["--table", "2", "--clock", "m:ss", "--missing", "-999", "--json"]
    assert json.loads(run("fit", "runs.csv", "y ~ t", *options)[1])["params"]["t"] == approx(1 / 15)


def test_options_may_stand_between_the_arguments(run):
    assert run("fit", "warships.csv", "--json", SHIPS) == run("fit", "warships.csv", SHIPS, "--json")
    assert run("fit", "warships.csv", "--save", "fit.json", "-width=a*length+b")[0] == 0
    assert run("fit", "warships.csv", "--jsno", SHIPS)[0] == 2
    assert "in quotes" in run("fit", "warships.csv", *SHIPS.split())[2]
