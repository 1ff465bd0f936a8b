"""Tables that carry their own types: Parquet and Arrow."""

from collections.abc import Iterator, Sequence

import polars as pl

from piazzi.data.files.blocks import Block, Description, clean_name, distinct_names
from piazzi.data.files.cells import Cells
from piazzi.data.files.sources import ByteSource, reporting

BATCH_ROWS, BATCH_CELLS = 1 << 18, 1 << 22
_PARQUET, _ARROW, _STREAM = "Parquet", "Arrow", "an Arrow stream"
SIGNATURES = {b"PAR1\x15": _PARQUET, b"PAR1\x00": _PARQUET, b"ARROW1\0": _ARROW, b"\xff\xff\xff\xff": _STREAM}


class ColumnarBlock(Block):
    def __init__(self, source: ByteSource, form: str) -> None:
        self._what = f"{source.label} as {form}"
        notes: list[str] = []
        with reporting(self._what):
            if form == _STREAM:
                self._scan = pl.read_ipc_stream(source.content).lazy()
            else:
                scan = pl.scan_parquet if form == _PARQUET else pl.scan_ipc
                self._scan = scan(source.content, glob=False, hive_partitioning=False)
            names = distinct_names(map(clean_name, self._scan.collect_schema().names()), notes)
        self.about = Description(names, notes)

    def pieces(self, positions: Sequence[int], as_text: Sequence[int], *, at_once: bool) -> Iterator[list[Cells]]:
        scan = self._scan.select(pl.nth(position).alias(str(position)) for position in positions)
        rows = min(BATCH_ROWS, BATCH_CELLS // len(positions) + 1)
        with reporting(self._what):
            for frame in [scan.collect()] if at_once else scan.collect_batches(chunk_size=rows):
                yield list(map(Cells, frame))
