"""What surrounds a saved fit: the format's name and version, strict JSON, and the checksum."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from piazzi import __version__
from piazzi.errors import DataError

Fields = dict[str, Any]

FORMAT = "piazzi-fit"
VERSION = 2
LARGEST_FILE = 1 << 30  # Bytes. A fit with the most parameters allowed needs a fifth of this.
NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}

_OPENING = 4096  # Bytes that must hold the first brace, so that a large file of another kind is not read.


def seal(content: Mapping[str, Any]) -> bytes:
    """The file that holds this content."""
    document = {"format": FORMAT, "version": VERSION, "written_by": f"piazzi {__version__}", **_plain(content)}
    document["checksum"] = _checksum(document)
    # A lone surrogate, which UTF-8 cannot hold, becomes the JSON escape that stands for it.
    return (_laid_out(document, 0) + "\n").encode("utf-8", "backslashreplace")


def unseal(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The content of a file of a known version that is as it was written."""
    raw = _read(path)
    try:
        document = json.loads(raw, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        if FORMAT.encode() in raw[:_OPENING]:
            raise damaged(path, "it is cut short, or is no longer JSON") from None
        raise _foreign(path) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _foreign(path)
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise damaged(path, "its format version is missing or is not a whole number from 1")
    if version > VERSION:
        raise DataError(
            f"{os.fspath(path)!r} has format version {version}, which is newer than this Piazzi reads ({VERSION}).",
            "Upgrade Piazzi.",
        )
    try:
        intact = document.pop("checksum", None) == _checksum(document)
    except (OverflowError, RecursionError):
        intact = False
    if not intact:
        raise damaged(path, "its checksum shows that it has changed since it was saved")
    return document


def damaged(path: str | os.PathLike[str], reason: str) -> DataError:
    return DataError(f"The saved fit {os.fspath(path)!r} is damaged: {reason}.", "Restore it, or fit and save again.")


def require_path(path: object) -> None:
    if not isinstance(path, (str, os.PathLike)) or "\0" in str(path):
        raise DataError(f"A saved fit needs the path of a file, not {path!r:.60}.", 'Give one such as "fit.json".')


def _foreign(path: str | os.PathLike[str]) -> DataError:
    return DataError(
        f"{os.fspath(path)!r} is not a saved Piazzi fit, or is damaged beyond recognition.",
        "Give a file written by Fit.save or by `piazzi fit --save`; the output of --json is only a summary.",
    )


def _read(path: str | os.PathLike[str]) -> bytes:
    require_path(path)
    try:
        with open(path, "rb") as file:
            pieces = [file.read(_OPENING)]
            if b"{" not in pieces[0]:
                raise _foreign(path)
            size = os.fstat(file.fileno()).st_size
            while size <= LARGEST_FILE and pieces[-1]:
                pieces.append(file.read(1 << 22))
                size = max(size, sum(map(len, pieces)))  # A pipe's size shows only as it is read.
    except OSError as error:
        raise DataError(f"Cannot read {os.fspath(path)!r}: {error.strerror}.", "Check the path.") from None
    if size > LARGEST_FILE:
        raise DataError(f"{os.fspath(path)!r} is over 1 GiB, which no saved fit is.", "Check the path.")
    return b"".join(pieces)


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


def _plain(value: Any) -> Any:
    """Only JSON's own types, with a word for each number that JSON lacks."""
    if type(value) in (str, int) or value is None or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, np.ndarray) and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, (list, tuple, np.ndarray)):
        return [_plain(inner) for inner in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _checksum(document: dict[str, Any]) -> str:
    """Of the values, not of their layout: new line ends, indents or key order, or 1 for 1.0, change nothing."""
    canonical = json.dumps(_as_floats(document), sort_keys=True, separators=(",", ":"))
    return "sha256:" + hashlib.sha256(canonical.encode()).hexdigest()


def _as_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_floats(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [inner + 0.0 if type(inner) is float else _as_floats(inner) for inner in value]
    return value + 0.0 if type(value) in (int, float) else value


def _laid_out(value: Any, depth: int) -> str:
    """A line for each field of the first two levels, so that a person can read the file and compare two."""
    if depth == 2 or not value or not (isinstance(value, dict) or (depth == 1 and isinstance(value, list))):
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    if isinstance(value, dict):
        brackets, lines = "{}", [f"{json.dumps(key)}: {_laid_out(inner, depth + 1)}" for key, inner in value.items()]
    else:
        brackets, lines = "[]", [_laid_out(inner, depth + 1) for inner in value]
    indent = "\n" + "  " * depth
    return brackets[0] + ",".join(f"{indent}  {line}" for line in lines) + indent + brackets[1]
