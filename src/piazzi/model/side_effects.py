"""Whether a function logs or stores what it is given. Tracing would leave it holding symbols, so its code is read."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")
_STORES_WITHIN = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE")
_DEEPEST = 4  # Calls that are followed, one within another.

Reference = tuple[str, str]  # A name from outside the function, and the attribute that is taken of it, if any.


def keeps_arguments(function: Any, depth: int = 0) -> bool:
    """True if it, or a helper that it calls, stores a local value elsewhere or passes one to a call like `print`.

    A count of calls involves no such value, and is harmless.
    """
    owner = None
    if type(function) is not FunctionType:
        if isinstance(function, partial):
            return keeps_arguments(function.func, depth)
        is_method = isinstance(function, MethodType)
        owner, function = (function.__self__, function.__func__) if is_method else (function, type(function).__call__)
        if type(function) is not FunctionType:
            return False
    code = function.__code__
    if depth > _DEEPEST or (depth and "site-packages" in code.co_filename):
        return False
    keeps, references = _read(code, owner is not None, len(function.__defaults__ or ()))
    for name, attribute in () if keeps else references:
        value = function.__globals__.get(name) if name not in code.co_freevars else _enclosed(function, name)
        value = owner if owner is not None and name == code.co_varnames[0] else value
        if attribute and type(value) is not ModuleType:  # A property is not run.
            method = getattr(type(value), attribute, None)
            if type(method) is FunctionType:
                value = MethodType(method, value)
            else:
                value = getattr(value, "__dict__", {}).get(attribute)
        if callable(value) and keeps_arguments(value, depth + 1):
            return True
    return keeps


def _enclosed(function: FunctionType, name: str) -> Any:
    try:
        return (function.__closure__ or ())[function.__code__.co_freevars.index(name)].cell_contents
    except ValueError:  # It has no value yet.
        return None


@lru_cache(maxsize=256)
def _read(code: CodeType, is_method: bool, defaults: int) -> tuple[bool, tuple[Reference, ...]]:
    """Whether the code itself keeps a local value, and what it refers to."""
    itself = code.co_varnames[:1] if is_method and code.co_argcount else ()
    # An argument with a default, such as log=[], may outlive the call.
    lasting = {*itself, *code.co_varnames[code.co_argcount - defaults : code.co_argcount + code.co_kwonlyargcount]}
    parts = list(_with_inner(code))
    local = {name for part in parts for name in (*part.co_varnames, *part.co_cellvars)} - {*itself}
    references = {
        (name, after.argval if after.opname in ("LOAD_ATTR", "LOAD_METHOD") else "")
        for part in parts
        for step, after in pairwise(dis.get_instructions(part))
        for name in _loaded(step)
        if name not in local
    }
    return any(_keeps(steps, local, lasting) for part in parts for steps in _statements(part)), tuple(references)


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _statements(code: CodeType) -> Iterator[list[dis.Instruction]]:
    steps = []
    for step in dis.get_instructions(code):
        steps.append(step)
        if step.opname.startswith(("STORE_", "POP_", "RETURN_")):
            yield steps
            steps = [step] if "_LOAD_" in step.opname else []


def _loaded(step: dis.Instruction) -> tuple[str, ...]:
    """From Python 3.13, one instruction may load two names, or store one and load another."""
    if step.opname == "STORE_FAST_LOAD_FAST":
        return step.argval[1:]
    if not step.opname.startswith(_LOADS):
        return ()
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _keeps(steps: list[dis.Instruction], local: set[str], lasting: set[str]) -> bool:
    last = steps[-1]
    names = [name for step in steps for name in _loaded(step)]
    if last.opname in ("STORE_GLOBAL", "STORE_DEREF"):
        return last.argval not in local and not local.isdisjoint(names)
    if last.opname == "POP_TOP" and len(steps) > 1 and steps[-2].opname.startswith("CALL"):
        target = names[:1]  # A call whose result is dropped is made for its effect.
    elif last.opname in _STORES_WITHIN:
        target = _target(steps)
    else:
        return False
    return any((name not in local or name in lasting) and not local.isdisjoint({*names} - {name}) for name in target)


def _target(steps: list[dis.Instruction]) -> list[str]:
    """The name that an assignment starts with. Its value is computed first, so go by the place in the source."""
    places = [
        (step.positions.lineno or 0, step.positions.col_offset or 0, name)
        for step in steps
        if step.positions
        for name in _loaded(step)
    ]
    return [min(places)[2]] if places else []
