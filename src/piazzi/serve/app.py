"""The HTTP side of the workbench: who may ask, how much they may send, and which workers answer."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import partial
from importlib import resources
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

import piazzi as pz
from piazzi.serve.examples import EXAMPLES, example
from piazzi.serve.fields import checked, subject_of
from piazzi.serve.messages import TABLE_UNKNOWN, Job, Reply, refusal
from piazzi.serve.sources import SentFile, Shelf, source_of
from piazzi.serve.wording import for_the_page
from piazzi.serve.workers import Pool

LARGEST_UPLOAD = 50_000_000  # Bytes.
_LARGEST_QUESTION = 2_000_000
_MOST_FITTERS, _MOST_SEARCHERS = 3, 2

_MEDIA = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_DOWNLOADS = ("report", "fit", "python", "csv", "unknowns", "peaks")
_TASKS = ("points", "fit", "trial", "predict", "invert", "suggest", *(f"download/{name}" for name in _DOWNLOADS))

Endpoint = Callable[[Request], Awaitable[Response]]


def make_app(port: int) -> ASGIApp:
    shelf: Shelf[SentFile] = Shelf()
    fitters = Pool("fit", _MOST_FITTERS)
    searchers = Pool("suggest", _MOST_SEARCHERS)  # A search must not crowd out a fit.
    menus = {
        "models": [{"name": m.name, "formula": m.formula, "description": m.description} for m in pz.models()],
        "examples": list(EXAMPLES),
        "largestUpload": LARGEST_UPLOAD,
    }

    async def upload(request: Request, body: bytes) -> Reply:
        source = source_of(body, request.query_params)
        reply = await fitters.run(Job("table", source.key, {}, source), source, source.key)
        if reply.status == 200:
            shelf.add(source.key, source)
        return reply

    async def open_example(request: Request, body: bytes) -> Reply:
        cells, opening = example(request.query_params.get("name", ""))
        return Reply(200, json.dumps({"cells": cells, "opening": opening}).encode())

    async def ask(task: str, request: Request, body: bytes) -> Reply:
        asked = checked(body)
        if (source := shelf.get(asked.get("table", ""))) is None:
            return refusal(TABLE_UNKNOWN, "The workbench no longer holds this table.", "Open the data again.")
        pool = searchers if task == "suggest" else fitters
        return await pool.run(Job(task, source.key, asked), source, subject_of(asked))

    async def compiling(request: Request) -> Response:
        pools = {"fit": fitters.is_compiling, "suggest": searchers.is_compiling}
        return _response(Reply(200, json.dumps(pools).encode()))

    async def start_workers() -> None:
        """In turn, so that the second finds the kernels that the first has compiled."""
        fitters.grow()
        await fitters.has_started.wait()
        searchers.grow()

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        starting = asyncio.create_task(start_workers())
        try:
            yield
        finally:
            starting.cancel()
            await asyncio.gather(fitters.close(), searchers.close())

    routes = [
        *_asset_routes(),
        Route("/api/menus", _constant(json.dumps(menus).encode(), "application/json")),
        Route("/api/compiling", compiling),
        Route("/api/table", _endpoint(upload, LARGEST_UPLOAD), methods=["POST"]),
        Route("/api/example", _endpoint(open_example, _LARGEST_QUESTION), methods=["POST"]),
        *(Route(f"/api/{task}", _endpoint(partial(ask, task), _LARGEST_QUESTION), methods=["POST"]) for task in _TASKS),
    ]
    return _only_for_own_page(Starlette(routes=routes, lifespan=lifespan), port)


def _only_for_own_page(app: ASGIApp, port: int) -> ASGIApp:
    """Any web site can send a browser to a loopback address, or point a name of its own at one."""
    hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        own = host in hosts and all(origin == f"http://{host}" for origin in headers.getlist("origin"))
        foreign = refusal(403, "The workbench answers only its own page.", f"Open http://127.0.0.1:{port}/.")
        await (app if own else _response(foreign))(scope, receive, send)

    return guarded


def _asset_routes() -> list[Route]:
    """The files are read once, here, so that no request ever names a path."""
    return [
        Route("/" + file.name.removesuffix("index.html"), _constant(file.read_bytes(), _MEDIA[suffix]))
        for file in resources.files(__package__).joinpath("assets").iterdir()
        if (suffix := file.name.rpartition(".")[2]) in _MEDIA
    ]


def _constant(content: bytes, media_type: str) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)

    return endpoint


def _endpoint(work: Callable[[Request, bytes], Coroutine[Any, Any, Reply]], limit: int) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    cause = f"The request is larger than {limit // 10**6} MB, which is the limit."
                    return _response(refusal(413, cause, "For a larger file, use `piazzi fit FILE`."))
            return _response(await _while_wanted(request, work(request, bytes(body))))
        except ClientDisconnect:
            return _response(refusal(400, "The request was cut short.", "Send it again."))
        except pz.PiazziError as error:
            return _response(refusal(422, **for_the_page(error, {})))

    return endpoint


async def _while_wanted(request: Request, work: Coroutine[Any, Any, Reply]) -> Reply:
    """The page hangs up when it has asked something newer, when Stop is pressed, and when it is closed."""
    working, hung_up = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, hung_up], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        hung_up.cancel()


def _response(reply: Reply) -> Response:
    return Response(reply.content, reply.status, _HEADERS, reply.media_type)
