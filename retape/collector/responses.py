"""Builds the collector's pages and errors: HTML for a browser, and JSON for a program."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from retape.collector import forwarding
from retape.collector.contract import RefusedError
from retape.pages import rendering, site

# Recorded text cannot match either of these, because the templates escape its quotes and brackets.
_LINK_FROM_ROOT = re.compile(r'( (?:href|action|formaction)=")(?=/)')
_END_OF_HEADER = "</header>"


def is_browser(request: Request) -> bool:
    # Some HTTP libraries ask for text/html by default, but only browsers ask for XHTML too.
    in_api = request.scope["path"].startswith("/v1/")
    wanted = "application/xhtml+xml" if in_api else "text/html"
    return wanted in request.headers.get("accept", "")


def html(request: Request, status: int, text: str, headers: Mapping[str, str]) -> Response:
    """Serves a page whose links start at `/`, and moves those links under the proxy's prefix."""
    text = _LINK_FROM_ROOT.sub(rf"\g<1>{forwarding.prefix(request)}", text)
    # Under `no-referrer`, a form is sent with `Origin: null`, which counts as another site.
    own = {"Referrer-Policy": "same-origin", "Cache-Control": "no-store"}
    return Response(text, status, {**headers, **own}, "text/html")


def page(request: Request, shared: site.Page) -> Response:
    """Serves one of the pages that `retape ui` has too, with the collector's links added."""
    links = rendering.render("collector_links", signed_in=request.state.signed_in)
    text = shared.body.decode().replace(_END_OF_HEADER, links + _END_OF_HEADER, 1)
    return html(request, shared.status, text, shared.headers)


def sign_in_form(request: Request, status: int, return_to: str, wrong: bool = False) -> Response:
    text = rendering.render("sign_in", return_to=return_to, wrong=wrong)
    # A Basic challenge would make the browser cover the form with its own dialog.
    challenge = {"WWW-Authenticate": 'Bearer realm="retape"'} if status == 401 else {}
    return html(request, status, text, site.refusal(status, "").headers | challenge)


def error(request: Request, refusal: RefusedError) -> Response:
    message, status = str(refusal), refusal.status
    if not is_browser(request):
        challenge = {"WWW-Authenticate": 'Basic realm="retape"'} if status == 401 else None
        return JSONResponse({"error": message, "line": refusal.line}, status, challenge)
    if status == 401:
        return sign_in_form(request, 401, _address(request), "authorization" in request.headers)
    return page(request, site.refusal(status, message[:1].upper() + message[1:]))


def _address(request: Request) -> str:
    path, query = request.scope["raw_path"], request.scope["query_string"]
    return quote(path + (query and b"?" + query), safe="/?&=%+:,;@")
