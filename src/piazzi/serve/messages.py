"""What passes between the server and a worker process."""

from __future__ import annotations

import json
import pickle
from typing import Any, NamedTuple

from piazzi.serve.sources import SentFile

PREFIX = 8  # Bytes that give the length of a message.
TABLE_UNKNOWN = 410  # A worker says this to the server, and the server to the page. The data is then sent again.
COMPILING, COMPILED = 102, 103  # A worker may send these at any time before its reply.


class Job(NamedTuple):
    task: str
    table: str
    asked: dict[str, Any]
    source: SentFile | None = None  # Sent only to a worker that lacks the table.


class Reply(NamedTuple):
    status: int
    content: bytes
    media_type: str = "application/json"


def refusal(status: int, cause: str, remedy: str, **more: Any) -> Reply:
    content = json.dumps({"cause": cause, "remedy": remedy, **more})  # As ASCII: it may quote half a character.
    return Reply(status, content.encode())


def framed(message: Job | Reply) -> bytes:
    content = pickle.dumps(message)
    return len(content).to_bytes(PREFIX) + content
