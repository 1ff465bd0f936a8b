"""Any bytes give a table or a DataError."""

import contextlib
import io
import os
import random

import polars as pl
import pytest

from piazzi.data.files import open_table, read, tables
from piazzi.errors import DataError

ROUNDS = int(os.environ.get("PIAZZI_FUZZ_ROUNDS", "300"))
SEEDS = [
    b'Title\n\nx,y,when,name\ns,m,,\n1,2.5,2024-01-05 10:00,a\n2,3.5,2024-01-06 11:00,"b, c"\nTotal,6,,\n',
    b"x;y;t\r\n1;1.234,5;10:30\r\n2;3,5;11:00:05\r\n\r\na;b\r\n1;2\r\n",
    b"#  first   second\n#  a       b\n   1.5     2     3\n   2.5     4     5\n   3.5     6     7\n",
    b"d\tp\n13/01/2024\t5%\n5 Jan 2024\t6%\n",
    b'[{"x": 1, "y": "a"}, {"x": 2.5, "y": null}]',
    b'{"x": [1, 2], "y": {"0": 1}}\n',
]
SCRAPS = [
    *(bytes([byte]) for byte in b'\n\n\r,,;\t  "#.-:/%[]{}0\0\xff\x1f'),
    *(b"NA", b"Total", b"---", b"\n\n", b"9" * 30, b"1e999", b"true", "µ１".encode(), b"sep=", b"x^"),
]


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 6)):
        start = rng.randrange(len(data) + 1)
        data[start : start + rng.choice([0, 0, 1, 3, 20])] = rng.choice([b"", *SCRAPS])
    return bytes(data)


def lengthened(data, rng):
    """With one line so often that the table is parsed in chunks."""
    lines = data.splitlines(keepends=True) or [b""]
    lines[rng.randrange(len(lines))] *= 150
    return b"".join(lines)


def test_damaged_text():
    rng = random.Random(1801)
    for _ in range(ROUNDS):
        data = damaged(rng.choice(SEEDS), rng) if rng.random() < 0.8 else b"".join(rng.choices(SCRAPS, k=12))
        data = data if rng.random() < 0.8 else lengthened(data, rng)
        options = rng.choice([{}, {}, {}, {"header_row": rng.randrange(4)}, {"separator": " "}, {"decimal": ","}])
        try:
            for number in tables(io.BytesIO(data), **options)["number"]:
                assert read(io.BytesIO(data), table=number, **options).height > 0
        except DataError:
            pass
        except BaseException as error:
            pytest.fail(f"{data!r} with {options} raised {error!r}")


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc"])
def test_damaged_binary_files(write):
    rng = random.Random(1801)
    getattr(pl.DataFrame({"x": [1.5, 2.5], "name": ["a", "b"]}), write)(whole := io.BytesIO())
    for _ in range(ROUNDS // 10):
        with contextlib.suppress(DataError):
            open_table(io.BytesIO(damaged(whole.getvalue(), rng))).load()
