"""Starts the collector. It needs the packages of the `collector` extra."""

import socket
from collections.abc import Callable

from retape import config
from retape.collector import app, connection
from retape.collector.database import Database
from retape.collector.tokens import Tokens
from retape.history import folder
from retape.replayer.net.routes import Address


def serve(
    listener: socket.socket,
    db: str | None,
    token: str,
    announce: Callable[[str], None],
    read_token: str = "",
) -> None:
    """Serves until the process is told to stop. With no `db`, runs go into .retape."""
    settings = config.load()
    if not db:
        folder.prepare()
    engine = connection.open_engine(db or str(folder.FOLDER.parent / "collector.db"))
    application = app.create(Database(engine), settings, Tokens(token, read_token))
    address = Address(*listener.getsockname()[:2])
    announce(f"collecting at http://{address} into {connection.describe(engine.url)}")
    app.serve(application, listener)
