"""Speaks a protocol that is not HTTP, to a plain port and a TLS one, with the clients loaded."""

import http.client  # noqa: F401
import socket
import ssl
import sys

plain, secure = (socket.create_connection(("localhost", int(port))) for port in sys.argv[1:])
secure = ssl.create_default_context().wrap_socket(secure, server_hostname="localhost")
for connection in (plain, secure):
    print(connection.recv(100).decode())
