"""A summary as HTML, for notebooks and for the report. Every piece of text passes through `text`."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

from piazzi.errors import printable
from piazzi.present.summary import Listing, Summary

# Colours are the page's own or translucent, so that the tables suit light and dark notebooks alike.
STYLE = """
.piazzi { font-variant-numeric: tabular-nums; line-height: 1.45; overflow-wrap: anywhere; }
.piazzi p { margin: .3em 0; }
.piazzi code { background: none; color: inherit; font-size: 1.05em; padding: 0; }
.piazzi .quiet, .piazzi dt { opacity: .7; }
.piazzi .scroll { overflow-x: auto; margin: .8em 0; }
.piazzi dl { display: flex; flex-wrap: wrap; gap: .2em 1.6em; margin: .5em 0; }
.piazzi dl div { display: flex; gap: .45em; }
.piazzi dt, .piazzi dd { float: none; width: auto; margin: 0; padding: 0; font-weight: normal; }
.piazzi dt { flex: none; }
.piazzi table { border-collapse: collapse; margin: 0; font-size: inherit; table-layout: auto; }
.piazzi table tr { background: none !important; border-bottom: 1px solid #8884; }
.piazzi table th, .piazzi table td { padding: .35em 0 .35em 1.6em; text-align: right; white-space: nowrap; }
.piazzi table thead th { font-weight: normal; opacity: .7; }
.piazzi table th:first-child { padding-left: 0; text-align: left; }
.piazzi .finding, .piazzi .sound { margin: .6em 0; padding: .5em .8em; border-radius: 0 5px 5px 0; }
.piazzi .finding { border-left: 3px solid #d98a00; background: #d98a001c; }
.piazzi .sound { border-left: 3px solid #23915c; background: #23915c18; }
"""


def text(words: str) -> str:
    return html.escape(printable(words))


def title_html(summary: Summary) -> str:
    return "<br>".join(map(text, summary.title.split("\n")))


def summary_html(summary: Summary) -> str:
    parts = [f"<p><code><b>{title_html(summary)}</b></code></p>", roles_html(summary), findings_html(summary)]
    tables = [table_html(table.header, table.rows) for table in summary.tables]
    return _in_notebook([*parts, estimates_html(summary), *tables, figures_html(summary)])


def comparison_html(names: Sequence[tuple[str, str]], table: Listing, verdict: Sequence[str]) -> str:
    lines = [f"<p>{number}&ensp;<code>{text(name)}</code></p>" for number, name in names]
    return _in_notebook([*lines, table_html(table.header, table.rows), *(f"<p>{text(line)}</p>" for line in verdict)])


def _in_notebook(parts: Sequence[str]) -> str:
    # The last two classes stop a notebook from reading $...$ in a column's name as mathematics.
    return "\n".join([f'<div class="piazzi tex2jax_ignore mathjax_ignore"><style>{STYLE}</style>', *parts, "</div>"])


def roles_html(summary: Summary) -> str:
    return _pairs(summary.roles) + "".join(f'<p class="quiet">{text(note)}</p>' for note in summary.notes)


def findings_html(summary: Summary) -> str:
    return "".join(f'<p class="finding">{text(finding.message)}</p>' for finding in summary.findings)


def estimates_html(summary: Summary) -> str:
    methods = "".join(f'<p class="quiet">{text(line)}</p>' for line in summary.methods)
    return table_html(summary.header, summary.estimates) + methods


def figures_html(summary: Summary) -> str:
    return _pairs(summary.figures)


def table_html(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first cell of each row is its heading."""
    head = "".join(f'<th scope="col">{text(cell)}</th>' for cell in header)
    body = "\n".join(
        f'<tr><th scope="row">{text(first)}</th>{"".join(f"<td>{text(cell)}</td>" for cell in rest)}</tr>'
        for first, *rest in rows
    )
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table></div>'


def _pairs(pairs: Iterable[tuple[str, str]]) -> str:
    return (
        "<dl>" + "".join(f"<div><dt>{text(name)}</dt><dd>{text(value)}</dd></div>" for name, value in pairs) + "</dl>"
    )
