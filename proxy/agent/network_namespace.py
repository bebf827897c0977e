"""A Linux network namespace for the agent, with only a loopback interface.

retape stays outside, so that `--explain` can reach its model. A socket stays in the namespace
where it was created, so a helper process inside creates retape's sockets.
"""

import os
import socket
import subprocess
import sys
import threading

from retape.cassettes.errors import RetapeError

_HELPER = os.path.join(os.path.dirname(__file__), "namespace_helper.py")


class NetworkNamespace:
    def __init__(self) -> None:
        if not hasattr(os, "unshare"):
            raise RetapeError(
                "--isolate needs Linux. Drop it, or replay in a container with no network."
            )
        self._lock = threading.Lock()
        self._channel, child = socket.socketpair()
        with child:
            # A separate session keeps the agent's signals from reaching the helper.
            command = [sys.executable, "-I", "-S", _HELPER]
            self._helper = subprocess.Popen(command, stdin=child.fileno(), start_new_session=True)
        reason, self._namespace_fds, *_ = socket.recv_fds(self._channel, 1024, 2)
        for fd in self._namespace_fds:
            os.set_inheritable(fd, False)
        if not self._namespace_fds:
            self.__exit__()
            raise RetapeError(
                f"--isolate cannot make a network namespace here ({reason.decode()}). Allow "
                "unprivileged user namespaces, or replay in a container with no network."
            )

    def new_socket(self, family: int) -> socket.socket:
        with self._lock:
            self._channel.sendall(bytes([family]))
            _, fds, *_ = socket.recv_fds(self._channel, 1, 1)
        if not fds:
            raise OSError("the namespace has no such socket to give")
        os.set_inheritable(fds[0], False)
        return socket.socket(fileno=fds[0])

    def listen(self) -> socket.socket:
        listener = self.new_socket(socket.AF_INET)
        listener.bind(("127.0.0.1", 0))
        listener.listen(socket.SOMAXCONN)
        return listener

    def enter(self) -> None:
        """Moves the calling process into the namespace. Call between fork and exec."""
        if sys.platform == "linux":
            for fd in self._namespace_fds:
                os.setns(fd)

    def __enter__(self) -> "NetworkNamespace":
        return self

    def __exit__(self, *_: object) -> None:
        for fd in self._namespace_fds:
            os.close(fd)
        self._channel.close()
        self._helper.wait()
