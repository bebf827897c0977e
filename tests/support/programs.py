"""Other programs and processes on this machine, and the ports that they listen on."""

import shutil
import socket
import subprocess

import pytest


def _node_version():
    if not shutil.which("node"):
        return 0
    return int(subprocess.check_output(["node", "--version"], text=True)[1:].split(".")[0])


needs_node = pytest.mark.skipif(_node_version() < 20, reason="Node 20 or newer is not on PATH")


def free_port():
    """A loopback port on which nothing listens."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_running(pid):
    """A process that has ended does not count, even if its parent has not yet waited for it."""
    state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")
