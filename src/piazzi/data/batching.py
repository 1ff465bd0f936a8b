"""How many rows are read at a time."""

BATCH_ROWS, BATCH_CELLS = 1 << 18, 1 << 22


def batch_height(columns: int) -> int:
    return min(BATCH_ROWS, BATCH_CELLS // columns + 1)
