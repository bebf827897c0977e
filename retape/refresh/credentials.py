"""Puts secrets back into a request, but only for a host that the user paired with the secret.

A cassette is untrusted. It names the secrets that a request needs, and cannot grant access to any.
"""

import base64
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from urllib.parse import quote

import attrs

from retape.cassettes import placeholders
from retape.cassettes.errors import RetapeError
from retape.cassettes.http.intake import DEFAULT_PORTS
from retape.cassettes.model import Request
from retape.refresh import values
from retape.refresh.plan import Skipped
from retape.replayer.net import access

# The pattern is stricter than URL parsers, so that no parser can find a different host in a match.
_HOST = r"([a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?"
_URL = re.compile(rf"(https?)://{_HOST}(?=[/?]|\Z)", re.IGNORECASE | re.ASCII)


@attrs.frozen
class Host:
    scheme: str
    name: str
    port: int

    @classmethod
    def of(cls, url: str) -> "Host":
        """The URL's host. Raises Skipped if the URL has a user name or an ambiguous host."""
        match = _URL.match(url)
        if match is None or placeholders.holds(match[0]):
            raise Skipped("its URL is not http(s):// and a plain host, without a user name")
        scheme = match[1].lower()
        return cls(scheme, match[2].lower(), int(match[3] or DEFAULT_PORTS[scheme]))

    def __str__(self) -> str:
        return self.name if self.port == DEFAULT_PORTS[self.scheme] else f"{self.name}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return access.is_loopback(self.name.strip("[]"))


class Credentials:
    def __init__(
        self,
        settings: Mapping[str, Iterable[str]],
        flags: Iterable[str],
        environ: Mapping[str, str],
    ) -> None:
        self._environ = environ
        self._paired: dict[str, set[str]] = {}
        for host, variables in settings.items():
            self._pair(host, variables, f"[refresh.credentials] names {host!r}")
        for flag in flags:
            variable, _, host = flag.partition("=")
            if not re.fullmatch(r"[A-Za-z_]\w*", variable):
                host = ""
            # The error does not quote the flag, which may hold the secret itself by mistake.
            self._pair(host, [variable], "--credential is not VARIABLE=HOST")

    def _pair(self, host: str, variables: Iterable[str], problem: str) -> None:
        if not re.fullmatch(_HOST, host.lower()):
            raise RetapeError(f"{problem}. Give a host as api.example.com or localhost:8080.")
        self._paired.setdefault(host.lower(), set()).update(variables)

    @property
    def variables(self) -> dict[str, str]:
        """The paired variables that are set."""
        paired = set().union(*self._paired.values())
        return {name: self._environ[name] for name in sorted(paired) if self._environ.get(name)}

    def allow(self, issuer: Host, host: Host, name: str) -> None:
        """Raises Skipped unless a value that `issuer` just gave may go to `host`."""
        if issuer != host and not self._paired_keys(host):
            raise Skipped(f"it would send {host} a value from {issuer}; {_advice(name, host)}")

    def filled(
        self, request: Request, issued: Mapping[str, tuple[str, Host]], recorded: Collection[str]
    ) -> Request:
        """`request` with no placeholder left. Raises Skipped.

        `issued` maps a placeholder to its value in this refresh's responses, and the issuing host.
        `recorded` names the secret variables of the recording.
        """
        host = Host.of(request.url)
        wanted: set[str] = set()

        def collect(_: str, text: str) -> str:
            wanted.update(placeholders.ANY.findall(text))
            return text

        values.with_text(request, collect)
        if wanted and host.scheme == "http" and not host.is_loopback:
            raise Skipped("it needs a credential, and none is sent over plain HTTP")
        secrets = {}
        for placeholder in sorted(wanted & issued.keys()):
            secrets[placeholder], issuer = issued[placeholder]
            self.allow(issuer, host, secret_name(placeholder))
        variables = self._assign(wanted - issued.keys(), host, recorded)
        secrets |= {placeholder: self._environ[name] for placeholder, name in variables.items()}

        def fill(place: str, text: str) -> str:
            basic = re.fullmatch(r"(?i)(basic +)(\w+)", text) if place == "header" else None
            if basic and basic[2] in variables:
                return basic[1] + _basic(variables[basic[2]], secrets[basic[2]])
            return placeholders.ANY.sub(lambda match: _escaped(secrets[match[0]], place), text)

        return values.with_text(request, fill)

    def _paired_keys(self, host: Host) -> set[str]:
        """The keys of `_paired` that name `host`, with or without its default port."""
        return {str(host), f"{host.name}:{host.port}"} & self._paired.keys()

    def _assign(self, wanted: set[str], host: Host, recorded: Collection[str]) -> dict[str, str]:
        """The environment variable that fills each placeholder. Raises Skipped."""
        paired = sorted({name for key in self._paired_keys(host) for name in self._paired[key]})
        known = {placeholders.supplied(name): name for name in (*recorded, *paired)}
        named = {p: known.get(placeholders.supplied(secret_name(p))) for p in sorted(wanted)}
        unused = [n for n in paired if self._environ.get(n) and n not in named.values()]
        unnamed = [placeholder for placeholder, name in named.items() if name is None]
        # If one placeholder and one paired variable are left over, they belong together.
        if len(unnamed) == len(unused) == 1 and placeholders.SUPPLIED.fullmatch(unnamed[0]):
            named[unnamed[0]] = unused[0]
        chosen = {}
        for placeholder, name in named.items():
            if name is None:
                name = secret_name(placeholder)
                if not placeholders.SUPPLIED.fullmatch(placeholder):
                    raise Skipped(
                        f"it needs the {name} of a call that was not renewed; renew that too, or "
                        f"set {name} and, {_advice(name, host)}"
                    )
                raise Skipped(f"it needs a credential; set {name} and, {_advice(name, host)}")
            if name not in paired:
                raise Skipped(f"it needs {name}; {_advice(name, host)}")
            if not self._environ.get(name):
                raise Skipped(f"it needs {name}, which is not set")
            chosen[placeholder] = name
        return chosen


def secret_name(placeholder: str) -> str:
    """The name of the variable or field that a placeholder stands for."""
    return (
        re.sub(rf"^{placeholders.MARK}(_\d+)?", "", placeholders.plain(placeholder)).strip("_")
        or "SECRET"
    )


def _advice(name: str, host: Host) -> str:
    return f"if you trust {host} with it, add --credential {shlex.quote(f'{name}={host}')}"


def _escaped(secret: str, place: str) -> str:
    return quote(secret.encode(errors="surrogateescape"), safe=":") if place == "url" else secret


def encoded(secret: str) -> str:
    return base64.b64encode(secret.encode(errors="surrogateescape")).decode()


def _basic(variable: str, secret: str) -> str:
    if ":" in secret:
        return encoded(secret)
    with suppress(ValueError):
        if ":" in base64.b64decode(secret, validate=True).decode():
            return secret
    raise Skipped(f"a cassette keeps no user name for Basic auth; set {variable} to USER:PASSWORD")
