"""Checks the token, Host header and origin of each request before any route runs."""

import base64
import hmac

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from retape.collector.contract import RefusedError
from retape.pages.guard import is_loopback_host

_CHALLENGE = {"WWW-Authenticate": 'Basic realm="retape"'}


class AccessControl:
    """ASGI middleware that refuses requests which may not use the collector.

    A collector with no token listens only on loopback, where the threat is a web page in the user's
    browser.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        try:
            self._check(scope["method"], scope["path"], Headers(scope=scope))
        except RefusedError as refusal:
            app = error_response(refusal)
        await app(scope, receive, send)

    def _check(self, method: str, path: str, headers: Headers) -> None:
        if not self._token:
            if not is_loopback_host(headers.get("host", "")):
                raise RefusedError(
                    403, "the Host header is not a loopback name. To use another, set a token."
                )
        elif path != "/healthz" and not hmac.compare_digest(_credential(headers), self._token):
            raise RefusedError(
                401, "the token is missing or wrong. Send it as a bearer token or as the password."
            )
        # A token does not prevent cross-site writes: a browser attaches a saved password to them.
        if method not in ("GET", "HEAD") and _is_cross_site(headers):
            raise RefusedError(403, "a page of another site may not write here.")


def error_response(refusal: RefusedError) -> JSONResponse:
    body = {"error": str(refusal), "line": refusal.line}
    return JSONResponse(body, refusal.status, _CHALLENGE if refusal.status == 401 else None)


def _credential(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    return value.strip().encode() if scheme.lower() == "bearer" else b""


def _is_cross_site(headers: Headers) -> bool:
    if headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        return True
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")
