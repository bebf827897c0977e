"""TLS to an origin: client certificates, the handshake's time limit, and the causes of failures."""

import re
import socket
import ssl
from pathlib import Path
from typing import Any, NoReturn

from retape.cassettes.errors import RetapeError
from retape.replayer.net.routes import Address

HANDSHAKE_S = 15
STALLED = (
    f"the TLS handshake did not finish within {HANDSHAKE_S} s. If that port does not speak TLS, "
    "use http://"
)

_ABOUT_CERTIFICATE = re.compile(
    r"alert (certificate (required|unknown|expired|revoked)|(bad|unsupported) certificate"
    r"|unknown ca)"
)
_ENDED = re.compile(r"alert|closed|EOF|reset by peer|Broken pipe")


class Context(ssl.SSLContext):
    """Limits the time of a handshake, and not that of the reads that follow."""

    def wrap_socket(self, sock: socket.socket, *args: Any, **options: Any) -> ssl.SSLSocket:
        timeout_s = sock.gettimeout()
        sock.settimeout(min(timeout_s or HANDSHAKE_S, HANDSHAKE_S))
        try:
            secure = super().wrap_socket(sock, *args, **options)
        except TimeoutError:
            if timeout_s and timeout_s < HANDSHAKE_S:
                raise
            raise ConnectionError(STALLED) from None
        secure.settimeout(timeout_s)
        return secure


def load_certificate(context: ssl.SSLContext, file: Path, entry: str) -> None:
    """Raises RetapeError, and never asks for a passphrase."""

    def refuse(problem: str) -> NoReturn:
        raise RetapeError(
            f'the client certificate for "{entry}", {file}, {problem}. client_certificates under '
            "[network] needs one PEM file with the certificate and its unencrypted key."
        ) from None

    try:
        if file.exists() and not file.is_file():
            refuse("is not a file")
        context.load_cert_chain(file, password=lambda: refuse("has an encrypted key"))
    except ssl.SSLError as error:
        mismatch = error.reason == "KEY_VALUES_MISMATCH"
        refuse("has another certificate's key" if mismatch else "lacks a certificate or a key")
    except (OSError, ValueError) as error:
        refuse(f"cannot be read ({getattr(error, 'strerror', None) or error})")


def explain(reason: str, target: Address, certificate: Path | None, asked: bool = False) -> str:
    """`reason` with its likely cause. `asked` means that the origin asked for a certificate."""
    if "no application protocol" in reason:
        return "the origin refuses HTTP/1.1. It may speak HTTP/2 alone, which retape cannot record"
    if _ABOUT_CERTIFICATE.search(reason) or (asked and _ENDED.search(reason)):
        verb = "asked for"
    elif "alert handshake failure" in reason or "EOF occurred in violation" in reason:
        verb = "may want"
    else:
        return reason
    alert = re.search(r"alert [a-z ]+[a-z]", reason)
    reason = f"TLS {alert[0]}" if alert else reason
    if certificate:
        return (
            f"{reason}: the origin may have refused the client certificate {certificate.name}. "
            "Check client_certificates under [network]"
        )
    return (
        f"{reason}: the origin {verb} a client certificate, and got none. Add client_certificates "
        f'= {{ "{target}" = "client.pem" }} under [network]'
    )
