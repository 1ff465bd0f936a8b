import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import piazzi as pz
from piazzi.present.mathml import typeset

MARKUP = "<img src=x onerror=\"alert('1')\"></title>&amp;"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    @property
    def images(self):
        return [attributes["src"] for tag, attributes in self.tags if tag == "img"]


@pytest.fixture(scope="module")
def fit():
    x = np.arange(12.0)
    y = np.where(x == 3, np.nan, 2 * x + np.sin(9 * x))
    return pz.fit(f"y = a + b*`{MARKUP}`", {MARKUP: x, "y": y})


def test_the_report_is_one_file_with_the_verdict_first(fit, tmp_path):
    source = fit.report(tmp_path / "report.html")
    page = Page(source)
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == source
    assert source.index(fit.findings[0].message) < source.index("std. error") < source.index("<img")
    assert {cell for row in fit.summary().estimates for cell in row} <= set(page.texts)
    assert {"math", "table"} <= {tag for tag, _ in page.tags}
    assert len(page.images) == 6
    for image in page.images:
        assert base64.b64decode(image.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
    assert not {"script", "link", "a", "iframe"} & {tag for tag, _ in page.tags}
    assert not re.search(r"https?://|url\(|@import", source)
    assert MARKUP in page.texts


def test_a_notebook_shows_the_same_cells_as_text():
    fit = pz.fit("y ~ g", {"g": [MARKUP, "!"] * 3, "y": [1, 2, 2, 4, 1, None]})
    page, summary = Page(fit._repr_html_()), fit.summary()
    cells = [*summary.estimates, *summary.figures, [finding.message for finding in summary.findings]]
    assert {cell for row in cells for cell in row} <= set(page.texts)
    assert f"g[T.{MARKUP}]" in page.texts
    assert not page.images


def test_a_loaded_fit_has_a_report_without_plots(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    page = Page(pz.load(tmp_path / "fit.json").report())
    assert not page.images
    assert fit.summary().estimates[1][1] in page.texts
    with pytest.raises(pz.DataError, match="Cannot write"):
        pz.load(tmp_path / "fit.json").report(tmp_path / "missing" / "report.html")


def spoken(node):
    """MathML as one line, with braces round what the layout groups."""
    parts = [spoken(child) for child in node]
    shape = {"mfrac": "{{{}}}/{{{}}}", "msup": "{}^{{{}}}", "msub": "{}_{}"}.get(node.tag)
    inner = (node.text or "") + "".join(parts)
    return shape.format(*parts) if shape else f"√{{{inner}}}" if node.tag == "msqrt" else inner


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y = a*exp(-x/tau) + c", "y=a·exp({−x}/{τ})+c"),
        ("y = V*x/(K + x)", "y={V·x}/{K+x}"),
        ("y = a - (b - x) + (c + x)*d", "y=a−(b−x)+(c+x)·d"),
        ("y = -x^2 + (-x)^2 - -a", "y=−x^{2}+(−x)^{2}−(−a)"),
        ("y = (x/a)^b^c + (x^a)^b", "y=({x}/{a})^{b^{c}}+(x^{a})^{b}"),
        ("log10(y) = sqrt(abs(x - mu_0))*2e-3", "log_10(y)=√{|x−μ_0|}·(2×10^{−3})"),
        ("dx/dt = -k*x  # A rate.\nx(0) = 2*a", "{dx}/{dt}=−k·xx(0)=2·a"),
        ("complex(x, y - 1) = 1j*a + 2j^b - imag(c)", "x+j·(y−1)=j·a+(2j)^{b}−Im(c)"),
        ("alpha = k1*x1", "alpha=k_1·x1"),
        ("y = 2*where(x <= c, a, b)", "y=2·({aif\xa0x≤cbotherwise)"),
    ],
)
def test_formulas_are_typeset_with_the_brackets_that_they_need(formula, expected):
    markup = typeset(formula, ["x", "y", "alpha", "x1"]).replace("<wbr>", "")
    assert spoken(ElementTree.fromstring(f"<all>{markup}</all>")) == expected
