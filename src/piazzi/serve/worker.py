"""A worker process: it reads jobs from standard input, and answers each on standard output."""

from __future__ import annotations

import json
import logging
import os
import pickle
import queue
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

import piazzi as pz
from piazzi.kernels.waiting import watch
from piazzi.serve import answers, exports, pictures, predictions, unknowns
from piazzi.serve.description import describe
from piazzi.serve.examples import opening_job
from piazzi.serve.messages import COMPILED, COMPILING, PREFIX, TABLE_UNKNOWN, Job, Reply, framed, refusal
from piazzi.serve.question import Question, parse_question
from piazzi.serve.sources import Shelf
from piazzi.serve.suggestions import suggest
from piazzi.serve.tables import Upload
from piazzi.serve.wording import for_the_page

_TASKS: dict[str, Callable[[Question], Any]] = {
    "table": lambda question: describe(question.table),
    "points": pictures.points,
    "fit": answers.fit,
    "trial": answers.trial,
    "predict": predictions.predict,
    "invert": unknowns.invert,
    "suggest": suggest,
    "download/report": exports.report,
    "download/fit": exports.saved_fit,
    "download/python": exports.python,
    "download/csv": exports.csv,
    "download/unknowns": exports.unknowns,
    "download/peaks": exports.peaks,
}
_tables: Shelf[Upload] = Shelf(3)


def respond(job: Job) -> Reply:
    question = None
    try:
        table = _tables.add(job.table, Upload(job.source)) if job.source else _tables.get(job.table)
        if table is None:
            return Reply(TABLE_UNKNOWN, b"")
        answer = _TASKS[job.task](question := parse_question(job.asked, table))
        if isinstance(answer, bytes):
            return Reply(200, answer, "application/octet-stream")
        return Reply(200, json.dumps(answer, allow_nan=False).encode())
    except pz.PiazziError as error:
        if question is None:
            return refusal(422, **for_the_page(error, job.asked))
        return refusal(422, **for_the_page(error, job.asked, question.words), model=question.spelt)
    except Exception:
        logging.getLogger(__name__).exception("A request for %s failed.", job.task)
        return refusal(500, "Piazzi failed on this request.", "The terminal shows where; please report it.")


def _listen(jobs: queue.SimpleQueue[bytes]) -> None:
    """In a thread of its own, so that a fit does not outlive a server that was killed."""
    while prefix := sys.stdin.buffer.read(PREFIX):
        jobs.put(sys.stdin.buffer.read(int.from_bytes(prefix)))
    os._exit(0)


def main(role: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore", UserWarning)  # Curves run beyond the fitted rows. `predict` listens for itself.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Nothing that is printed may pass for a reply.
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[jobs], daemon=True).start()

    def send(reply: Reply) -> None:
        replies.write(framed(reply))
        replies.flush()

    watch(lambda is_compiling: send(Reply(COMPILING if is_compiling else COMPILED, b"")))
    send(respond(opening_job(role)))  # This loads the kernels, or compiles them.
    while True:
        send(respond(pickle.loads(jobs.get())))


if __name__ == "__main__":
    main(sys.argv[1])
