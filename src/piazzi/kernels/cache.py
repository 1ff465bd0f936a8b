"""Compiled kernels on disk, a file for each.

Numba's own cache misses a change to a callee in another file, will not read a folder that it cannot write to, as in
a container, and loses entries when processes compile side by side. It also imports the whole compiler to read one.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from piazzi.atomic import write_atomically
from piazzi.errors import DataError
from piazzi.kernels.waiting import LARGEST, second_process
from piazzi.progress import tell

_HERE = Path(__file__).parent
_DIGITS = 16
REMEDY = "Set NUMBA_CACHE_DIR to a folder that you may write to, with room for 10 MB."
_complain = cache(tell)  # Once for each complaint.


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


@cache
def _version(path: Path) -> str:
    """Of a source file, and of every kernel file that it imports, however indirectly."""
    source = path.read_bytes()
    imported = re.findall(rb"^from piazzi\.kernels(?:\.| import )(\w+)", source, re.MULTILINE)
    return _checksum(source + repr([_version(_HERE / f"{module.decode()}.py") for module in imported]).encode())


def folders() -> list[Path]:
    """Kernels are read from any of these, and saved in the first that takes them."""
    own = f"piazzi-{_checksum(os.fsencode(_HERE))}"  # Each installation removes only its own old versions.
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, own)]
    return [_HERE / "__pycache__", Path(user_cache_dir("numba", appauthor=False), own)]


def writable_folder() -> Path:
    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    raise DataError(f"Cannot write to {' or '.join(map(str, folders()))}.", REMEDY)


def _lacks(stem: str) -> bool:
    version = _version(_HERE / f"{stem.partition('.')[0]}.py")
    return not any(any(folder.glob(f"{stem}.{version}.*")) for folder in folders())


class KernelCache:
    """Stands in for the cache of one of Numba's dispatchers. It is never a reason for a fit to fail."""

    cache_path = None
    unsaved = 0  # Kernels that this process could not save.

    def __init__(self, function: Callable[..., Any]) -> None:
        path = Path(function.__code__.co_filename)
        self._stem, self._version = f"{path.stem}.{function.__name__}", _version(path)

    def _name(self, signature: Any, codegen: Any) -> str:
        target = repr(tuple(signature)), codegen.magic_tuple(), numba.__version__, sys.implementation.cache_tag
        return f"{self._stem}.{self._version}.{_checksum(repr(target).encode())}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        if self._stem == LARGEST:
            second_process.finish()
        name = self._name(signature, context.codegen())
        for folder in folders():
            if not os.path.exists(folder / name):
                continue
            try:
                content = (folder / name).read_bytes()
                if content[:_DIGITS] != _checksum(content[_DIGITS:]).encode():
                    raise ValueError("a file is damaged")
                return CompileResult._rebuild(context, *pickle.loads(content[_DIGITS:]))
            except Exception as error:
                reason = getattr(error, "strerror", error)
                _complain(f"Piazzi cannot load kernels from {folder} ({reason}). If this recurs, empty that folder.")
        if not second_process.tried:
            second_process.tried = True
            with contextlib.suppress(DataError):
                if _lacks(LARGEST) and writable_folder():
                    second_process.start()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            folder, content = writable_folder(), dumps(compiled._reduce())
            write_atomically(folder / self._name(signature, compiled.codegen), _checksum(content).encode() + content)
        except DataError:
            KernelCache.unsaved += 1
            _complain(f"Piazzi cannot save its kernels in {folders()[-1]}, so each process compiles them. {REMEDY}")
            return
        for old in folder.glob(f"{self._stem}.*.kernel"):
            if self._version not in old.name:
                with contextlib.suppress(OSError):
                    old.unlink()
