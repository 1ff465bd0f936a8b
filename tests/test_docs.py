"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import piazzi as pz
from piazzi.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture
def scratch(tmp_path, monkeypatch, examples):
    shutil.copytree(examples, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore::piazzi.ExtrapolationWarning")
def test_python_examples_run(page, scratch):
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("page", ["README.md", "docs/assay.md", "docs/command-line.md"])
def test_shell_examples_run(page, scratch):
    commands = re.findall(
        r"^(?:uv run )?piazzi ((?:fit|predict|invert) .*)", "".join(blocks(ROOT / page, "sh")), re.MULTILINE
    )
    assert commands
    for command in commands:
        assert main(shlex.split(command, comments=True)) == 0


@pytest.mark.parametrize(
    ("page", "model", "file"),
    [
        ("README.md", "dA/dt = -k1*A; dB/dt = k1*A - k2*B; B(0) = 0", "kinetics"),
        ("docs/tutorial.md", "rate = Vm*conc/(K + conc)", "enzyme"),
    ],
)
def test_the_reports_shown_are_the_real_ones(page, model, file, examples):
    assert f"{pz.fit(model, examples / f'{file}.csv')}\n" in blocks(ROOT / page, "text")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_has_every_public_name():
    listed = re.findall(r"auto\w+:: (\w+)(?:\(\))?$", (ROOT / "docs" / "api.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(pz.__all__)
