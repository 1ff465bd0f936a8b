"""Where the bytes come from: files, patterns, standard input and file objects."""

import glob
import importlib
import io
import math
import os
import re
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, repeat, takewhile
from typing import IO, Any, TypeAlias

from piazzi.errors import DataError

Origin: TypeAlias = "str | os.PathLike[str] | IO[bytes] | IO[str]"

_LARGEST_IN_MEMORY = 64 << 20  # More than this goes to a temporary file.
_MOST_COMPRESSION = 200
_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"\xfd7zXZ\0": "lzma", b"BZh91AY": "bz2"}


class ByteSource:
    """Bytes that can be read again and again: `content` is a path, or the bytes themselves."""

    def __init__(self, label: str, content: str | bytes) -> None:
        self.label, self.content = label, content
        with self.open() as stream:
            self.magic = stream.read(64)
            self.size = stream.seek(0, os.SEEK_END)

    def open(self) -> IO[bytes]:
        with reporting(self.label):
            return io.BytesIO(self.content) if isinstance(self.content, bytes) else open(self.content, "rb")

    def read(self, size: int = -1, start: int = 0) -> bytes:
        with self.open() as stream:
            stream.seek(start)
            return stream.read(size)


def decompressed(source: ByteSource) -> ByteSource:
    """The content of a gzip, bzip2 or xz file. Any other source is given back."""
    for magic, module in _COMPRESSIONS.items():
        if source.magic.startswith(magic):
            with source.open() as stream, reporting(f"{source.label} as {module}"):
                most = max(_LARGEST_IN_MEMORY * 16, _MOST_COMPRESSION * source.size)
                return spooled(source.label, importlib.import_module(module).open(stream), most)
    return source


def find_sources(origin: Origin) -> list[ByteSource]:
    if hasattr(origin, "read") or origin == "-":
        label = "standard input" if origin == "-" else "the data"
        stream: Any = getattr(sys.stdin, "buffer", sys.stdin) if origin == "-" else origin
        with reporting(label, 'Give a path, or a file that is open in binary mode, "rb".'):
            return [spooled(label, stream)]
    if not isinstance(origin, str | os.PathLike):
        raise DataError(f"Cannot read a table from {type(origin).__name__}.", "Give a path or an open file.")
    path = os.fsdecode(origin)
    if re.match(r"[A-Za-z][A-Za-z0-9+]+://", path):
        raise DataError(f"{path} is a URL, and only local files are read.", "Download the file first.")
    if not os.path.exists(path) and "\0" not in path:
        path = os.path.expanduser(path)
    if os.path.exists(path):
        return [_from_path(path)]
    if "\0" not in path and (matches := sorted(filter(os.path.isfile, glob.glob(path, recursive=True)))):
        return [_from_path(match) for match in matches]
    raise DataError(f"There is no file {path[:200]!r}.", "Check the name and the folder.")


def _from_path(path: str) -> ByteSource:
    if os.path.isdir(path):
        example = os.path.join(path, "*.csv")
        raise DataError(f"{path!r} is a folder.", f"Give a file, or a pattern such as {example!r}.")
    if os.path.isfile(path):
        return ByteSource(repr(path), os.path.abspath(path))
    with reporting(repr(path)), open(path, "rb") as pipe:
        return spooled(repr(path), pipe)


def spooled(label: str, stream: IO[bytes] | IO[str], most: float = math.inf) -> ByteSource:
    """Keep up to `most` bytes of a stream that can be read only once. Text is kept as UTF-8."""
    pieces: Iterator[Any] = takewhile(len, map(stream.read, repeat(_LARGEST_IN_MEMORY)))
    chunks = (piece.encode() if isinstance(piece, str) else piece for piece in pieces)
    first, second = next(chunks, b""), next(chunks, b"")
    if not second:
        return ByteSource(label, first)
    descriptor, path = tempfile.mkstemp(prefix="piazzi-")
    try:
        with open(descriptor, "wb") as copy:
            for chunk in chain([first, second], chunks):
                copy.write(chunk)
                if copy.tell() > most:
                    raise DataError(f"{label} expands to more than {most / 1e9:.0f} GB.", "Decompress it first.")
    except BaseException:
        os.unlink(path)  # Windows allows this only once the file is closed.
        raise
    source = ByteSource(label, path)
    weakref.finalize(source, _discard, path, os.getpid())
    return source


def _discard(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's copy.
        with suppress(OSError):  # On Windows, a reader that was left unfinished at exit still holds it.
            os.unlink(path)


@contextmanager
def reporting(what: str, remedy: str = "Check that the file is whole and that you may read it.") -> Iterator[None]:
    """Turn whatever the system or a parser raises, Rust panics included, into a DataError."""
    try:
        yield
    except (DataError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0] or type(error).__name__
        raise DataError(f"Cannot read {what}: {reason[:200].rstrip('.')}.", remedy) from None
