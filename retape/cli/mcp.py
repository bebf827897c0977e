"""`retape mcp`."""

import click

from retape.proxy.mcp.wrapper import wrap


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", help="What the cassette calls this server. Default: from its command.")
@click.argument("server", nargs=-1, required=True, metavar="-- SERVER...")
def mcp(name: str | None, server: tuple[str, ...]) -> None:
    """Stand in for a stdio MCP server's command.

    Under `record` the server runs and is recorded; under `replay` it is not started. Anywhere
    else this simply runs the server, so it can stay in the client's configuration.

    \b
    Example:
      retape mcp -- python server.py
    """
    wrap(server, name)
