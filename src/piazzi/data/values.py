"""Bring a column of any library to float64 if it holds numbers, and to a typed Polars Series if not."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from piazzi.data.labels import label_text
from piazzi.data.tables import read_options
from piazzi.errors import DataError
from piazzi.forking import require_polars_threads
from piazzi.kernels.compile import Floats

if TYPE_CHECKING:
    import polars as pl

FLOAT64 = np.dtype(np.float64)
_MISSING = frozenset({"MaskedConstant", "NAType", "NaTType"})  # By name, so that pandas need not be imported.


def typed_values(
    name: str, raw: Any, reading: Mapping[str, Any], labels: bool = False, notes: list[str] | None = None
) -> Floats | pl.Series:
    """Numbers with NaN where missing, or a Series of dates, times or text. Text stays text if it is `labels`.

    `notes` gains those on how text was read.
    """
    library = type(raw).__module__.partition(".")[0]
    if library == "polars":
        if type(raw).__name__ == "DataFrame" and raw.width > 1:
            raise DataError(f"{name!r} has {raw.width} columns, but needs one value per row.", "Pass one of them.")
        series = raw.to_series() if type(raw).__name__ == "DataFrame" else raw
    elif library == "pyarrow" or (library == "pandas" and _is_arrow_text(raw)):
        import polars as pl

        require_polars_threads()
        series = pl.Series(raw)
    else:
        array = _flat(name, _from_pandas(raw) if library == "pandas" else raw)
        if array.dtype.kind in "fiub":
            if isinstance(array, np.ma.MaskedArray):
                return np.ma.filled(array.astype(np.float64), np.nan)
            return np.asarray(array, dtype=np.float64)
        series = _to_series(name, array)
    return _from_series(name, series, reading, labels, [] if notes is None else notes)


def label_values(name: str, raw: Any) -> Floats | pl.Series:
    """As `typed_values` gives labels, but as text if they are whole numbers that float64 would merge, or durations."""
    values = typed_values(name, raw, {}, labels=True)
    if not isinstance(values, np.ndarray) and values.dtype.base_type().__name__ == "Duration":
        return label_text(values)
    if not isinstance(values, np.ndarray) and getattr(getattr(raw, "dtype", None), "tz", None):
        return values.dt.replace_time_zone("UTC")  # NumPy has dropped pandas' zone.
    if isinstance(values, np.ndarray) and np.fmax.reduce(np.abs(values), initial=0.0) >= 2**53:
        exact = key_series(name, raw)
        return values if exact.dtype.is_float() else exact.cast(str)
    return values


def without_blanks(labels: Floats | pl.Series) -> Floats | pl.Series:
    """Blank text is missing, as it is in a file."""
    if isinstance(labels, np.ndarray):
        return labels
    import polars as pl

    return labels.set(labels.str.strip_chars().eq_missing(""), None) if labels.dtype == pl.String else labels


def label_numbers(labels: Floats | pl.Series) -> Floats:
    """A number for each label that is the same in every batch: for text and dates, 53 bits of a hash."""
    if isinstance(labels := without_blanks(labels), np.ndarray):
        return labels
    return np.where(labels.is_null().to_numpy(), np.nan, labels.hash().to_numpy() >> 11)


def key_series(name: str, raw: Any) -> pl.Series:
    """The column with null where a key is missing. Whole numbers never pass through float64."""
    import polars as pl

    require_polars_threads()
    series = raw if isinstance(raw, pl.Series) else None
    dtype = getattr(raw, "dtype", FLOAT64)
    has_mask = isinstance(raw, np.ma.MaskedArray) or not isinstance(dtype, np.dtype)
    if series is None and has_mask and getattr(getattr(dtype, "categories", raw).dtype, "kind", "O") in "iu":
        series = _to_series(name, _flat(name, raw.astype(object)))
    elif series is None and not isinstance(raw, np.ma.MaskedArray):
        with contextlib.suppress(TypeError, ValueError, OverflowError, ImportError, pl.exceptions.PolarsError):
            series = pl.Series(_flat(name, raw) if isinstance(raw, np.ndarray) else raw)
    if series is None or series.dtype.is_nested() or series.dtype in (pl.Object, pl.Binary):
        series = pl.Series(typed_values(name, raw, {}, labels=True))
    return (series.fill_nan(None) if series.dtype.is_float() else series).alias(name)


def is_categorical(raw: Any) -> bool:
    """Whether pandas, Polars or Arrow holds it as a category."""
    kind = getattr(raw, "dtype", None) if hasattr(raw, "dtype") else getattr(raw, "type", None)
    return type(kind).__name__ in ("CategoricalDtype", "Categorical", "Enum", "DictionaryType")


def stored_type(raw: Any) -> str:
    """The name of a column's type, in which the libraries agree for numbers: such as "float32" or "int64"."""
    name = str(raw.dtype if hasattr(raw, "dtype") else getattr(raw, "type", "")).lower().removesuffix("[pyarrow]")
    return "float32" if name == "float" else name


def is_single(value: Any) -> bool:
    """Whether this is one value, and not a column."""
    return isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def _is_arrow_text(raw: Any) -> bool:
    """Polars takes such a column as it stands, with no Python object for each cell."""
    dtype = getattr(raw, "dtype", None)
    return hasattr(raw, "array") and getattr(dtype, "storage", "") == "pyarrow" and str(dtype) in ("str", "string")


def _from_pandas(raw: Any) -> Any:
    dtype = getattr(raw, "dtype", FLOAT64)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return raw.to_numpy()
    if dtype.kind in "fiub":
        return raw.to_numpy(np.float64, na_value=np.nan)
    if dtype.kind in "Mm":
        unit = getattr(dtype, "unit", None) or np.datetime_data(dtype.numpy_dtype)[0]
        return raw.to_numpy(f"{dtype.kind}8[{unit}]")  # In UTC, if it has a zone.
    return np.asarray(raw.astype(object))


def _flat(name: str, raw: Any) -> np.ndarray:
    try:
        array = np.asanyarray(raw)
    except ValueError:
        raise DataError(f"{name!r} is nested unevenly.", "Give one value per row.") from None
    if array.ndim == 2 and array.shape[1] == 1:
        array = (np.asarray(array) if isinstance(array, np.matrix) else array)[:, 0]
    if array.ndim != 1:
        hint = " For a curve per row, use pz.fit_many." if array.ndim == 2 else ""
        shape = f"has shape {array.shape}" if array.ndim else f"is a single {type(raw).__name__}"
        raise DataError(f"{name!r} {shape}, but a column needs one value per row.", f"Pass a list or 1-D array.{hint}")
    return array


def _to_series(name: str, array: np.ndarray) -> pl.Series:
    import polars as pl

    if array.dtype.kind in "Mm":
        unit = "ns" if np.datetime_data(array.dtype)[0] in ("ns", "ps", "fs", "as") else "us"
        return pl.Series(name, np.ma.filled(array.astype(f"{array.dtype.kind}8[{unit}]"), array.dtype.type("NaT")))
    if array.dtype.kind not in "OUST":
        raise _unsupported(name, array.dtype)
    if array.dtype.kind == "U" and type(array) is np.ndarray:
        return pl.Series(name, array.tolist(), pl.String)
    cells = [
        None if type(cell).__name__ in _MISSING or (isinstance(cell, float) and cell != cell) else cell
        for cell in (array.astype(str) if array.dtype.kind == "S" else array).tolist()
    ]
    present = [cell for cell in cells if cell is not None]
    if present and all(type(cell).__name__ in ("Timestamp", "Timedelta") for cell in present):  # Of pandas, with ns.
        gap = present[0].to_numpy().dtype.type("NaT")
        return _to_series(name, np.array([gap if cell is None else cell.to_numpy() for cell in cells]))
    try:
        return pl.Series(name, cells)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        # Mixed types are judged as text.
        return pl.Series(name, [None if c is None else str(int(c) if isinstance(c, bool) else c) for c in cells])


def _from_series(
    name: str, series: pl.Series, reading: Mapping[str, Any], labels: bool, notes: list[str]
) -> Floats | pl.Series:
    import polars as pl

    if type(series.dtype) is pl.Float64:
        return series.to_numpy()
    if not (series.dtype.is_numeric() or series.dtype == pl.Boolean):
        require_polars_threads()
    if series.dtype in (pl.Categorical, pl.Enum):
        series = series.cast(pl.String)
    if series.dtype == pl.String and not labels:
        from piazzi.data.files.blocks import Cells
        from piazzi.data.files.columns import ColumnReader

        reader = ColumnReader(name, read_options(reading))
        series = reader.read(Cells(series))
        notes += reader.notes
    if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null):
        return series.cast(pl.Float64).to_numpy()
    if series.dtype == pl.String or series.dtype.is_temporal():
        return series
    raise _unsupported(name, series.dtype)


def _unsupported(name: str, dtype: object) -> DataError:
    return DataError(
        f"{name!r} holds values of type {dtype}, which cannot be fitted.",
        "Give real numbers, booleans, dates, times or text.",
    )
