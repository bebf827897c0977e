"""The environment that sends an agent's traffic through retape."""

import os
import re
from collections.abc import Collection, Mapping
from functools import cache

from retape import startup
from retape.cassettes import placeholders
from retape.cassettes.files.outline import Outline
from retape.proxy.agent import other_clients
from retape.replayer.net.authority import Authority
from retape.startup import lazy_pattern

_PROXY_VARS = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_BYPASS_VARS = ("no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY")
_CA_VARS = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "HTTPLIB2_CA_CERTS",
)
_NODE_CA_VAR = "NODE_EXTRA_CA_CERTS"
_SHIMS = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "shims")

_SECRET = lazy_pattern(
    r"(API)?KEY|TOKEN|SECRET|(PG)?PASS(WORD|WD|PHRASE)?|AUTH(ORIZATION)?|CREDENTIALS?"
    r"|PAT|JWT|BEARER|COOKIE|DSN"
)
_UNSAFE_ENDINGS = {"COMMAND", "CMD", "HELPER", "PATH", "FILE", "DIR", "SOCK", "URL", "PROXY"}


def overrides(
    environ: Mapping[str, str],
    url: str,
    authority: Authority,
    shims: bool = True,
    offline: bool = False,
) -> dict[str, str | None]:
    """The variables to set so that clients use the proxy at `url`; None for those to remove.

    `offline` promises that no HTTP will reach a public host.
    """
    changes: dict[str, str | None] = dict.fromkeys(_BYPASS_VARS)
    changes |= dict.fromkeys(_PROXY_VARS, url)
    # Each bundle keeps its certificates, for TLS that bypasses the proxy, such as a database's.
    default = _default_bundle(environ)
    bundle = cache(authority.bundle)  # Most of the variables name the same file.
    for name in _CA_VARS:
        own = environ.get(name) or default
        # Loading the public roots costs a client more than a whole replayed call.
        needless = offline and name != "SSL_CERT_FILE" and _is_public_roots(own)
        changes[name] = str(authority.certificate if needless else bundle((own,)))
    changes[_NODE_CA_VAR] = str(authority.bundle([environ.get(_NODE_CA_VAR, "")]))
    changes["NODE_USE_ENV_PROXY"] = "1"
    changes |= other_clients.wget(environ, authority)
    # With shims off these are removed, or an enclosing run's shims would bypass this proxy.
    changes["RETAPE_SHIM_PROXY"] = url if shims else None
    changes["RETAPE_SHIM_CA"] = str(authority.certificate) if shims else None
    if shims:
        changes |= _shim_loaders(environ) | other_clients.ruby(environ)
    return changes


def _is_public_roots(file: str) -> bool:
    return os.path.isfile(file) and os.path.getsize(file) > 100_000


def hash_seed(environ: Mapping[str, str]) -> dict[str, str]:
    """PYTHONHASHSEED for a recording: the user's value, or else a random seed."""
    if (seed := environ.get("PYTHONHASHSEED", "")) not in ("random", ""):
        return {"PYTHONHASHSEED": seed}
    return {"PYTHONHASHSEED": str(int.from_bytes(os.urandom(4)))}


def _shim_loaders(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that make Python and Node load the shims before the user's code."""
    folder = os.path.join(_SHIMS, "python")
    path = environ["PYTHONPATH"].split(os.pathsep) if environ.get("PYTHONPATH") else []
    script = re.sub(r'["\\]', r"\\\g<0>", os.path.join(_SHIMS, "node.cjs"))
    preload = f'--require "{script}"'
    options = environ.get("NODE_OPTIONS", "")
    return {
        "PYTHONPATH": os.pathsep.join([folder, *(entry for entry in path if entry != folder)]),
        "NODE_OPTIONS": options if preload in options else f"{preload} {options}".rstrip(),
    }


def with_changes(environ: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**environ, **changes}.items() if value is not None}


def trusted_bundles(environ: Mapping[str, str]) -> list[str]:
    """The CA files that the agent would trust without retape."""
    names = (*_CA_VARS, _NODE_CA_VAR)
    return [_default_bundle(environ), *(environ.get(name, "") for name in names)]


def replay_variables(
    environ: Mapping[str, str], cassette: Outline, listed: Collection[str] = ()
) -> dict[str, str]:
    """The recorded hash seed, and a placeholder for each secret that is unset or was sent.

    SDKs then start without keys, and a client that escapes the proxy cannot spend money.
    `listed` are the variables that the user's own settings call secret.
    """
    names, seed = cassette.header.get("secrets"), str(cassette.header.get("hash_seed"))
    valid = re.fullmatch(r"[0-9]{1,10}", seed) and int(seed) < 2**32
    changes = {"PYTHONHASHSEED": seed} if valid else {}
    shapes = cassette.outcome.get("shapes")
    for name in names if isinstance(names, list) else ():
        if isinstance(name, str) and _is_secret_name(name, listed):
            shape = shapes.get(name) if isinstance(shapes, dict) else None
            if placeholders.supplied(name) in cassette.placeholders or not environ.get(name):
                changes[name] = placeholders.for_variable(name, shape)
    return changes


def private_key_note(cassette: Outline | None) -> str | None:
    """Explains why an agent that loads a private key fails in a replay of `cassette`."""
    if cassette is None:
        return None
    shapes = cassette.outcome.get("shapes")
    variables = shapes.items() if isinstance(shapes, dict) else ()
    sources = [
        f"the variable {name}"
        for name, shape in variables
        if shape == placeholders.PRIVATE_KEY and name.isidentifier()
    ]
    if any(re.fullmatch(r"__REDACTED_\d+_PRIVATE_KEY__", text) for text in cassette.placeholders):
        sources.append("a response")
    if not sources:
        return None
    return (
        f"The recording had a private key in {' and in '.join(sources)}. The cassette holds a "
        "placeholder, which cannot be loaded as a key. If the agent failed on it, set a throwaway "
        "key in the variable, or record with a throwaway key and name its field in `redact.keep`."
    )


def _is_secret_name(name: str, listed: Collection[str]) -> bool:
    """`name` comes from a cassette, which must not be able to set PATH or GIT_SSH_COMMAND."""
    words = placeholders.words(name)
    if not name.isidentifier() or not words:
        return False
    if any("".join(words) == "".join(placeholders.words(own)) for own in listed):
        return True
    return any(map(_SECRET.fullmatch, words)) and words[-1] not in _UNSAFE_ENDINGS


def _default_bundle(environ: Mapping[str, str]) -> str:
    if environ.get("SSL_CERT_FILE"):
        return environ["SSL_CERT_FILE"]
    system: str = startup.openssl.get_default_verify_paths()[1]
    return system if os.path.isfile(system) else startup.certifi.where()
