"""What several test files share."""

import importlib
import io
import json
import math
import pkgutil
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from piazzi import kernels
from piazzi.kernels.cache import KernelCache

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


def kernel_signatures(only=None):
    """The forms of each kernel that this process has used, or those of them in one of its statistics."""
    found = {}
    for module in pkgutil.iter_modules(kernels.__path__, "piazzi.kernels."):
        for name, member in vars(importlib.import_module(module.name)).items():
            if isinstance(getattr(member, "_cache", None), KernelCache) and member.__module__ == module.name:
                forms = getattr(member.stats, only) if only else member.signatures
                found[f"{module.name}.{name}"] = [str(tuple(form)) for form in forms]
    return found


def book_of(merged=(), **sheets):
    """An Excel workbook, from each sheet's rows. The `merged` ranges are on every sheet."""
    book = pytest.importorskip("openpyxl").Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    return book


def bytes_of(book):
    book.save(data := io.BytesIO())
    return data.getvalue()
