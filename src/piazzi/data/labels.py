"""One label that sources spell in several ways, such as 2 and 2.0."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl

# A whole number, and how it ends. Three zeros may be a thousand.
_WHOLE = r"^(0|-?[1-9][0-9]*)((?:[.,](?:00?|0{4,}))?)$"
GROUPED = r"^[-+]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+(?:,[0-9]+)?$"  # With a decimal comma, these are thousands.


def ungrouped(label: str, decimal: str) -> str:
    """Without the points that separate thousands, for `Manner.decimal`. Empty if it is in doubt whether they do."""
    if not (decimal and re.match(GROUPED, label)):
        return label
    return label.replace(".", "").replace(",", ".") if decimal == "," else ""


def endings_of(labels: pl.Series) -> set[str]:
    """How the whole numbers among them end: in nothing, or in such as ".0"."""
    return set(labels.unique().str.extract(_WHOLE, 2).drop_nulls().unique())


def with_ending(labels: pl.Series, ending: str) -> pl.Series:
    return labels.str.replace(_WHOLE, "${1}" + ending)


def as_levels(labels: pl.Series, levels: Collection[Any]) -> pl.Series:
    """With each label that is no level spelt as the level that means the same, if only one does."""
    if not (unseen := set(labels.drop_nulls().unique().to_list()).difference(levels)):
        return labels
    spellings: dict[object, list[str]] = {}
    for level in levels:
        spellings.setdefault(meaning_of(level), []).append(level)
    found = {label: same[0] for label in unseen if len(same := spellings.get(meaning_of(label), [])) == 1}
    return labels.replace(found) if found else labels


def meaning_of(label: str) -> object:
    """What all the spellings of a label share."""
    return whole[1] if (whole := re.match(_WHOLE, label)) else label
