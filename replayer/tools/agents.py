"""The agent's Python processes, each of which hooks tools when it is told to."""

import threading
from contextlib import suppress

from retape.cassettes.errors import RetapeError
from retape.replayer.shim_socket import Message, ShimConnection

_CONNECT_TIMEOUT_S = 1
_HOOK_TIMEOUT_S = 60


class _Process:
    def __init__(self, connection: ShimConnection) -> None:
        self.connection = connection
        self.reply: Message | None = None


class AgentProcesses:
    def __init__(self) -> None:
        self._processes: list[_Process] = []
        self._changed = threading.Condition()
        self._waited = False

    def attend(self, _: Message, connection: ShimConnection) -> None:
        """Reads one process's replies, until it ends."""
        process = _Process(connection)
        with self._changed:
            self._processes.append(process)
            self._changed.notify_all()
        try:
            while (reply := connection.receive()) and "leaving" not in reply:
                with self._changed:
                    process.reply = reply
                    self._changed.notify_all()
        finally:
            with self._changed:
                self._processes.remove(process)
                self._changed.notify_all()

    def hook(self, tools: Message, now: list[str]) -> dict[str, str] | None:
        """How each tool is hooked: "function", "framework" or "exempt". None with no process."""
        with self._changed:
            if not self._waited:  # A process that has connected may not have been accepted yet.
                self._waited = True
                self._changed.wait_for(lambda: self._processes, _CONNECT_TIMEOUT_S)
            asked = list(self._processes)
            for process in asked:
                process.reply = None
                with suppress(OSError):
                    process.connection.send({"tools": tools, "now": now})
            if not self._changed.wait_for(
                lambda: all(p.reply or p not in self._processes for p in asked), _HOOK_TIMEOUT_S
            ):
                raise RetapeError("a Python process of the agent did not hook its tools in time")
            replies = [process.reply for process in asked if process.reply]
        found: dict[str, str] = {}
        for reply in replies:
            if "error" in reply:
                raise RetapeError(f"the agent's tools could not be hooked: {reply['error']}")
            found |= reply["found"]
        return found if replies else None
