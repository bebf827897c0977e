"""The commands that serve a collector and send runs to one."""

import sys
from functools import cache

import click

from retape import config, startup
from retape.cassettes.errors import RetapeError
from retape.cassettes.traces.steps import Run
from retape.cli import output
from retape.cli.collector_options import (
    TOKEN_VARIABLE,
    checked_token,
    checked_url,
    collector_options,
    require_collector_extra,
)
from retape.collector import shipping
from retape.collector.client import UnavailableError
from retape.collector.contract import READ_TOKEN_VARIABLE
from retape.history import store
from retape.proxy.agent import process
from retape.replayer.net.access import is_loopback
from retape.reports.text import count, plain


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
@click.option("--token", envvar=TOKEN_VARIABLE, default="", help="Admit only those who have it.")
@click.option(
    "--read-token",
    envvar=READ_TOKEN_VARIABLE,
    default="",
    help="A second token, which can only read.",
)
def collector(port: int, host: str, db: str | None, token: str, read_token: str) -> None:
    """Store the traces that a team sends, and serve an API and pages to compare them.

    The tokens may be in RETAPE_COLLECTOR_TOKEN and RETAPE_COLLECTOR_READ_TOKEN, and the database
    in RETAPE_COLLECTOR_DB.

    \b
    Example:
      retape collector --port 8410
    """
    token, read_token = checked_token(token.strip()), checked_token(read_token.strip())
    if read_token and token in ("", read_token):
        raise RetapeError(
            "a read-only token needs a different token for writing. "
            f"Set {TOKEN_VARIABLE} or --token."
        )
    if not token and not is_loopback(host):
        raise RetapeError(
            f"--host {host!r} is beyond loopback, where anyone could read and delete runs. "
            f"Set {TOKEN_VARIABLE} or --token."
        )
    require_collector_extra()
    with process.listen(port, host) as listener:
        startup.collector.serve(
            listener, db, token, lambda text: output.say(plain(text)), read_token
        )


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
    # Each job is a run (or a stored run's id), the name the user gave it, and a collector's URL.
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

    client_for = cache(lambda url: shipping.connect(checked_url(url) or url, collector_token))
    sent, new, unavailable_urls = 0, 0, set()
    for run, name, url in jobs:
        if url in unavailable_urls:
            continue
        try:
            if isinstance(run, str):
                new += shipping.send_stored(client_for(url), run, lambda text: output.warn([text]))
            elif run.cassette:
                run_id, steps = shipping.send_recording(client_for(url), run, name)
                new += steps
                if run_id != run.id:
                    output.say(plain(f"{name} has changed since it was pushed: it is now {run_id}"))
            else:
                new += client_for(url).send(run, name)
            sent += 1
        except RetapeError as error:
            if isinstance(error, UnavailableError):
                unavailable_urls.add(url)
            run_id = run if isinstance(run, str) else run.id
            output.say(plain(f"retape: run {run_id} was not sent: {error}"))
    if sent or len(jobs) > 1:
        left = f"; {len(jobs) - sent:,} not sent" if sent < len(jobs) else ""
        output.say(f"pushed {count(sent, 'run')}, {count(new, 'new step')}{left}")
    sys.exit(0 if sent == len(jobs) else 2)
