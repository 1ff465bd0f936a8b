"""`piazzi serve`: a workbench in the browser, on this computer only. It fits through the public library."""

from __future__ import annotations

import contextlib
import errno
import importlib.util
import socket
import threading
import webbrowser
from typing import TYPE_CHECKING

from piazzi import PiazziError

if TYPE_CHECKING:
    import uvicorn

USUAL_PORT = 1801  # The year in which Piazzi found Ceres, and Gauss found it again by least squares.


def run(port: int | None = None, open_browser: bool = True) -> None:
    """Serve the page until Ctrl-C. With no port given, the usual one is taken if it is free, and any other if not."""
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise PiazziError(
            "The workbench needs Starlette and Uvicorn.",
            "Install Piazzi's `serve` extra, or: pip install starlette uvicorn",
        )
    with listen(port) as listener, contextlib.suppress(KeyboardInterrupt):
        server = make_server(listener)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        print(f"The workbench is at {address} (Ctrl-C stops it)", flush=True)
        if open_browser:  # In a thread, since a text browser does not return until it is closed.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        server.run([listener])


def listen(port: int | None) -> socket.socket:
    if port is None:
        try:
            return listen(USUAL_PORT)
        except PiazziError:
            return listen(0)
    if not (isinstance(port, int) and 0 <= port <= 65535):
        raise PiazziError(f"There is no port {port!r}.", "Give a number from 1024 to 65535.")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = "another program is using it" if error.errno == errno.EADDRINUSE else error.strerror
        raise PiazziError(f"Cannot listen on port {port}: {reason}.", "Choose another, or leave out --port.") from None
    # Connections inherit this. Without it, the body of each reply waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def make_server(listener: socket.socket) -> uvicorn.Server:
    import uvicorn

    from piazzi.serve.app import make_app

    app = make_app(listener.getsockname()[1])
    config = uvicorn.Config(app, log_level="critical", lifespan="on", ws="none", timeout_graceful_shutdown=1)
    return uvicorn.Server(config)
