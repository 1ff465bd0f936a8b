"""The HTTP side of the workbench: who may ask, how much they may send, and what each address does."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import Any

import anyio.to_thread
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

import piazzi as pz
from piazzi.serve import answers, exports
from piazzi.serve.examples import EXAMPLES, example
from piazzi.serve.question import Question, parse_question
from piazzi.serve.tables import Shelf, UnknownTable, describe, read_table

LARGEST_UPLOAD = 50_000_000  # Bytes.
_LARGEST_QUESTION = 2_000_000
_AT_ONCE = 12  # Requests of one kind that are worked on together.

_MEDIA = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_QUESTIONS: dict[str, Callable[[Question], Any]] = {
    "points": answers.points,
    "fit": answers.fit,
    "trial": answers.trial,
    "predict": answers.predict,
    "suggest": answers.suggest,
    "download/report": exports.report,
    "download/fit": exports.saved_fit,
    "download/python": exports.python,
    "download/csv": exports.csv,
}

Endpoint = Callable[[Request], Awaitable[Response]]


def make_app(port: int) -> ASGIApp:
    shelf = Shelf()
    menus = {
        "models": [{"name": m.name, "formula": m.formula, "description": m.description} for m in pz.models()],
        "examples": list(EXAMPLES),
        "largestUpload": LARGEST_UPLOAD,
    }

    def upload(request: Request, body: bytes) -> Any:
        return describe(shelf.add(read_table(body, request.query_params)))

    def open_example(request: Request, body: bytes) -> Any:
        content, opening = example(request.query_params.get("name", ""))
        return describe(shelf.add(read_table(content, request.query_params))) | {"opening": opening}

    def asking(answer: Callable[[Question], Any]) -> Endpoint:
        at_once = 1 if answer is answers.suggest else _AT_ONCE  # A whole catalogue of fits must not crowd out one.
        return _endpoint(lambda request, body: answer(parse_question(body, shelf)), _LARGEST_QUESTION, at_once)

    routes = [
        *_asset_routes(),
        Route("/api/menus", _constant(json.dumps(menus).encode(), "application/json")),
        Route("/api/table", _endpoint(upload, LARGEST_UPLOAD), methods=["POST"]),
        Route("/api/example", _endpoint(open_example, _LARGEST_QUESTION), methods=["POST"]),
        *(Route(f"/api/{name}", asking(answer), methods=["POST"]) for name, answer in _QUESTIONS.items()),
    ]
    return _only_for_own_page(Starlette(routes=routes), port)


def _only_for_own_page(app: ASGIApp, port: int) -> ASGIApp:
    """Any web site can send a browser to a loopback address, or point a name of its own at one."""
    hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        own = host in hosts and all(origin == f"http://{host}" for origin in headers.getlist("origin"))
        remedy = f"Open http://127.0.0.1:{port}/."
        await (app if own else _refusal(403, "The workbench answers only its own page.", remedy))(scope, receive, send)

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


def _endpoint(work: Callable[[Request, bytes], Any], limit: int, at_once: int = _AT_ONCE) -> Endpoint:
    turns = asyncio.Semaphore(at_once)

    async def endpoint(request: Request) -> Response:
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    cause = f"The request is larger than {limit // 10**6} MB, which is the limit."
                    return _refusal(413, cause, "For a larger file, use `piazzi fit FILE`.")
        except ClientDisconnect:
            return _refusal(400, "The request was cut short.", "Send it again.")
        queued = turns.locked()
        async with turns:
            if queued and await request.is_disconnected():  # The page has asked something newer meanwhile.
                return Response(status_code=204)
            # In a thread, so that a slow fit holds up neither other requests nor Ctrl-C.
            return await anyio.to_thread.run_sync(_respond, work, request, bytes(body), abandon_on_cancel=True)

    return endpoint


def _respond(work: Callable[[Request, bytes], Any], request: Request, body: bytes) -> Response:
    try:
        answer = work(request, body)
        if isinstance(answer, bytes):
            return Response(answer, headers=_HEADERS, media_type="application/octet-stream")
        return JSONResponse(answer, headers=_HEADERS)
    except pz.FormulaError as error:
        line, text, span = error.excerpt()
        return _refusal(422, error.cause, error.remedy, text=text, span=error.span and span, line=line)
    except pz.PiazziError as error:
        return _refusal(410 if isinstance(error, UnknownTable) else 422, error.cause, error.remedy)
    except Exception:
        logging.getLogger(__name__).exception("A request to %s failed.", request.url.path)
        return _refusal(500, "Piazzi failed on this request.", "The terminal shows where; please report it.")


def _refusal(status: int, cause: str, remedy: str, **more: Any) -> Response:
    content = json.dumps({"cause": cause, "remedy": remedy, **more})  # As ASCII: it may quote half a character.
    return Response(content, status, _HEADERS, "application/json")
