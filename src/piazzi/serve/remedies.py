"""What one click can do about a finding. A remedy is a label, and new values for some of the page's controls."""

from __future__ import annotations

import re
from typing import Any

import piazzi as pz
from piazzi.serve.question import Question

# The options that a finding may advise, as it spells them.
_ADVISED: dict[str, tuple[str, dict[str, str]]] = {
    'errors="HC3"': ("Use HC3 errors", {"stderr": "errors=HC3"}),
    'errors="HAC"': ("Use HAC errors", {"stderr": "errors=HAC"}),
    'correlation="ar1"': ("Fit AR(1) errors", {"stderr": "correlation=ar1"}),
    'loss="huber"': ("Use Huber's loss", {"noise": "huber"}),
    'loss="bisquare"': ("Use the bisquare loss", {"noise": "bisquare"}),
    'family="student"': ("Use Student's t", {"noise": "student"}),
}


def remedy(label: str, **changes: Any) -> dict[str, Any]:
    return {"label": label, "changes": changes}


def remedies_for(finding: pz.Finding, question: Question) -> list[dict[str, Any]]:
    """The library knows which option suits the fit, and its message names it."""
    options = question.options
    lags = re.search(r"\blags=(\d+)", finding.message)
    found = [
        remedy(label, **changes, **({"lags": lags[1]} if lags and "HAC" in advice else {}))
        for advice, (label, changes) in _ADVISED.items()
        if advice in finding.message
    ]
    if finding.code == "outliers" and finding.names:
        rows = [int(name) - 1 for name in finding.names]
        found.append(
            remedy(f"Leave out row {rows[0] + 1}" if len(rows) == 1 else f"Leave out {len(rows)} rows", leaveOut=rows)
        )
    elif finding.code == "sigma_mismatch" and "sigma" in options:
        weights = f"1/({options['sigma']})^2"
        found.append(remedy("Estimate the scale", spread="weights", spreadText=weights))
    elif finding.code == "other_tables" and question.table.reading["table"] != "all":
        found += [remedy("Stack them all", table="all"), remedy("Keep it", table=str(question.table.reading["table"]))]
    elif finding.code in ("residual_pattern", "poor_fit"):
        found.append(remedy("Look for a better formula", finding=True))
    return found
