"""The program that makes the namespace for `isolate`, and then sockets inside it.

Its standard input is a Unix socket. It sends the namespaces to enter, or why there are none. Then
it answers each byte, an address family, with a socket, until the other end closes.
"""

import fcntl
import os
import socket
import struct
import sys

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def _unshare() -> list[str]:
    assert sys.platform == "linux"
    uid, gid = os.geteuid(), os.getegid()
    try:
        # Root needs no user namespace, and in one would lose its rights over others' files.
        os.unshare(os.CLONE_NEWNET)
        spaces = ["net"]
    except PermissionError:
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        spaces = ["user", "net"]
        maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w", encoding="ascii") as file:
                file.write(text)
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    return spaces


def main() -> None:
    line = socket.socket(fileno=0)
    try:
        spaces = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in _unshare()]
    except OSError as error:
        line.sendall(str(error.strerror).encode())
        return
    socket.send_fds(line, [b"."], spaces)
    while family := line.recv(1):
        try:
            with socket.socket(family[0]) as made:
                socket.send_fds(line, [b"."], [made.fileno()])
        except OSError:
            line.sendall(b".")


if __name__ == "__main__":
    main()
