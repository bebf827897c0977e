"""Keeps in memory what a worker's agent prints, since no file may hold it before redaction."""

import os
import threading
from collections.abc import Callable

from retape.cassettes.limits import MIB, OUTPUT_BYTES, OUTPUT_MARGIN_BYTES
from retape.runner import agent_ending

_LINGER_S = 0.5
"""How long to wait for the end of the output, which a process that outlives the agent may hold."""


class AgentOutput:
    """Takes over this process's standard output and error, which the agent then inherits."""

    def __init__(self) -> None:
        self._data, self._is_cut = bytearray(), False
        read_end, write_end = os.pipe()
        _redirect(write_end)
        self._reader = threading.Thread(target=self._read, args=(read_end,), daemon=True)
        self._reader.start()

    def finish(self, redact: Callable[[str], str]) -> str:
        _redirect(os.open(os.devnull, os.O_WRONLY))
        self._reader.join(_LINGER_S)
        kept = agent_ending.output(bytes(self._data), self._is_cut, redact)
        return kept.text + "\n… (the rest is left out)" * kept.cut

    def _read(self, pipe: int) -> None:
        while chunk := os.read(pipe, MIB):
            room = OUTPUT_BYTES + OUTPUT_MARGIN_BYTES - len(self._data)
            self._data += chunk[:room]
            self._is_cut |= len(chunk) > room
        os.close(pipe)


def _redirect(descriptor: int) -> None:
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)
