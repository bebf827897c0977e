"""`retape ui`."""

from contextlib import suppress

import click

from retape import config
from retape.cli import output
from retape.pages.local import Server


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="Listen here, not on a free port."
)
def ui(port: int) -> None:
    """Browse and compare the runs made in this folder, in a web browser.

    Prints the address, which is on loopback, and serves until Ctrl-C.

    \b
    Example:
      retape ui --port 8500
    """
    config.load()  # Faulty settings are reported before the server starts.
    with Server(port) as server, suppress(KeyboardInterrupt):
        output.say(f"http://127.0.0.1:{server.server_address[1]}/", err=False)
        output.say("showing the runs in .retape/runs; Ctrl-C ends it")
        server.serve_forever()
