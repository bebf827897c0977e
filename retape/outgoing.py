"""The HTTP requests that retape makes on its own account."""

import ssl
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from http.client import HTTPException
from urllib import request as stdlib
from urllib.parse import unquote

import certifi
import urllib3
from urllib3.util import Url, make_headers, parse_url

from retape.cassettes.errors import LimitError, RetapeError
from retape.cassettes.limits import BODY_BYTES
from retape.cassettes.model import Chunk, Headers, Response


class OutgoingError(RetapeError):
    """No whole answer came. The message is a reason, for the caller to say where and what next."""


def send(
    method: str,
    url: str,
    headers: Headers,
    body: bytes,
    environ: Mapping[str, str],
    *,
    timeout_s: float,
    most_bytes: int = BODY_BYTES,
) -> Response:
    """Sends one request, once, and follows no redirect.

    The chunks are as they arrived, with their Content-Encoding still on. Raises OutgoingError on
    a failure or after `timeout_s` in all, and LimitError for a body of more than `most_bytes`.
    """
    timeout_s = min(timeout_s, 86_400)  # Sockets and locks refuse an infinite wait.
    started = time.monotonic()
    late = OutgoingError(f"no whole answer within {timeout_s:g} s")
    answer: Future[Response] = Future()

    def exchange() -> Response:
        with (
            _manager(url, environ) as manager,
            manager.urlopen(
                method,
                url,
                body=body or None,
                headers=urllib3.HTTPHeaderDict(headers),
                timeout=timeout_s,
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            ) as response,
        ):
            chunks, size = [], 0
            while data := response.read1(65_536, decode_content=False):
                elapsed, size = time.monotonic() - started, size + len(data)
                if elapsed > timeout_s:
                    raise late
                if size > most_bytes:
                    raise LimitError(f"the answer is longer than {most_bytes:,} bytes")
                chunks.append(Chunk(data, round(elapsed * 1000)))
            received = tuple(response.headers.items())
            return Response(response.status, response.reason or "", received, tuple(chunks))

    def work() -> None:
        try:
            answer.set_result(exchange())
        except Exception as error:
            answer.set_exception(error)

    # A socket's timeout bounds each read, but not a name lookup or headers that trickle in.
    threading.Thread(target=work, daemon=True).start()
    try:
        return answer.result(timeout_s)
    except (TimeoutError, urllib3.exceptions.ReadTimeoutError):
        raise late from None
    except (urllib3.exceptions.HTTPError, HTTPException, OSError) as error:
        raise OutgoingError(_reason(error)) from None
    except ValueError:  # Its text would quote the value, which may be a key.
        raise OutgoingError("the URL or a header holds a character that HTTP forbids") from None


def _manager(url: str, environ: Mapping[str, str]) -> urllib3.PoolManager:
    target = _parsed(url, "the URL")
    proxy = _proxy(target, environ)
    trust = _trust(environ) if "https" in (target.scheme, proxy and proxy.scheme) else None
    if proxy is None:
        return urllib3.PoolManager(ssl_context=trust)
    return urllib3.ProxyManager(
        proxy._replace(auth=None).url,
        proxy_headers=make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth)),
        proxy_ssl_context=trust,
        ssl_context=trust,
    )


def _parsed(url: str, what: str) -> Url:
    try:
        parsed = parse_url(url)
    except ValueError:
        parsed = Url()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise OutgoingError(f"{what} should be http:// or https:// and a host")
    return parsed


def _proxy(target: Url, environ: Mapping[str, str]) -> Url | None:
    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.upper(), "")

    proxy = variable(f"{target.scheme}_proxy") or variable("all_proxy")
    exempt = {"no": variable("no_proxy")}
    bypass = stdlib.proxy_bypass_environment  # type: ignore[attr-defined]
    if (
        not proxy
        or bypass(target.netloc, exempt)
        or bypass((target.host or "").strip("[]"), exempt)
    ):
        return None
    return _parsed(proxy if "://" in proxy else f"http://{proxy}", "the proxy variable")


def _trust(environ: Mapping[str, str]) -> ssl.SSLContext:
    file = environ.get("SSL_CERT_FILE") or certifi.where()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(file, environ.get("SSL_CERT_DIR") or None)
    except OSError:
        raise OutgoingError(f"SSL_CERT_FILE ({file}) is not a file of certificates") from None
    return context


def _reason(error: BaseException) -> str:
    """The innermost error's words. urllib3 wraps them in the addresses of its own objects."""
    while inner := error.__cause__ or next(
        (arg for arg in error.args if isinstance(arg, BaseException)), None
    ):
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
