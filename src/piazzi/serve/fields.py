"""The fields that a request may have, and the check of their shapes."""

from __future__ import annotations

import json
from typing import Any

import piazzi as pz

# The options of `pz.fit` that the page may set as they are. None of them names a file.
OPTIONS: dict[str, Any] = {
    "sigma": str, "weights": str, "family": str, "loss": str, "by": str, "shared": [str], "where": str,
    "errors": str, "cluster": str, "correlation": str, "lags": int,
}  # fmt: skip
# What else decides the fit. `settings` has, by parameter, the text of "hold", "low", "high" and "start".
_OF_THE_FIT: dict[str, Any] = {
    "table": str, "model": str, "x": str, "y": str, "replicates": [str], "excluded": [int],
    "range": {str: str}, "settings": {str: {str: str}},
}  # fmt: skip
_OF_ONE_TASK: dict[str, Any] = {
    "values": {str: float}, "at": {str: str}, "unknowns": str, "first": str,
    "effort": float, "candidates": [str],
}  # fmt: skip


def checked(body: bytes) -> dict[str, Any]:
    try:
        asked = json.loads(body)
        json.dumps(asked, ensure_ascii=False).encode()  # Half of a surrogate pair is not text.
    except (ValueError, RecursionError):
        asked = None
    if not isinstance(asked, dict):
        raise malformed("it is not a JSON object")
    for name, value in asked.items():
        if not _has_shape(value, (OPTIONS | _OF_THE_FIT | _OF_ONE_TASK).get(name)):
            raise malformed(f"{name[:40]!r} is unknown, or has the wrong kind of value")
    return asked


def subject_of(asked: dict[str, Any]) -> str:
    """The same for all requests about one fit."""
    return json.dumps([asked.get(name) for name in OPTIONS | _OF_THE_FIT])


def _has_shape(value: Any, shape: Any) -> bool:
    if isinstance(shape, list):
        return isinstance(value, list) and all(_has_shape(item, shape[0]) for item in value)
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(_has_shape(item, shape[str]) for item in value.values())
    return type(value) is shape or (shape is float and type(value) is int)


def malformed(reason: str) -> pz.PiazziError:
    return pz.PiazziError(f"The request cannot be understood: {reason}.", "Reload the page.")
