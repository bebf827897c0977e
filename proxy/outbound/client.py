"""retape's own HTTP client."""

import ssl
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from http.client import HTTPException
from urllib.parse import SplitResult

import attrs
import urllib3
from urllib3.util import Url, parse_url

from retape.cassettes.errors import LimitError, RetapeError
from retape.cassettes.limits import BODY_BYTES
from retape.cassettes.model import Chunk, Headers, Response
from retape.proxy.outbound import policy
from retape.proxy.outbound.policy import OutboundPolicy
from retape.replayer.net.routes import Address


class OutboundError(RetapeError):
    """No complete response arrived. The message is only the reason; callers add the context."""


class Client:
    """Sends each request once, follows no redirect, and keeps connections open. Thread-safe."""

    def __init__(self, outbound: OutboundPolicy) -> None:
        self._outbound = outbound
        self._managers: dict[
            tuple[ssl.SSLContext | None, SplitResult | None], urllib3.PoolManager
        ] = {}

    @contextmanager
    def stream(
        self, method: str, url: str, headers: Headers, body: bytes, timeout_s: float | None = None
    ) -> Iterator[tuple[Response, Iterator[Chunk]]]:
        """The response without its body, and its chunks as they arrive, still encoded.

        `timeout_s` bounds each read. Any failure of the exchange is an OutboundError.
        """
        started = time.monotonic()
        with _as_outgoing_error():
            scheme, host, port = _destination(url)
            trust = self._outbound.context_for(host, port) if scheme == "https" else None
        target = Address(host.strip("[]"), port)
        with _as_outgoing_error(lambda reason: self._outbound.explain(reason, target)):
            route = trust, self._outbound.proxy(scheme, host, port)
            if route not in self._managers:
                self._managers[route] = _manager(*route, self._outbound)
            response = self._managers[route].urlopen(
                method,
                url,
                body=body or None,
                headers=urllib3.HTTPHeaderDict(headers),
                timeout=timeout_s,
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )

        def chunks() -> Iterator[Chunk]:
            with _as_outgoing_error():
                while data := response.read1(65_536, decode_content=False):
                    yield Chunk(data, round((time.monotonic() - started) * 1000))
                response.release_conn()

        with response:
            received = tuple(response.headers.items())
            yield Response(response.status, response.reason or "", received), chunks()

    def send(
        self,
        method: str,
        url: str,
        headers: Headers,
        body: bytes,
        *,
        timeout_s: float,
        max_bytes: int = BODY_BYTES,
    ) -> Response:
        """The whole response, its chunks still encoded.

        Raises OutboundError on a failure or after `timeout_s` in all, and LimitError for a body of
        more than `max_bytes`.
        """
        timeout_s = min(timeout_s, 86_400)  # Sockets and locks refuse an infinite wait.
        timed_out = OutboundError(f"no whole answer within {timeout_s:g} s")
        answer: Future[Response] = Future()

        def work() -> None:
            try:
                # One second longer, so that the overall deadline reports a silent server.
                with self.stream(method, url, headers, body, timeout_s + 1) as (head, arriving):
                    chunks, size = [], 0
                    for chunk in arriving:
                        size += len(chunk.data)
                        if chunk.at_ms > timeout_s * 1000:
                            raise timed_out
                        if size > max_bytes:
                            raise LimitError(f"the answer is longer than {max_bytes:,} bytes")
                        chunks.append(chunk)
                answer.set_result(attrs.evolve(head, chunks=tuple(chunks)))
            except Exception as error:
                answer.set_exception(error)

        # A socket's timeout bounds each read, but not a name lookup or headers that trickle in.
        threading.Thread(target=work, daemon=True).start()
        try:
            return answer.result(timeout_s)
        except TimeoutError:
            raise timed_out from None


@contextmanager
def _as_outgoing_error(explain: Callable[[str], str] = str) -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, HTTPException, OSError) as error:
        raise OutboundError(explain(_reason(error))) from None
    except RetapeError as error:  # The outbound policy cannot be followed.
        raise OutboundError(str(error).rstrip(".")) from None
    except ValueError:  # The error's text may quote an API key.
        raise OutboundError("the URL or a header holds a character that HTTP forbids") from None


def _manager(
    trust: ssl.SSLContext | None, proxy: SplitResult | None, outbound: OutboundPolicy
) -> urllib3.PoolManager:
    if proxy is None:
        return urllib3.PoolManager(maxsize=16, ssl_context=trust)
    proxy_trust = outbound.tls_context if proxy.scheme == "https" else None
    return urllib3.ProxyManager(
        f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}",
        proxy_headers={name.decode(): value.decode() for name, value in policy.credentials(proxy)},
        maxsize=16,
        proxy_ssl_context=proxy_trust,
        ssl_context=trust or proxy_trust,
    )


def _destination(url: str) -> tuple[str, str, int]:
    try:
        parsed = parse_url(url)
    except ValueError:
        parsed = Url()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise OutboundError("the URL should be http:// or https:// and a host")
    return parsed.scheme, parsed.host, parsed.port or (443 if parsed.scheme == "https" else 80)


def _reason(error: BaseException) -> str:
    """The innermost error's message, without the object addresses that urllib3 adds."""
    while inner := error.__cause__ or next(
        (arg for arg in error.args if isinstance(arg, BaseException)), None
    ):
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
