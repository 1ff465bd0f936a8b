"""Write a file whole or not at all."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from piazzi.errors import DataError


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Whatever goes wrong, Ctrl-C included, the file keeps its old content or has all of the new."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{os.urandom(6).hex()}.part")
    try:
        if target.exists() and not target.is_file():  # A pipe or a device must not be replaced.
            target.write_bytes(content)
            return
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        cause = f"Cannot write {os.fspath(path)!r}: {error.strerror}."
        raise DataError(cause, "Choose a file in a folder that exists and that you may write to.") from None
    finally:
        with contextlib.suppress(OSError):  # It has taken the target's place, or was never made.
            draft.chmod(0o600)  # Windows removes no read-only file.
        with contextlib.suppress(OSError):
            draft.unlink()
