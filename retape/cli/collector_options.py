"""The --collector option, with which a command sends its run to a collector or reads from one."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import click

from retape import startup
from retape.cassettes.errors import RetapeError
from retape.cli import output

TOKEN_VARIABLE = "RETAPE_COLLECTOR_TOKEN"
_COLLECTOR_PACKAGES = ("alembic", "fastapi", "jinja2", "sqlalchemy", "uvicorn")


def require_collector_extra() -> None:
    if not all(map(find_spec, _COLLECTOR_PACKAGES)):
        raise RetapeError(
            "the collector needs more packages. "
            "In retape's clone, run: pipx install -f '.[collector]'"
        )


def checked_url(url: str | None) -> str | None:
    if url is None:
        return None
    try:
        parts = startup.urls.urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[^!-~]|[@?#]", url):
        raise RetapeError(
            "--collector should be a URL such as http://127.0.0.1:8410, with no query or "
            f"password. A token goes in {TOKEN_VARIABLE}."
        )
    return url.rstrip("/")


def checked_token(token: str) -> str:
    if token and not re.fullmatch(r"[!-~]{16,}", token):
        raise RetapeError(
            "the collector's token should be 16 or more ASCII characters, with no space. "
            "`openssl rand -hex 16` makes one."
        )
    return token


def collector_options[F: Callable[..., object]](
    purpose: str, *token_flags: str
) -> Callable[[F], F]:
    """--collector and its token. Both are checked before an agent runs."""

    def token_if_needed(context: click.Context, _: click.Parameter, token: str) -> str:
        return checked_token(token.strip()) if context.params.get("collector") else token.strip()

    url = click.option(
        "--collector",
        metavar="URL",
        is_eager=True,
        callback=lambda _, __, url: checked_url(url),
        help=purpose,
    )
    token = click.option(
        *token_flags,
        "--collector-token",
        "collector_token",
        envvar=TOKEN_VARIABLE,
        default="",
        metavar="TOKEN",
        callback=token_if_needed,
        help=f"The collector's token. Better in {TOKEN_VARIABLE}.",
    )
    return lambda command: url(token(command))


@contextmanager
def shipping(url: str | None, token: str) -> Iterator[Callable[[str], None]]:
    """Gives a function that sends a stored run by its id, if there is a collector."""
    if url is None:
        yield lambda _: None
        return
    collector = startup.shipping.connect(url, token)
    with startup.shipping.background(collector, lambda text: output.warn([text])) as ship:
        yield ship
