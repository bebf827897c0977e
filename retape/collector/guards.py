"""Checks the token or session, Host header and origin of each request before any route runs."""

import base64
import time

from fastapi import Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from retape.collector import responses, sign_in
from retape.collector.contract import RefusedError
from retape.collector.tokens import Tokens
from retape.pages.guard import is_loopback_host

_OPEN_PATHS = ("/healthz", *sign_in.PATHS)


class AccessControl:
    """ASGI middleware that refuses requests which may not use the collector.

    A collector with no token listens only on loopback, where the threat is a web page in the user's
    browser.
    """

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, request = self._app, Request(scope)
        session = request.cookies.get(sign_in.COOKIE, "")
        request.state.signed_in = self._tokens.is_session(session, time.time())
        try:
            self._check(request)
        except RefusedError as refusal:
            app = responses.error(request, refusal)
        await app(scope, receive, send)

    def _check(self, request: Request) -> None:
        headers, writes = request.headers, request.method not in ("GET", "HEAD")
        if not self._tokens.write:
            if not is_loopback_host(headers.get("host", "")):
                raise RefusedError(
                    403, "the Host header is not a loopback name. To use another, set a token."
                )
        elif request.scope["path"] not in _OPEN_PATHS:
            token = _credential(headers)
            if not (self._tokens.may_read(token) or request.state.signed_in):
                raise RefusedError(
                    401,
                    "the token is missing or wrong. Send it as a bearer token or as the password.",
                )
            if writes and not self._tokens.may_write(token):
                raise RefusedError(
                    403, "a read-only token or a session cannot change runs. Send the main token."
                )
        # A token does not prevent cross-site writes: a browser attaches a saved password to them.
        if writes and _is_cross_site(headers):
            raise RefusedError(403, "a page of another site may not write here.")


def _credential(headers: Headers) -> str:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).partition(b":")[2].decode()
        except ValueError:
            return ""
    return value.strip() if scheme.lower() == "bearer" else ""


def _is_cross_site(headers: Headers) -> bool:
    if headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        return True
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")
