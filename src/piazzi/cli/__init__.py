"""The `piazzi` command. Exit 0: done; 2: bad input; 1: no fit found."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from piazzi.cli.arguments import parse_options
from piazzi.errors import FitError, PiazziError, printable


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A console may lack σ, or a column's letters.
    options = parse_options(arguments)
    if arguments is None:  # The process is ours. At its end, the collector would only walk over all that was imported.
        atexit.register(gc.freeze)
    try:
        from piazzi.cli import commands

        status: int = getattr(commands, options.pop("command"))(**options)
        sys.stdout.flush()
    except PiazziError as error:
        print("piazzi:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return 1 if isinstance(error, FitError) else 2
    except KeyboardInterrupt:
        print("piazzi: stopped.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
