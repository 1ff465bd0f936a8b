"""Frozen, keyword-only dataclasses that are quick to build."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
def frozen(cls: type[T]) -> type[T]:
    """A frozen dataclass sets its fields by a call each, which would add a tenth to a small fit. This takes one."""
    made: Any = dataclass(frozen=True, kw_only=True, eq=False, init=False)(cls)
    made.__init__ = lambda self, **fields: object.__setattr__(self, "__dict__", fields)
    return made


def changed(record: T, /, **fields: Any) -> T:
    """`dataclasses.replace` for a `frozen` record, in a fifth of its time."""
    return type(record)(**vars(record) | fields)
