"""A Linux network namespace with loopback alone, for the agent to run in.

retape itself stays outside, where `--explain` can reach its model. A socket belongs for good to
the namespace it was made in, so a small process inside makes ours and hands them out.
"""

import os
import socket
import subprocess
import sys
import threading

from retape.cassettes.errors import RetapeError

_KEEPER = os.path.join(os.path.dirname(__file__), "namespace_helper.py")


class NetworkNamespace:
    def __init__(self) -> None:
        if not hasattr(os, "unshare"):
            raise RetapeError(
                "--isolate needs Linux. Drop it, or replay in a container with no network."
            )
        self._lock = threading.Lock()
        self._line, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, where no signal meant for the agent reaches it.
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", _KEEPER], stdin=theirs.fileno(), start_new_session=True
            )
        reason, self._spaces, *_ = socket.recv_fds(self._line, 1024, 2)
        for space in self._spaces:
            os.set_inheritable(space, False)
        if not self._spaces:
            self.__exit__()
            raise RetapeError(
                f"--isolate cannot make a network namespace here ({reason.decode()}). Allow "
                "unprivileged user namespaces, or replay in a container with no network."
            )

    def new_socket(self, family: int) -> socket.socket:
        with self._lock:
            self._line.sendall(bytes([family]))
            _, made, *_ = socket.recv_fds(self._line, 1, 1)
        if not made:
            raise OSError("the namespace has no such socket to give")
        os.set_inheritable(made[0], False)
        return socket.socket(fileno=made[0])

    def listen(self) -> socket.socket:
        listener = self.new_socket(socket.AF_INET)
        listener.bind(("127.0.0.1", 0))
        listener.listen(socket.SOMAXCONN)
        return listener

    def enter(self) -> None:
        """Moves the calling process in. For a child, between fork and exec."""
        if sys.platform == "linux":
            for space in self._spaces:
                os.setns(space)

    def __enter__(self) -> "NetworkNamespace":
        return self

    def __exit__(self, *_: object) -> None:
        for space in self._spaces:
            os.close(space)
        self._line.close()
        self._keeper.wait()
