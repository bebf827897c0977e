"""TLS to an origin: client certificates, the handshake's time limit, and the causes of failures."""

import re
import socket
import ssl
from contextlib import suppress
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
_BEGIN = rb"-----BEGIN [A-Z0-9 ]+-----"
# The ways of saving PEM that OpenSSL skips or refuses without saying why. The first match counts.
_PEM_MISTAKES = {
    rb"-\0B\0E\0G\0I\0N\0": "is in UTF-16. Save it as UTF-8",
    rb"\A0[\x80-\x84]": "is binary (DER or PKCS #12). Convert it to PEM",
    rb"-----\r+[^\r\n]": "has lines that end in CR alone. Save it with LF or CRLF line ends",
    rb"[^\n\xbf]%b|%b[ \t]*\S" % (_BEGIN, _BEGIN): (
        "has an indent or other text on a -----BEGIN line. Put each marker alone on its line"
    ),
    _BEGIN + rb"[ \t\r]*\n[ \t\r]*\n": "has a blank line after -----BEGIN. Remove the blank lines",
}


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
        if error.reason == "KEY_VALUES_MISMATCH":
            refuse("has another certificate's key")
        refuse(_pem_mistake(file) or "lacks a certificate or a key")
    except (OSError, ValueError) as error:
        refuse(f"cannot be read ({getattr(error, 'strerror', None) or error})")


def ca_file_problem(file: Path) -> str | None:
    """Why OpenSSL does not read every certificate in `file`, as a predicate. None if it does."""
    if mistake := _pem_mistake(file):
        return mistake
    try:
        Context(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
    except ssl.SSLError:
        return "holds no certificate, or a damaged one"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    return None


def _pem_mistake(file: Path) -> str | None:
    with suppress(OSError):
        data = file.read_bytes()
        return next((text for shape, text in _PEM_MISTAKES.items() if re.search(shape, data)), None)
    return None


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
