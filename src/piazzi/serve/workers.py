"""The processes that fit. A thread cannot be stopped inside compiled code, but a process can be killed."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import pickle
import signal
import sys
import time
from collections.abc import Coroutine
from typing import Any

from piazzi.serve.messages import COMPILED, COMPILING, PREFIX, TABLE_UNKNOWN, Job, Reply, framed, refusal
from piazzi.serve.sources import SentFile

_MOST_GRACE = 10.0  # Seconds.
_SLOW = 0.5  # Seconds of work after which a spare process is started.
_BETWEEN_KERNELS = 1.0  # Seconds.
_DIED = refusal(500, "The process that was fitting ended, perhaps for lack of memory.", "Try fewer rows or terms.")
_GONE = (asyncio.IncompleteReadError, ConnectionError)


class Worker:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self.subject = ""  # The fit that it made last, and still holds.
        self.is_busy = True  # At first with its imports and kernels.
        self.is_wanted = False  # Someone waits for what it is doing.
        self.grace = 0.0  # Unwanted work may go on for as long as a new process would take to start.
        self._compiled_at = -math.inf  # When it was last compiling; infinite while it is.
        self._is_killed = False

    @property
    def is_compiling(self) -> bool:
        """Or is between two kernels."""
        return self.is_busy and time.monotonic() < self._compiled_at + _BETWEEN_KERNELS

    async def receive(self) -> Reply:
        assert self.process.stdout
        while True:
            length = int.from_bytes(await self.process.stdout.readexactly(PREFIX))
            reply: Reply = pickle.loads(await self.process.stdout.readexactly(length))
            if reply.status not in (COMPILING, COMPILED):
                self._compiled_at = -math.inf
                return reply
            self._compiled_at = math.inf if reply.status == COMPILING else time.monotonic()

    async def ask(self, job: Job, source: SentFile) -> Reply:
        assert self.process.stdin
        self.process.stdin.write(framed(job))
        reply = await self.receive()
        if reply.status == TABLE_UNKNOWN:
            self.process.stdin.write(framed(job._replace(source=source)))
            reply = await self.receive()
        return reply

    def kill(self) -> None:
        """Only once: a second signal would reap the process behind the event loop's back."""
        assert self.process.stdout
        if not (self._is_killed or self.process.stdout.at_eof()):
            self._is_killed = True
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    self.process.kill()
                else:  # With the process that may be helping it to compile.
                    os.killpg(self.process.pid, signal.SIGKILL)


class Pool:
    """Up to `size` workers, each with one job at a time. Cancelling `run` ends the work too."""

    def __init__(self, role: str, size: int) -> None:
        self._role, self._size = role, size
        self.workers: list[Worker] = []
        self._is_starting = self._is_closed = False
        self._changed = asyncio.Event()
        self._chores: set[asyncio.Task[None]] = set()
        self.has_started = asyncio.Event()

    @property
    def is_compiling(self) -> bool:
        return any(worker.is_compiling for worker in self.workers)

    def grow(self) -> None:
        """Start a worker if none is free."""
        is_full = len(self.workers) >= self._size or self._is_closed
        if not (self._is_starting or is_full) and all(worker.is_busy for worker in self.workers):
            self._is_starting = True
            self._in_background(self._start())

    async def run(self, job: Job, source: SentFile, subject: str) -> Reply:
        timer = asyncio.create_task(self._keep_a_spare())
        try:
            if (worker := await self._take(subject)) is None:
                return _DIED
            work = asyncio.ensure_future(worker.ask(job, source))
            try:
                await asyncio.wait([work])
            except asyncio.CancelledError:
                worker.is_wanted = False
                self._changed.set()
                self._in_background(self._release(worker, work))
                raise
            self._in_background(self._release(worker, work))
            return _DIED if work.exception() else work.result()
        finally:
            timer.cancel()

    async def close(self) -> None:
        self._is_closed = True
        for worker in self.workers:
            worker.kill()
        await asyncio.gather(*self._chores, return_exceptions=True)
        await asyncio.gather(*(worker.process.wait() for worker in self.workers))

    async def _keep_a_spare(self) -> None:
        while True:
            await asyncio.sleep(_SLOW)
            self.grow()

    async def _take(self, subject: str) -> Worker | None:
        """The worker that has this fit, or else the first that is free. None if no worker can be started."""
        if not self.workers:
            self.grow()
        while self.workers or self._is_starting:
            own = [w for w in self.workers if w.subject == subject and (w.is_wanted or not w.is_busy)]
            for worker in own or self.workers:
                if not worker.is_busy:
                    worker.subject, worker.is_busy, worker.is_wanted = subject, True, True
                    return worker
            self._changed.clear()
            await self._changed.wait()
        return None

    async def _release(self, worker: Worker, work: asyncio.Future[Reply]) -> None:
        await asyncio.wait([work], timeout=worker.grace)
        while worker.is_compiling and not work.done():  # The next fit would only begin that again.
            await asyncio.wait([work], timeout=_BETWEEN_KERNELS)
        if work.done() and not work.exception():
            worker.is_busy = worker.is_wanted = False
        else:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
            await self._dismiss(worker)
            self.grow()
        self._changed.set()

    async def _dismiss(self, worker: Worker) -> None:
        worker.kill()
        await worker.process.communicate()
        self.workers.remove(worker)

    async def _start(self) -> None:
        """A worker is not killed before it is ready, since it may be compiling what every fit needs."""
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "piazzi.serve.worker", self._role),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Ctrl-C is for the server, which then ends its workers.
            )
            self.workers.append(worker := Worker(process))
            if self._is_closed:
                worker.kill()
            try:
                began = time.monotonic()
                await worker.receive()
                worker.grace, worker.is_busy = min(time.monotonic() - began, _MOST_GRACE), False
            except _GONE:
                await self._dismiss(worker)
        finally:
            self._is_starting = False
            self.has_started.set()
            self._changed.set()

    def _in_background(self, chore: Coroutine[Any, Any, None]) -> None:
        self._chores.add(task := asyncio.create_task(chore))
        task.add_done_callback(self._chores.discard)
