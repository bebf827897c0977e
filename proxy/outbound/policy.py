"""The proxy and the certificates for every outbound connection.

mitmproxy, the tunnel and the HTTP client share this policy. The policy follows the user's
environment, so that retape can reach every host that the agent could.
"""

import base64
import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from retape.cassettes.errors import RetapeError
from retape.cassettes.settings import matches_glob
from retape.proxy.agent import environment
from retape.proxy.outbound import no_proxy, tls
from retape.replayer.net.routes import Address

PROXY_HEADERS = frozenset({"proxy-authorization", "proxy-connection"})
"""Addressed to retape's proxy, and never forwarded."""


class OutboundPolicy:
    def __init__(
        self,
        environ: Mapping[str, str],
        folder: Path | None = None,
        certificates: Mapping[str, str] | None = None,
    ) -> None:
        """`certificates` is the setting `client_certificates`.

        Relative paths start at `folder`, by default the current directory.
        """
        self._environ = dict(environ)
        self._folder = folder or Path.cwd()
        self._certificates = dict(certificates or {})
        self._contexts: dict[str, ssl.SSLContext] = {}

    @cached_property
    def proxies(self) -> dict[str, SplitResult]:
        """The user's proxy for each scheme. Raises RetapeError for a non-HTTP proxy."""
        return {
            scheme: _parse(value)
            for scheme in ("http", "https")
            if (value := self._variable(f"{scheme}_proxy") or self._variable("all_proxy"))
        }

    def proxy(self, scheme: str, host: str, port: int) -> SplitResult | None:
        """The proxy to go through; None when there is none, or NO_PROXY names the host."""
        proxy = self.proxies.get(scheme)
        return None if proxy and no_proxy.covers(self._variable("no_proxy"), host, port) else proxy

    def certificate(self, host: str, port: int) -> Path | None:
        """The file of the client certificate for an origin, if the settings give one."""
        entry = self._certificate_entry(host, port)
        return self._folder / self._certificates[entry] if entry else None

    def check_certificates(self) -> None:
        """Raises RetapeError if a client certificate cannot be used."""
        for entry, file in self._certificates.items():
            tls.load_certificate(tls.Context(ssl.PROTOCOL_TLS_CLIENT), self._folder / file, entry)

    def context_for(self, host: str, port: int) -> ssl.SSLContext:
        """As `tls_context`, with the origin's client certificate if it has one."""
        if not (entry := self._certificate_entry(host, port)):
            return self.tls_context
        if entry not in self._contexts:
            context = self._new_context()
            tls.load_certificate(context, self._folder / self._certificates[entry], entry)
            self._contexts[entry] = context
        return self._contexts[entry]

    def _certificate_entry(self, host: str, port: int) -> str | None:
        """The most exact entry: one without a wildcard, and then one with a port."""
        host = host.strip("[]").rstrip(".").lower()
        host = f"[{host}]" if ":" in host else host
        found = [
            entry
            for name in (f"{host}:{port}", host)
            for entry in self._certificates
            if matches_glob(entry.lower(), name)
        ]
        return min(found, key=lambda entry: "*" in entry, default=None)

    @cached_property
    def ca_files(self) -> list[str]:
        """The CA files that any of the agent's clients would trust."""
        folders = self._environ.get("SSL_CERT_DIR", "").split(os.pathsep)
        files: list[Path] = []
        for name in filter(None, (*environment.trusted_bundles(self._environ), *folders)):
            path = self._folder / name
            # In a folder, OpenSSL reads only the files that are named by their subject's hash.
            files += sorted(path.glob("????????.[0-9]")) if path.is_dir() else [path]
        return list(dict.fromkeys(os.path.realpath(file) for file in files if file.is_file()))

    @cached_property
    def tls_context(self) -> ssl.SSLContext:
        """Verifies a server against `ca_files`. Raises RetapeError if they hold no certificate."""
        return self._new_context()

    def _new_context(self) -> ssl.SSLContext:
        context = tls.Context(ssl.PROTOCOL_TLS_CLIENT)
        for file in self.ca_files:
            with suppress(OSError):  # An unusable file must not block the other files.
                context.load_verify_locations(file)
        if not context.cert_store_stats()["x509"]:
            self.check_ca_files()
            named = self._environ.get("SSL_CERT_FILE")
            raise RetapeError(f"SSL_CERT_FILE ({named}) is not a file of certificates")
        return context

    def check_ca_files(self) -> None:
        """Raises RetapeError if one of `ca_files` cannot be used. It is slow, as it loads each."""
        if self._ca_problem:
            raise RetapeError(f"the CA file {self._ca_problem}.")

    @cached_property
    def _ca_problem(self) -> str | None:
        for file in map(Path, self.ca_files):
            if problem := tls.ca_file_problem(file):
                return f"{file.name} {problem}"  # A cassette may hold this text, so no folder.
        return None

    def explain(self, reason: str, target: Address, asked: bool = False) -> str:
        """Why TLS to `target` failed. `asked` means that the origin asked for a certificate."""
        if "certificate verify failed" in reason.lower() and self._ca_problem:
            return f"{reason}. The CA file {self._ca_problem}"
        return tls.explain(reason, target, self.certificate(*target), asked)

    def _variable(self, name: str) -> str:
        return self._environ.get(name) or self._environ.get(name.upper()) or ""


def location(proxy: SplitResult) -> tuple[str, int]:
    return proxy.hostname or "", proxy.port or (443 if proxy.scheme == "https" else 80)


def credentials(proxy: SplitResult) -> list[tuple[bytes, bytes]]:
    """The Proxy-Authorization header, if the proxy's URL has a user name."""
    if not proxy.username:
        return []
    pair = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair))]


def _parse(value: str) -> SplitResult:
    try:
        proxy = urlsplit(value if "://" in value else f"http://{value}")
        if proxy.scheme in ("http", "https") and proxy.hostname and proxy.port != 0:
            return proxy
    except ValueError:
        pass
    raise RetapeError(
        "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http:// or https:// URL, and retape can "
        "chain to no other kind. Correct it or unset it."
    )
