"""The addon that applies `retape serve`'s access control before other addons run."""

import string
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote, urlsplit

from mitmproxy import connection, http

from retape.cassettes.diagnostics import Diagnostics
from retape.proxy.mitm import patches
from retape.proxy.mitm.recorder import headers_of, url_of
from retape.replayer.net.access import AccessControl, RefusedError
from retape.replayer.net.routes import address


class AccessAddon:
    """Refuses a flow by answering or killing it. Later addons skip such flows."""

    def __init__(self, access: AccessControl, diagnostics: Diagnostics) -> None:
        self._access = access
        self._diagnostics = diagnostics
        self._tunnels: dict[str, str] = {}

    def http_connect(self, flow: http.HTTPFlow) -> None:
        with self._refusing(flow):
            if flow.client_conn.id not in self._tunnels:
                label = self._access.connect(headers_of(flow.request.headers))
                self._tunnels[flow.client_conn.id] = label

    def client_disconnected(self, client: connection.Client) -> None:
        self._tunnels.pop(client.id, None)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        with self._refusing(flow):
            request, tunnel = flow.request, self._tunnels.get(flow.client_conn.id)
            if tunnel is None and patches.has_bare_path(request):
                target = quote(request.data.path, safe=string.punctuation)
            else:
                target = url_of(request)
            headers = headers_of(request.headers)
            admitted = self._access.admit(target, headers, tunnel)
            flow.metadata["label"] = admitted.label
            for name in {name for name, _ in headers} - {name for name, _ in admitted.headers}:
                request.headers.pop(name, None)
            if admitted.url != target:
                parts = urlsplit(admitted.url)
                request.scheme = parts.scheme
                request.data.host, request.data.port = address(admitted.url)
                request.path = admitted.url.removeprefix(f"{parts.scheme}://{parts.netloc}")
                request.headers["Host"] = parts.netloc

    @contextmanager
    def _refusing(self, flow: http.HTTPFlow) -> Iterator[None]:
        try:
            yield
        except RefusedError as refusal:
            answer = refusal.response
            flow.response = http.Response.make(answer.status, answer.body, dict(answer.headers))
            self._diagnostics.warn(str(refusal))
        except Exception as fault:  # mitmproxy would log the error and forward the request.
            flow.kill()  # type: ignore[no-untyped-call]
            self._diagnostics.fail("a request was refused", fault)
