"""Builds the collector's pages and errors: HTML for a browser, and JSON for a program."""

from contextlib import AbstractContextManager
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from retape.collector import forwarding
from retape.collector.contract import RefusedError
from retape.pages import links, rendering, site

# Under the pages' own `no-referrer`, a form is sent with `Origin: null`, which is another site.
_HEADERS = site.HEADERS | {"Referrer-Policy": "same-origin"}


def is_browser(request: Request) -> bool:
    # Some HTTP libraries ask for text/html by default, but only browsers ask for XHTML too.
    in_api = request.scope["path"].startswith("/v1/")
    wanted = "application/xhtml+xml" if in_api else "text/html"
    return wanted in request.headers.get("accept", "")


def page(request: Request, shared: site.Page) -> Response:
    """Serves one of the pages that `retape ui` has too, with the collector's links added."""
    with _links_under_prefix(request):
        added = rendering.render("collector_links", signed_in=request.state.signed_in)
    text = shared.body.decode().replace("</header>", f"{added}</header>", 1)
    return Response(text, shared.status, _HEADERS)


def sign_in_form(request: Request, status: int, return_to: str, wrong: bool = False) -> Response:
    with _links_under_prefix(request):
        text = rendering.render("sign_in", return_to=return_to, wrong=wrong)
    # A Basic challenge would make the browser cover the form with its own dialog.
    challenge = {"WWW-Authenticate": 'Bearer realm="retape"'} if status == 401 else {}
    return Response(text, status, _HEADERS | challenge)


def error(request: Request, refusal: RefusedError) -> Response:
    message, status = str(refusal), refusal.status
    if not is_browser(request):
        challenge = {"WWW-Authenticate": 'Basic realm="retape"'} if status == 401 else None
        return JSONResponse({"error": message, "line": refusal.line}, status, challenge)
    if status == 401:
        return sign_in_form(request, 401, _address(request), "authorization" in request.headers)
    with _links_under_prefix(request):
        return page(request, site.refusal(status, message[:1].upper() + message[1:]))


def _links_under_prefix(request: Request) -> AbstractContextManager[None]:
    return links.starting_with(f"{forwarding.prefix(request)}/")


def _address(request: Request) -> str:
    path, query = request.scope["raw_path"], request.scope["query_string"]
    return quote(path + (query and b"?" + query), safe="/?&=%+:,;@")
