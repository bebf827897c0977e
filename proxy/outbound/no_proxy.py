"""Reads NO_PROXY as curl, Go and requests do between them."""

import re
from ipaddress import ip_address, ip_network

_WITH_PORT = re.compile(r"(\[.*\]|[^:]*):(\d{1,5})")


def covers(no_proxy: str, host: str, port: int) -> bool:
    """Whether an entry names the host: `*`, a domain, an address or a range, with a port or none.

    A name is never resolved, so a range covers only a host that is written as an address.
    """
    host = host.strip("[]").rstrip(".").lower()
    return any(_names(entry, host, port) for entry in no_proxy.lower().replace(",", " ").split())


def _names(entry: str, host: str, port: int) -> bool:
    if match := _WITH_PORT.fullmatch(entry):
        if int(match[2]) != port:
            return False
        entry = match[1]
    entry = entry.replace("[", "").replace("]", "")
    if entry == "*":
        return True
    try:
        address = ip_address(host)
    except ValueError:
        domain = entry.removeprefix("*").strip(".")
        return host == domain or host.endswith(f".{domain}")
    try:
        return address in ip_network(entry, strict=False)
    except ValueError:
        return False
