"""Records the calls of listed functions, as the shim reports them."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime

from retape.cassettes import jsons
from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.errors import RetapeError
from retape.cassettes.files.writer import Writer
from retape.cassettes.kinds import function
from retape.cassettes.model import Exchange
from retape.replayer.shim_socket import Message, ShimConnection


class FunctionRecorder:
    def __init__(self, names: Mapping[str, str], writer: Writer, diagnostics: Diagnostics) -> None:
        """`names` gives the tool's name for each `function` in the settings."""
        self._names, self._writer, self._diagnostics = names, writer, diagnostics

    def handle(self, call: Message, connection: ShimConnection) -> None:
        name, writer = self._names[call["target"]], self._writer
        order, started, clock = writer.next_order(), datetime.now(UTC), time.monotonic()
        connection.send({"action": "run"})
        last = connection.receive()
        latency_ms = round(1000 * (time.monotonic() - clock))
        what = f"a call of {name} ({call['target']}) was not recorded"
        with self._diagnostics.failing_on_error(what):
            response, error = function.ending(call if "problem" in call else last)
            body = jsons.spell(call.get("arguments", {})).encode()
            request = writer.request(function.METHOD, function.url(name), function.HEADERS, body)
            exchange = Exchange(
                request, response, error, order, started, latency_ms, caller=call["caller"]
            )
            if (error := writer.add(exchange).error) and error.kind == "omitted":
                raise RetapeError(error.message)
        if last is not None:
            connection.send({})
