"""Tables that carry their own types: Parquet and Arrow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import polars as pl

from piazzi.data.files.cells import Customs, Piece
from piazzi.data.files.headers import clean_name
from piazzi.data.files.sources import Source, parsing

BATCH_ROWS, BATCH_CELLS = 1 << 18, 1 << 22
SIGNATURES = {
    b"PAR1\x15": "Parquet",
    b"PAR1\x00": "Parquet",
    b"ARROW1\0": "Arrow",
    b"\xff\xff\xff\xff": "an Arrow stream",
}


class ColumnarPart:
    def __init__(self, source: Source, form: str) -> None:
        self._source, self._form = source, form
        self.notes: list[str] = []
        with parsing(source, form):
            if form == "Parquet":
                self._scan = pl.scan_parquet(source.content, glob=False, hive_partitioning=False)
            elif form == "Arrow":
                self._scan = pl.scan_ipc(source.content, glob=False, hive_partitioning=False)
            else:
                self._scan = pl.read_ipc_stream(source.content).lazy()
            self.names = tuple(map(clean_name, self._scan.collect_schema().names()))

    def pieces(self, positions: Sequence[int], as_text: Sequence[int], *, at_once: bool) -> Iterator[Piece]:
        scan = self._scan.select(pl.nth(position).alias(str(position)) for position in positions)
        rows = min(BATCH_ROWS, BATCH_CELLS // len(positions) + 1)
        with parsing(self._source, self._form):
            for frame in [scan.collect()] if at_once else scan.collect_batches(chunk_size=rows):
                yield Piece(frame, Customs())
