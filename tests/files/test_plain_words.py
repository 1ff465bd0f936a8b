"""A few plain labels are judged in Python. Polars, which judges all others, is the oracle."""

import numpy as np
import polars as pl

from piazzi.data.files import columns
from piazzi.data.files.blocks import Cells, ColumnError
from piazzi.data.files.options import ReadOptions

CELLS = [
    "a", "sand", "Group 1", "EU", "AS", "NA", "Na", "None", "nan", "", " b", "b ", "b\n", "é", "true", "Inf", "info",
    "Jan 5 20", "May", "May 2020", "R$5", "OVER", "n.d.", "x1", "1", "2.5", "12:30", "PM 3:00", None,
]  # fmt: skip


def outcome(batches):
    reader = columns.ColumnReader("c", ReadOptions())
    try:
        return [repr(reader.read(Cells(pl.Series(cells, dtype=pl.String))).to_list()) for cells in batches], reader.kind
    except ColumnError as error:
        return error.cause


def test_both_judge_alike_from_batch_to_batch(monkeypatch):
    random = np.random.default_rng(0)
    shares = np.r_[[10.0] * 5, np.ones(len(CELLS) - 5)]
    picks = random.choice(len(CELLS), (400, 2, 2), p=shares / shares.sum())
    cases = [[[CELLS[k] for k in batch] for batch in case] for case in picks]
    quick = list(map(outcome, cases))
    monkeypatch.setattr(columns, "_FEW_WORDS", 0)
    assert quick == list(map(outcome, cases))
