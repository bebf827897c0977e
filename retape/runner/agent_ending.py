"""Notes what an agent printed and which exception ended it, redacted."""

import re
from collections.abc import Callable
from contextlib import suppress

import attrs

from retape.cassettes.limits import MIB, OUTPUT_BYTES, OUTPUT_MARGIN_BYTES
from retape.cassettes.model import Crash, Outcome, Output
from retape.cassettes.screen_text import screen_text
from retape.runner.setup import Endpoint
from retape.startup import lazy_pattern

OUTPUT_CUT = f"only the first {OUTPUT_BYTES // MIB} MiB of the output is kept and compared"

_MESSAGE_CHARS = 2000
_ADDRESS = lazy_pattern(r"(?<= at 0x)[0-9a-f]{6,16}\b")


def noted(outcome: Outcome, endpoint: Endpoint, redact: Callable[[str], str]) -> Outcome:
    """`outcome` with the output and the crash of an agent that retape started."""
    if endpoint.hand_over or endpoint.ports.root is None:
        return outcome
    stdout = endpoint.stdout
    return attrs.evolve(
        outcome,
        output=output(bytes(stdout.data), stdout.is_cut, redact) if stdout else None,
        crash=_crash(endpoint, redact) if outcome.exit_code else None,
    )


def output(data: bytes, is_cut: bool, redact: Callable[[str], str]) -> Output:
    text = redact(screen_text(data.decode(errors="backslashreplace")))
    if not is_cut:
        return Output(text)
    # The margin may end in a part of a secret, which the redactor cannot recognise.
    kept = text[:-OUTPUT_MARGIN_BYTES][:OUTPUT_BYTES]
    return Output(kept.rpartition("\n")[0] or kept, cut=True)


def _crash(endpoint: Endpoint, redact: Callable[[str], str]) -> Crash | None:
    """The agent's own exception or, since the agent may be a launcher, its children's last."""
    events = [event for event in endpoint.shim_log.events("ended") if len(event) == 3]
    own = [event for event in events if event[0] == str(endpoint.ports.root)]
    crashes = [event for event in own if event[1]] or [event for event in events if event[1]]
    if not crashes:
        return Crash("") if own else None
    _, name, encoded = crashes[-1]
    message = ""
    with suppress(ValueError):  # A full disk may have cut the event short.
        message = redact(screen_text(bytes.fromhex(encoded).decode(errors="replace")))
    # An object's address and the proxy's port differ on every run.
    port = endpoint.url.rpartition(":")[2]
    message = re.sub(rf"(:|port[=: ]|', ){port}\b", r"\1PORT", _ADDRESS.sub("…", message))
    is_cut = len(message) > _MESSAGE_CHARS
    return Crash(redact(name), message[:_MESSAGE_CHARS], crashes[-1] not in own, is_cut)
