"""Reading a million rows, against Polars told exactly what the file holds."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from piazzi.data.files import open_table, read

ROWS = 1_000_000


def cases(rows=ROWS):
    """Yield (label, peer name, target ratio, ours, peer, check)."""
    rng = np.random.default_rng(0)
    numbers = pl.DataFrame(
        {"x": rng.normal(size=rows), "y": rng.normal(size=rows).round(4), "k": rng.integers(0, 1000, rows)}
    )
    mixed = numbers.with_columns(
        group=pl.format("site {}", pl.col("k") % 20), day=pl.date(2024, 1, 1) + pl.duration(days="k")
    )
    gappy = numbers.with_columns(pl.when(pl.col("k") > 9).then("y"))
    with tempfile.TemporaryDirectory() as folder:
        clean, labelled, messy = (Path(folder, name) for name in ("clean.csv", "labelled.csv", "messy.csv"))
        numbers.write_csv(clean)
        mixed.write_csv(labelled)
        body = gappy.write_csv(separator=";", decimal_comma=True, null_value="n/a", line_terminator="\r\n")
        messy.write_bytes(f"Run 7\r\n\r\n{body}End of data\r\n".encode())

        def against_read_csv(label, target, path, **told):
            peer = partial(pl.read_csv, path, **told)
            return label, "polars.read_csv", target, partial(read, path), peer, pl.DataFrame.equals

        yield against_read_csv("read a clean CSV", 1 / 1.3, clean)
        yield against_read_csv("read a CSV with labels and dates", 1 / 1.3, labelled, try_parse_dates=True)
        yield against_read_csv(
            "read a messy CSV",
            1 / 5,
            messy,
            separator=";",
            decimal_comma=True,
            null_values="n/a",
            skip_lines=2,
            comment_prefix="End",
        )
        yield (
            "stream a clean CSV",
            "polars.scan_csv",
            1 / 1.5,
            lambda: _total(open_table(clean).batches(["x", "y"])),
            lambda: _total(pl.scan_csv(clean).select("x", "y").collect_batches()),
            np.isclose,
        )


def _total(batches):
    return sum(batch["y"].sum() for batch in batches)
