"""Consoles that lack our characters, and Windows' rules for files, which are imitated here."""

import contextlib
import io
import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest

import piazzi as pz
from piazzi.atomic import write_atomically
from piazzi.cli import main
from piazzi.data.files import sources

X = np.arange(1.0, 25)
DATA = {"Ω": X, "电压": 2 * X + np.sin(X), "site": ["α", "β"] * 12}
LINE = "电压 = τ*Ω + b"


@pytest.fixture(params=["cp1252", "ascii"])
def console(request):
    """Gives the bytes that an action writes to standard output in this encoding."""

    def written(action):
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), request.param)) as stream:
            action()
            stream.flush()
        return stream.buffer.getvalue()

    return written


@pytest.fixture(scope="module")
def fit():
    return pz.fit(LINE, DATA, sigma=0.1)


def test_every_result_prints(console, fit):
    regression = pz.fit("电压 ~ Ω + site", DATA)
    results = [
        fit, regression, regression.anova(), regression.cross_validate(3), fit.derive("1/τ"), pz.models(),
        pz.compare(regression, pz.fit(LINE, DATA)), pz.fit_many(LINE, DATA, by="site"), pz.Online(LINE),
        pz.discover(DATA, x="Ω", y="电压", effort=0), pz.fit("电压 = τ*μ*Ω", DATA).findings,
        pz.project([1, 2], [1, 3]), *(finding.message for finding in fit.findings),
    ]  # fmt: skip
    assert fit.findings
    for result in results:
        assert console(lambda: print(result, repr(result), f"{result}"))  # noqa: B023


def test_a_report_is_spelled_out_and_stays_aligned(console, fit):
    lines = console(lambda: print(fit)).decode("cp1252").splitlines()
    assert lines[0] == r"\u7535\u538b = tau*Omega + b"
    assert any(line.startswith(("chi² ", "chi^2 ")) for line in lines)
    top = next(k for k, line in enumerate(lines) if "std. error" in line)
    assert len({len(line) for line in lines[top : top + 3]}) == 1


def test_an_error_prints_and_points_at_its_fault(console):
    with pytest.raises(pz.FormulaError) as caught:
        pz.fit("电压 = τ*Ω + sinn(Ω)", DATA)
    *_, line, pointer = console(lambda: print(repr(caught.value), caught.value)).decode("cp1252").splitlines()
    assert line[pointer.index("^") :].startswith("sinn")


def test_only_what_is_printed_depends_on_the_console(console, fit, tmp_path):
    fits = pz.fit_many(LINE, DATA | {"site": ["α"] * 23 + ["β"]}, by="site")

    def kept():
        fit.save(tmp_path / "fit.json")
        return fit.to_dict(), fit._repr_html_(), fits.errors, (tmp_path / "fit.json").read_bytes()

    found = []
    console(lambda: found.append(kept()))
    assert found == [kept()]


@pytest.mark.filterwarnings("ignore:Glyph")
def test_the_command_prints_its_reports_and_writes_utf8(console, tmp_path):
    data, saved, table, page = (str(tmp_path / name) for name in ("d.csv", "fit.json", "table.csv", "page.html"))
    Path(data).write_text("\n".join(["Ω,电压", *(f"{x},{y}" for x, y in zip(X, DATA["电压"], strict=True))]), "utf-8")

    def run(*arguments):
        return console(lambda: main(arguments) == 0 or pytest.fail("The command failed."))

    assert b"sigma " in run("fit", data, LINE, "--save", saved, "--csv", table, "--report", page)
    assert all("τ" in Path(path).read_text("utf-8") for path in (table, page))
    assert "τ" in json.loads(run("fit", data, LINE, "--json"))["params"]
    assert run("predict", saved, data).decode().startswith("Ω,prediction")
    assert "电压" in run("invert", saved, data).decode()
    assert b"Omega" in run("tables", data)
    assert run("models")


def test_no_file_is_opened_in_the_encoding_of_the_locale(python, examples):
    command, settings = ("-X", "warn_default_encoding", "-m", "piazzi", "fit"), {"PYTHONIOENCODING": "ascii"}
    outputs = "--save", "f.json", "--csv", "t.csv", "--report", "r.html"
    done = python(*command, examples / "four_points.csv", "y = α + β*x", *outputs, **settings)
    assert b"alpha + beta*x" in done.stdout
    warned = [line for line in done.stderr.decode().splitlines() if "EncodingWarning" in line]
    assert not [line for line in warned if line.startswith(str(Path(pz.__file__).parent))]
    assert b"--sigma" in python(*command, "--help", **settings).stdout


@pytest.fixture
def windows_files(monkeypatch):
    """No read-only file can be removed or replaced."""

    def strict(operation):
        def checked(*paths):
            if os.path.exists(paths[-1]) and not os.stat(paths[-1]).st_mode & stat.S_IWUSR:
                raise PermissionError(13, "Access is denied")
            return operation(*paths)

        return checked

    monkeypatch.setattr(os, "unlink", strict(os.unlink))
    monkeypatch.setattr(os, "replace", strict(os.replace))


def test_a_read_only_file_is_refused_and_no_draft_is_left(windows_files, tmp_path):
    target = tmp_path / "fit.json"
    target.write_bytes(b"old")
    target.chmod(0o444)
    with pytest.raises(pz.DataError, match="Access is denied"):
        write_atomically(target, b"new")
    assert [(path, path.read_bytes()) for path in tmp_path.iterdir()] == [(target, b"old")]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it lists the open files as Linux does")
def test_a_temporary_copy_is_closed_before_it_is_removed(monkeypatch):
    unlink, were_open = os.unlink, []

    def watched(path):
        were_open.append(os.path.realpath(path) in {os.path.realpath(fd) for fd in Path("/proc/self/fd").iterdir()})
        unlink(path)

    monkeypatch.setattr(sources, "_LARGEST_IN_MEMORY", 16)
    monkeypatch.setattr(os, "unlink", watched)
    content = b"x,y\n" + b"1,2\n" * 50
    with pytest.raises(pz.DataError, match="expands"):
        sources.spooled("the data", io.BytesIO(content), most=40)
    sources.spooled("the data", io.BytesIO(content)).read()
    assert were_open == [False, False]
