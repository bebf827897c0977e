"""The connections that an agent opened outside retape, as its shims logged them."""

from collections import Counter
from collections.abc import Callable
from functools import cache

from retape.cassettes.model import Json
from retape.replayer.net.routes import Address
from retape.replayer.report import Detail, Finding
from retape.replayer.shim_log import ShimLog


class Escape(Detail, frozen=True):
    host: str
    """The name that the agent gave, or a Unix socket's path. Redacted."""
    port: int | None
    """None for a Unix socket."""
    count: int
    """How many connections the agent tried to open, whether or not they succeeded."""
    blocked: bool

    @property
    def target(self) -> str:
        return self.host if self.port is None else str(Address(self.host, self.port))

    def _attempts(self) -> str:
        times = "once" if self.count == 1 else f"{self.count:,} times"
        return f"tried to connect to {self.target} outside retape, {times}"

    def warning(self) -> str:
        """What a recording says."""
        return f"the agent {self._attempts()}. That is not recorded, and a replay will do it again."

    def describe(self) -> tuple[str, str]:
        effect = "--isolate blocked it" if self.blocked else "Anything that it sent there was live"
        fix = (
            "If a tool connects, replay with --tools recorded. "
            "To accept the connection, see docs/clients.md."
        )
        return f"The agent {self._attempts()}. {effect}.", fix

    def finding(self) -> Finding:
        return Finding("escape", "suspicious", self.target, [], self)

    def to_json(self) -> Json:
        return {"host": self.host, "port": self.port, "count": self.count, "blocked": self.blocked}


def read(
    log: ShimLog,
    redact: Callable[[str], str],
    is_agents_port: Callable[[int], bool],
    isolated: bool = False,
) -> list[Escape]:
    """One escape for each host and port, in the order of their first connections.

    `is_agents_port` recognises the local servers of the agent that no shim has logged.
    """
    bound = {fields[0] for fields in log.events("bind") if fields}
    is_agents_port = cache(is_agents_port)
    attempts = Counter(tuple(fields) for fields in log.events("connect") if len(fields) == 3)
    counts: Counter[tuple[str, int | None]] = Counter()
    for (host, port, address), count in attempts.items():
        if not port and host not in bound:
            counts[redact(host), None] += count
        elif port.isdecimal() and len(port) <= 5:
            own = _is_local(address) and (port in bound or is_agents_port(int(port)))
            if not own:
                counts[redact(host), int(port)] += count
    # A network namespace does not hide the Unix sockets in the file system.
    return [
        Escape(host, port, count, isolated and (port is not None or host.startswith("@")))
        for (host, port), count in counts.items()
    ]


def _is_local(address: str) -> bool:
    return Address(address.lower().rstrip(".").removeprefix("::ffff:"), 0).loopback
