"""Logs the connections that do not go through retape. It never changes where a connection goes.

The events are `connect HOST PORT ADDRESS` and `bind PORT`. A Unix socket has its path as HOST in
the first, with no PORT, and as PORT in the second. The socket class is patched because an audit
hook would run for every audited event, and would not see what a name resolves to.
"""

from __future__ import annotations

import os
import sys

from . import log
from .http_clients import proxy_address
from .imports import on_import
from .settings import setting

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_UNPATCHED = "its connections are not reported. Replay with --isolate to block them."
_OWN_THREAD = "_retape_own_thread"
_MOST_LOOKUPS = 10_000


class _Lookup:
    """A resolved name. A client may try each of its addresses to open one connection, so only the
    attempts at the first address that it tries are counted."""

    def __init__(self, host: str) -> None:
        self.host = host
        self.first_tried = ""


_lookups: dict[tuple[str, int], _Lookup] = {}
"""The latest lookup that gave each address and port. The port is 0 if the lookup had none."""


def _is_retape() -> bool:
    """Whether the running code is retape's own, which may share the agent's process."""
    if "retape" not in sys.modules:
        return False
    threading = sys.modules.get("threading")
    if threading and getattr(threading.current_thread(), _OWN_THREAD, False):
        return True
    frame: Any = sys._getframe()
    while frame:
        name = str(frame.f_globals.get("__name__"))
        package = name.partition(".")[0]
        if "_retape_shim" not in name and package not in getattr(sys, "stdlib_module_names", ()):
            return package == "retape"
        frame = frame.f_back
    return False


def _write(kind: str, *fields: object) -> None:
    if setting("RETAPE_SHIM_LOG") and not _is_retape():
        log.write(kind, *(f if str(f).isprintable() else ascii(f)[1:-1] for f in fields))


def _observe(note: Callable[..., None], *args: Any) -> None:
    """Calls `note` with the agent's arguments. If they are invalid, the agent's own call raises."""
    try:
        note(*args)
    except Exception:
        return


def _text(host: Any) -> str:
    return host if isinstance(host, str) else os.fsdecode(bytes(host))


def _socket_path(path: Any) -> str:
    name = _text(os.fspath(path))
    return f"@{name[1:]}" if name.startswith("\0") else os.path.abspath(name)


def _note_unix(path: Any) -> None:
    if path != setting("RETAPE_SHIM_SOCKET"):
        _write("connect", _socket_path(path), "", "")


def _note_tcp(host: Any, port: Any) -> None:
    address, port = _text(host), int(port)
    if address in ("127.0.0.1", "localhost") and ("127.0.0.1", port) == proxy_address():
        return
    lookup = _lookups.get((address, port)) or _lookups.get((address, 0)) or _Lookup(address)
    lookup.first_tried = lookup.first_tried or address
    if lookup.first_tried == address:
        _write("connect", lookup.host, port, address)


def _note_lookup(host: Any, port: Any, addresses: list[str]) -> None:
    """With no `addresses` the lookup failed, which ends the client's attempt to connect."""
    if not addresses and int(port):
        _write("connect", _text(host), int(port), "")
    if len(_lookups) > _MOST_LOOKUPS:
        _lookups.clear()
    lookup = _Lookup(_text(host))
    for address in addresses:
        if address != lookup.host:  # A client may resolve an address again before it connects.
            _lookups[address, int(port or 0)] = lookup


def _socket(module: Any) -> None:
    getaddrinfo, gethostbyname = module.getaddrinfo, module.gethostbyname
    internet = (module.AF_INET, module.AF_INET6)

    def note_connect(sock: Any, address: Any) -> None:
        if sock.type == module.SOCK_STREAM and sock.family in internet:
            _note_tcp(*address[:2])
        elif sock.type == module.SOCK_STREAM and sock.family == module.AF_UNIX:
            _note_unix(address)

    def note_bind(sock: Any) -> None:
        if sock.type == module.SOCK_STREAM:
            name = sock.getsockname()
            _write("bind", name[1] if sock.family in internet else _socket_path(name))

    def patch_connect(name: str) -> None:
        original = getattr(module.socket, name)

        def connect(self: Any, address: Any, /) -> Any:
            _observe(note_connect, self, address)
            return original(self, address)

        setattr(module.socket, name, connect)

    def patch_server(name: str) -> None:
        original = getattr(module.socket, name)

        def serve(self: Any, /, *args: Any) -> None:
            original(self, *args)
            _observe(note_bind, self)

        setattr(module.socket, name, serve)

    def noted_getaddrinfo(host: Any, port: Any, *args: Any, **options: Any) -> Any:
        try:
            found = getaddrinfo(host, port, *args, **options)
        except module.gaierror:
            flags = args[3] if len(args) > 3 else options.get("flags", 0)
            if not flags & (module.AI_PASSIVE | module.AI_NUMERICHOST):
                _observe(_note_lookup, host, port, [])
            raise
        _observe(_note_lookup, host, port, [entry[4][0] for entry in found])
        return found

    def noted_gethostbyname(host: Any, /) -> Any:
        address = gethostbyname(host)
        _observe(_note_lookup, host, 0, [address])
        return address

    patch_connect("connect")
    patch_connect("connect_ex")
    patch_server("bind")  # An agent may bind a port only to find a free one for a child's server.
    patch_server("listen")
    for name, noted in (("getaddrinfo", noted_getaddrinfo), ("gethostbyname", noted_gethostbyname)):
        noted.__module__, noted.__qualname__ = "socket", name  # A process pool pickles it by name.
        setattr(module, name, noted)


def _threading(module: Any) -> None:
    start = module.Thread.start

    def marked_start(self: Any) -> Any:
        if _is_retape():
            setattr(self, _OWN_THREAD, True)
        return start(self)

    module.Thread.start = marked_start


def _uvloop(module: Any) -> None:
    """uvloop resolves names and connects in C."""
    loop = module.Loop
    tcp, unix, getaddrinfo = loop.create_connection, loop.create_unix_connection, loop.getaddrinfo

    async def create_connection(
        self: Any, protocol_factory: Any, host: Any = None, port: Any = None, **options: Any
    ) -> Any:
        _observe(_note_tcp, host, port)
        return await tcp(self, protocol_factory, host, port, **options)

    async def create_unix_connection(
        self: Any, protocol_factory: Any, path: Any = None, **options: Any
    ) -> Any:
        _observe(_note_unix, path)
        return await unix(self, protocol_factory, path, **options)

    async def noted_getaddrinfo(self: Any, host: Any, port: Any, **options: Any) -> Any:
        try:
            found = await getaddrinfo(self, host, port, **options)
        except OSError:
            _observe(_note_lookup, host, port, [])
            raise
        _observe(_note_lookup, host, port, [entry[4][0] for entry in found])
        return found

    loop.create_connection, loop.create_unix_connection = create_connection, create_unix_connection
    loop.getaddrinfo = noted_getaddrinfo


def _note_libpq(parse: Callable[[str], dict[str, str]], conninfo: str) -> None:
    """libpq connects in C. Of several hosts, only the first is certain to be tried."""
    stated = parse(conninfo)
    host, address, port = (
        str(stated.get(name) or os.environ.get(f"PG{name.upper()}", "")).partition(",")[0]
        for name in ("host", "hostaddr", "port")
    )
    port = port or "5432"
    if address or host[:1] not in ("", "/", "@"):
        _note_tcp(address or host, port)
    else:  # With no host, the socket's folder is the one that libpq was built with.
        _write("connect", os.path.join(host, f".s.PGSQL.{port}"), "", "")


def _psycopg(module: Any) -> None:
    # psycopg 3.1 imports the function by name, and 3.3 has renamed it.
    owner = module.connection if hasattr(module.connection, "connect") else module.generators
    name = "connect_start" if hasattr(owner, "connect_start") else "connect"
    original, parse = getattr(owner, name), module.conninfo.conninfo_to_dict

    def connect(conninfo: str, *args: Any, **options: Any) -> Any:
        _observe(_note_libpq, parse, conninfo)
        return original(conninfo, *args, **options)

    setattr(owner, name, connect)


def _psycopg2(module: Any) -> None:
    original, parse = module._connect, module.extensions.parse_dsn

    def connect(dsn: str, *args: Any, **options: Any) -> Any:
        _observe(_note_libpq, parse, dsn)
        return original(dsn, *args, **options)

    module._connect = connect


def _note_mysql(args: tuple[Any, ...], options: dict[str, Any]) -> None:
    names = ("host", "user", "password", "database", "port", "unix_socket")
    stated = {**dict(zip(names, args)), **options}  # noqa: B905  Python 3.9 has no `strict`.
    if stated.get("host") not in (None, "", "localhost"):
        _note_tcp(stated["host"], stated.get("port") or 3306)
    elif stated.get("unix_socket"):
        _note_unix(stated["unix_socket"])
    else:  # The client library or an option file chooses the server.
        _write("connect", "MySQL's default server", "", "")


def _mysqlclient(module: Any) -> None:
    original = module.Connection.__init__

    def init(self: Any, *args: Any, **options: Any) -> None:
        _observe(_note_mysql, args, options)
        original(self, *args, **options)

    module.Connection.__init__ = init


_PATCHES = {
    "socket": _socket,
    "threading": _threading,
    "uvloop": _uvloop,
    "psycopg": _psycopg,
    "psycopg2": _psycopg2,
    "MySQLdb.connections": _mysqlclient,
}


def install() -> None:
    for name, patch in _PATCHES.items():
        on_import(name, patch, _UNPATCHED)
