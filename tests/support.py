"""What several test files share."""

import json
import math
from decimal import Decimal
from pathlib import Path

import numpy as np

NIST = Path(__file__).parent / "data" / "nist"


def alternating(count):
    """+1, -1, +1, ...: noise that a reader can add in their head."""
    return (-1.0) ** np.arange(count)


def codes(fit):
    return [finding.code for finding in fit.findings]


def finding(fit, code):
    (found,) = (f for f in fit.findings if f.code == code)
    return found


def digits(value, certified):
    """The log relative error against a decimal string; absolute where that is zero."""
    error = abs(Decimal(value) - Decimal(certified)) / (abs(Decimal(certified)) or 1)
    return -math.log10(error) if error else 99.0


def reference_cases(folder):
    """Each case in a folder of reference data, with its columns as `data`."""
    cases = json.loads((folder / "cases.json").read_text())
    for case in cases:
        table = np.genfromtxt(folder / case["file"], delimiter=",", names=True)
        case["data"] = {name: table[name] for name in table.dtype.names}
    return cases
