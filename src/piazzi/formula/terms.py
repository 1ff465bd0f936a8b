"""Which parameters each term of a regression has, and which level each category is measured from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Effect(NamedTuple):
    """A term as an analysis of variance lists it: the powers of a `poly` count as one."""

    label: str
    factors: frozenset[str]  # It is contained in any term that has all of these and more.
    parameters: tuple[str, ...]


class Effects(NamedTuple):
    effects: tuple[Effect, ...]  # Without the intercept.
    references: Mapping[str, int]  # The place among its levels of each reference that was chosen.
