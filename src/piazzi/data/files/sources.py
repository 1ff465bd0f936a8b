"""Where the bytes come from: files, patterns, standard input and file objects."""

from __future__ import annotations

import importlib
import io
import os
import re
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TypeAlias

from piazzi.errors import DataError

Origin: TypeAlias = "str | os.PathLike[str] | IO[bytes] | IO[str]"

_LARGEST_IN_MEMORY = 64 << 20  # More than this from a pipe goes to a temporary file.
_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"\xfd7zXZ\0": "lzma", b"BZh91AY": "bz2"}


class Source:
    """Bytes that can be read again and again: `content` is a path, or the bytes themselves."""

    def __init__(self, label: str, content: str | bytes) -> None:
        self.label = label
        self.content = content
        with self._reporting(), self._open() as stream:
            self.magic = stream.read(64)
            self.size = stream.seek(0, os.SEEK_END)

    def _open(self) -> IO[bytes]:
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else open(self.content, "rb")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each decompressor has errors of its own.
            reason = getattr(error, "strerror", None) or error
            raise DataError(
                f"Cannot read {self.label}: {reason}.",
                "Check that the file is whole and that you may read it.",
            ) from None

    @property
    def is_compressed(self) -> bool:
        return self.magic.startswith(tuple(_COMPRESSIONS))

    def through_line_end(self, start: int, stop: int, reach: int) -> bytes:
        """The stored bytes from `start` to the first line feed after `stop`, or `reach` bytes past `stop`."""
        with self._reporting(), self._open() as stream:
            stream.seek(stop)
            stop += len(stream.readline(reach))
            stream.seek(start)
            return stream.read(stop - start)

    def tail(self, size: int) -> bytes | None:
        """The last bytes, unless they are compressed."""
        if self.is_compressed:
            return None
        with self._reporting(), self._open() as stream:
            stream.seek(max(0, self.size - size))
            return stream.read()

    def chunks(self, first: int, later: int, start: int = 0) -> Iterator[bytes]:
        """The bytes, decompressed, in chunks of the given sizes."""
        with self._reporting(), self._open() as stream:
            for magic, module in _COMPRESSIONS.items():
                if self.magic.startswith(magic):
                    stream = importlib.import_module(module).open(stream)
            stream.seek(start)
            size = first
            while chunk := stream.read(size):
                yield chunk
                size = later


def find_sources(origin: Origin) -> list[Source]:
    if hasattr(origin, "read"):
        return [_drain("the data", origin)]  # type: ignore[arg-type]
    if not isinstance(origin, str | os.PathLike):
        raise DataError(f"Cannot read a table from {type(origin).__name__}.", "Give a path or an open file.")
    path = os.fsdecode(origin)
    if path == "-":
        if sys.stdin is None:
            raise DataError("There is no standard input.", "Give the path of a file.")
        return [_drain("standard input", getattr(sys.stdin, "buffer", sys.stdin))]
    if re.match(r"[A-Za-z][A-Za-z0-9+]+://", path):
        raise DataError(f"{path} is a URL, and only local files are read.", "Download the file first.")
    if not os.path.exists(path) and "\0" not in path:
        path = os.path.expanduser(path)
    if os.path.exists(path):
        return [_from_path(path)]
    if re.search(r"[*?\[]", path) and "\0" not in path:
        import glob

        if matches := sorted(filter(os.path.isfile, glob.glob(path, recursive=True))):
            return [_from_path(match) for match in matches]
    raise DataError(f"There is no file {path[:200]!r}.", "Check the name and the folder.")


def _from_path(path: str) -> Source:
    if os.path.isdir(path):
        example = os.path.join(path, "*.csv")
        raise DataError(f"{path!r} is a folder.", f"Give a file, or a pattern such as {example!r}.")
    if os.path.isfile(path) or not os.access(path, os.R_OK):
        return Source(repr(path), os.path.abspath(path))
    try:
        with open(path, "rb") as pipe:
            return _drain(repr(path), pipe)
    except OSError as error:
        raise DataError(f"Cannot read {path!r}: {error.strerror}.", "Give an ordinary file.") from None


def _drain(label: str, stream: IO[bytes] | IO[str]) -> Source:
    """Keep what can be read only once."""

    def read() -> bytes:
        try:
            data = stream.read(_LARGEST_IN_MEMORY)
            return data.encode() if isinstance(data, str) else data
        except (OSError, ValueError) as error:
            raise DataError(f"Cannot read {label}: {error}.", 'Open the file in binary mode, "rb".') from None

    chunks = iter(read, b"")
    first, second = next(chunks, b""), next(chunks, b"")
    if not second:
        return Source(label, first)
    import tempfile

    with tempfile.NamedTemporaryFile(prefix="piazzi-", delete=False) as copy:
        try:
            copy.writelines([first, second])
            copy.writelines(chunks)
        except BaseException:
            os.unlink(copy.name)
            raise
    source = Source(label, copy.name)
    weakref.finalize(source, os.unlink, copy.name)
    return source


@contextmanager
def parsing(source: Source, form: str) -> Iterator[None]:
    """Turn whatever a parser raises on damaged bytes, Rust panics included, into a DataError."""
    try:
        yield
    except (DataError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")
        raise DataError(
            f"Cannot read {source.label} as {form}: {reason}.",
            "Check that the file is whole and has no password, or export the table again.",
        ) from None
