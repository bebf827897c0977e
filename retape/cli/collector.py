"""The collector, and the ways to send runs to it."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from retape.cassettes.errors import RetapeError
from retape.cli import output
from retape.reports.text import count, plain

if TYPE_CHECKING:
    from retape.collector.client import Collector

_TOKEN_VARIABLE = "RETAPE_COLLECTOR_TOKEN"
_EXTRA = ("alembic", "fastapi", "jinja2", "sqlalchemy", "uvicorn")


def _checked_url(url: str | None) -> str | None:
    if url is None:
        return None
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[^!-~]|[@?#]", url):
        raise RetapeError(
            "--collector should be a URL such as http://127.0.0.1:8410, with no query or "
            f"password. A token goes in {_TOKEN_VARIABLE}."
        )
    return url.rstrip("/")


def _checked_token(token: str) -> str:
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
        return _checked_token(token.strip()) if context.params.get("collector") else token.strip()

    url = click.option(
        "--collector",
        metavar="URL",
        is_eager=True,
        callback=lambda _, __, url: _checked_url(url),
        help=purpose,
    )
    token = click.option(
        *token_flags,
        "--collector-token",
        "collector_token",
        envvar=_TOKEN_VARIABLE,
        default="",
        metavar="TOKEN",
        callback=token_if_needed,
        help=f"The collector's token. Better in {_TOKEN_VARIABLE}.",
    )
    return lambda command: url(token(command))


def connect(url: str, token: str) -> "Collector":
    from retape.collector.client import Collector

    return Collector(url, token, os.environ)


@contextmanager
def shipping(url: str | None, token: str) -> Iterator[Callable[[str], None]]:
    """Gives a function that ships a stored run by its id, if there is a collector."""
    if url is None:
        yield lambda _: None
        return
    from retape.collector.shipping import background

    with background(connect(url, token), lambda text: output.warn([text])) as ship:
        yield ship


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8410, show_default=True, help="0: a free one."
)
@click.option("--host", default="127.0.0.1", help="Where to listen. Beyond loopback, set a token.")
@click.option(
    "--db",
    metavar="URL",
    envvar="RETAPE_COLLECTOR_DB",
    help="A SQLite file, or postgresql://USER@HOST/NAME. By default, .retape/collector.db.",
)
@click.option("--token", envvar=_TOKEN_VARIABLE, default="", help="Admit only those who have it.")
def collector(port: int, host: str, db: str | None, token: str) -> None:
    """Store the traces that a team sends, and serve an API and pages to compare them.

    The token may be in RETAPE_COLLECTOR_TOKEN, and the database in RETAPE_COLLECTOR_DB.

    \b
    Example:
      retape collector --port 8410
    """
    from importlib.util import find_spec

    from retape import config
    from retape.history import store
    from retape.proxy.agent import process
    from retape.replayer.net.access import is_loopback
    from retape.replayer.net.routes import Address

    token = _checked_token(token.strip())
    if not token and not is_loopback(host):
        raise RetapeError(
            f"--host {host!r} is beyond loopback, where anyone could read and delete runs. "
            f"Set {_TOKEN_VARIABLE} or --token."
        )
    if not all(map(find_spec, _EXTRA)):
        raise RetapeError(
            "the collector needs more packages. Install them with: pip install 'retape[collector]'"
        )
    from retape.collector import app, connection
    from retape.collector.database import Database

    settings = config.load()
    if not db:
        store.prepare()
    with process.listen(port, host) as listener:
        engine = connection.open_engine(db or str(store.FOLDER.parent / "collector.db"))
        application = app.create(Database(engine), settings, token)
        address = Address(*listener.getsockname()[:2])
        output.say(plain(f"collecting at http://{address} into {connection.describe(engine.url)}"))
        app.serve(application, listener)


@click.command()
@click.argument("names", metavar="[RUN]...", nargs=-1)
@collector_options(
    "Where to send. With no RUN, by default where each run was meant to go.", "--token"
)
@click.option("--all", "everything", is_flag=True, help="Send every run in .retape/runs.")
def push(
    names: tuple[str, ...], collector: str | None, collector_token: str, everything: bool
) -> None:
    """Send runs to a collector; by default, those that --collector could not deliver.

    RUN is a cassette's name, a cassette or trace file, a run id, or `last`. Sending a run again
    is harmless.

    \b
    Example:
      retape push last --collector http://127.0.0.1:8410
    """
    from functools import cache

    from retape import config
    from retape.cassettes.traces.steps import Run
    from retape.collector import shipping
    from retape.collector.client import UnavailableError
    from retape.history import store

    jobs: list[tuple[str | Run, str, str]] = []
    if not (names or everything):
        jobs = [(run_id, "", collector or url) for run_id, url in shipping.unsent().items()]
    elif collector is None:
        raise RetapeError("push does not know where to send these. Add --collector URL.")
    else:
        settings = config.load()
        jobs = [(run, name, collector) for name in names for run in shipping.named(name, settings)]
        if everything:
            jobs += [(about["run_id"], "", collector) for about in reversed(store.listing())]
    if not jobs:
        output.say("Nothing is waiting to be sent. Name a run, or use --all.")
        return

    reach = cache(lambda url: connect(_checked_url(url) or url, collector_token))
    sent, new, down = 0, 0, set()
    for run, name, url in jobs:
        if url in down:
            continue
        try:
            if isinstance(run, str):
                new += shipping.send_stored(reach(url), run)
            else:
                new += reach(url).send(run, name)
            sent += 1
        except RetapeError as error:
            if isinstance(error, UnavailableError):
                down.add(url)
            run_id = run if isinstance(run, str) else run.id
            output.say(plain(f"retape: run {run_id} was not sent: {error}"))
    if sent or len(jobs) > 1:
        left = f"; {len(jobs) - sent:,} not sent" if sent < len(jobs) else ""
        output.say(f"pushed {count(sent, 'run')}, {count(new, 'new step')}{left}")
    sys.exit(0 if sent == len(jobs) else 2)
