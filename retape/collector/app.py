"""Builds and serves the collector's web application: the API, the pages and access control."""

import logging
import socket

import sqlalchemy as sa
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from retape import __version__
from retape.cassettes.settings import Settings
from retape.collector import api, reference, responses, sign_in
from retape.collector.contract import READ_TOKEN_VARIABLE, TOKEN_VARIABLE, RefusedError
from retape.collector.database import Database
from retape.collector.guards import AccessControl
from retape.collector.library import DatabaseLibrary
from retape.collector.redaction import StepRedactor
from retape.collector.tokens import Tokens
from retape.pages import site
from retape.reports.text import plain

_DESCRIPTION = (
    "Stores the traces of agents' runs, and compares them. Where the collector has a token, every "
    "route but /healthz needs it, as a bearer token or as the password of Basic authentication. "
    "The read-only token is good for GET alone."
)


def create(database: Database, settings: Settings, tokens: Tokens) -> FastAPI:
    app = FastAPI(
        title="retape collector",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(AccessControl, tokens=tokens)
    if tokens.write:
        app.include_router(sign_in.router(tokens))
    secrets = {TOKEN_VARIABLE: tokens.write, READ_TOKEN_VARIABLE: tokens.read}
    redactor = StepRedactor(settings.redact, secrets)
    app.include_router(api.router(database, settings, redactor))
    library = DatabaseLibrary(database)

    @app.get("/healthz", responses={503: {"description": "The database does not answer."}})
    def health() -> dict[str, str]:
        """Whether the collector can read its database. Needs no token."""
        database.page(limit=1)
        return {"status": "ok"}

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        return HTMLResponse(reference.render(app.openapi()), headers=reference.HEADERS)

    @app.get("/", include_in_schema=False)
    @app.get("/diff", include_in_schema=False)
    @app.get("/scenarios", include_in_schema=False)
    @app.get("/runs/{run_id:anything}", include_in_schema=False)
    def page(request: Request) -> Response:
        rendered = site.respond(request.scope["path"], request.query_params, library, settings)
        return responses.page(request, rendered)

    for kind in (
        RefusedError,
        HTTPException,
        RequestValidationError,
        ClientDisconnect,
        sa.exc.DBAPIError,
        sa.exc.TimeoutError,
    ):
        app.add_exception_handler(kind, _handle_error)
    return app


def serve(app: FastAPI, listener: socket.socket) -> None:
    """Serves until the process gets SIGINT or SIGTERM."""
    # asyncio sets TCP_NODELAY only on sockets that it creates. Without the option, each response is
    # delayed by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=10
    )
    uvicorn.Server(config).run([listener])


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and not responses.is_browser(request):
        return await http_exception_handler(request, error)
    return responses.error(request, _refusal(error))


def _refusal(error: Exception) -> RefusedError:
    if isinstance(error, HTTPException):
        return RefusedError(error.status_code, "there is no page at this address.")
    if isinstance(error, RefusedError):
        return error
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return RefusedError(422, f"{first['loc'][-1]}: {first['msg']}.")
    if isinstance(error, ClientDisconnect):
        return RefusedError(400, "the body was cut short.")
    reason = plain(str(getattr(error, "orig", error)).partition("\n")[0])
    logging.getLogger("uvicorn.error").error("the database failed: %s", reason)
    return RefusedError(503, "the database failed. It is safe to send this again.")
