"""The helper that creates the namespace for `--isolate`, and sockets inside it.

Standard input is a Unix socket. The helper sends the namespaces' descriptors, or an error text.
Then each byte received is an address family, and is answered with a new socket.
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
        # Root needs no user namespace, and would lose access to other users' files there.
        os.unshare(os.CLONE_NEWNET)
        namespaces = ["net"]
    except PermissionError:
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        namespaces = ["user", "net"]
        maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w", encoding="ascii") as file:
                file.write(text)
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    return namespaces


def main() -> None:
    channel = socket.socket(fileno=0)
    try:
        namespaces = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in _unshare()]
    except OSError as error:
        channel.sendall(str(error.strerror).encode())
        return
    socket.send_fds(channel, [b"."], namespaces)
    while family := channel.recv(1):
        try:
            with socket.socket(family[0]) as sock:
                socket.send_fds(channel, [b"."], [sock.fileno()])
        except OSError:
            channel.sendall(b".")


if __name__ == "__main__":
    main()
