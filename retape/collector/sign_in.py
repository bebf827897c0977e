"""The routes that give a browser a session cookie, and take it away."""

import re
import time
from urllib.parse import parse_qsl, unquote

from fastapi import APIRouter, Request, Response

from retape.collector import forwarding, responses
from retape.collector.contract import RefusedError
from retape.collector.tokens import SESSION_SECONDS, Tokens

COOKIE = "retape_session"
PATHS = ("/sign-in", "/sign-out")
_FORM_BYTES = 64 * 1024


def router(tokens: Tokens) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/sign-in")
    def form(request: Request) -> Response:
        return responses.sign_in_form(request, 200, "/")

    @routes.post("/sign-in")
    async def sign_in(request: Request) -> Response:
        fields = await _read_form(request)
        return_to = _own_address(fields.get("return_to", "/"))
        session = tokens.open_session(fields.get("token", "").strip(), time.time())
        if session is None:
            return responses.sign_in_form(request, 401, return_to, wrong=True)
        return _redirect_with_cookie(request, return_to, session, SESSION_SECONDS)

    @routes.post("/sign-out")
    def sign_out(request: Request) -> Response:
        return _redirect_with_cookie(request, "/sign-in", "", 0)

    return routes


async def _read_form(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _FORM_BYTES:
            raise RefusedError(413, "the form is too large.")
    return dict(parse_qsl(body.decode(errors="replace")))


def _own_address(address: str) -> str:
    """`address` if a browser would resolve it to a path of this collector, and otherwise `/`."""
    from_root = re.fullmatch(r"/(?!/)[!-~]*", address) and "\\" not in address
    segments = re.split(r"[?#]", address)[0].split("/")
    return address if from_root and not {".", ".."} & set(map(unquote, segments)) else "/"


def _redirect_with_cookie(request: Request, address: str, value: str, seconds: int) -> Response:
    prefix = forwarding.prefix(request)
    response = Response(None, 303, {"Location": prefix + address, "Cache-Control": "no-store"})
    response.set_cookie(
        COOKIE,
        value,
        max_age=seconds,
        path=prefix or "/",
        secure=forwarding.is_https(request),
        httponly=True,
        samesite="lax",  # Under `strict`, a link from a CI log would ask for the token again.
    )
    return response
