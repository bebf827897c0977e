"""Writes a cassette, redacted, without ever putting an earlier one at risk."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

import attrs

from retape.cassettes import atomic, jsons
from retape.cassettes.errors import RetapeError, file_errors
from retape.cassettes.files import reader, unfinished
from retape.cassettes.files.codec import Encoder, header_line, outcome_line
from retape.cassettes.http import intake
from retape.cassettes.http.pieces import Parser
from retape.cassettes.limits import BODY_BYTES, LINE_BYTES, MIB
from retape.cassettes.model import Cassette, Exchange, Failure, Header, Headers, Outcome, Request
from retape.cassettes.redaction.redactor import Redactor

_CONTROLS = bytes(set(range(32)) - set(b"\n\r\t"))


class ExchangeWriter(Protocol):
    """Receives the exchanges of a live run."""

    def learn(self, variables: Mapping[str, str]) -> None: ...

    def next_order(self) -> int: ...

    def request(self, method: str, url: str, headers: Headers, body: bytes) -> Request: ...

    def add(self, exchange: Exchange) -> Exchange: ...


@attrs.frozen
class Saved:
    path: Path
    """The target, or the file beside it when the run may not replace the target."""
    cassette: Cassette


class Writer:
    """Appends each exchange to a file in progress, which `finish` renames. Thread-safe."""

    def __init__(self, target: Path, header: Header, redactor: Redactor) -> None:
        self.target = target
        self.lost = 0
        """How many calls are missing from the cassette because of an error in retape."""
        self.write_error: OSError | None = None
        """Why the latest calls wait in memory, if they do."""
        self._redactor = redactor
        self._header = attrs.evolve(header, command=redactor.command(header.command))
        self._encoder = Encoder()
        self._parser = Parser()
        self._orders = itertools.count(1)
        self._lock = threading.Lock()
        self._finished = False
        self._exchanges: list[Exchange] = []
        self._learned = redactor.learned
        if os.path.isdir(target):
            raise RetapeError(f"{target} is a folder. Choose another name.")
        with file_errors("write", target):
            self._file = _UnfinishedFile(target, header.run_id)
            try:
                self._file.append(header_line(self._header))
                self._file.flush()
            except OSError:
                self.discard()
                raise

    def close_between_writes(self) -> None:
        """Frees the file's descriptor and lock. The caller must hold an `unfinished.Claim`."""
        with self._lock:
            self._file.close_between_writes()

    def next_order(self) -> int:
        """The `order` of an exchange that starts now."""
        return next(self._orders)

    def request(self, method: str, url: str, headers: Headers, body: bytes) -> Request:
        """A request that shares its history with this run's earlier ones. Raises LimitError."""
        with self._lock:
            return intake.request(self._parser, method, url, headers, body)

    def learn(self, variables: Mapping[str, str]) -> None:
        """Learns the secret variables of a process other than the agent."""
        with self._lock:
            for name, value in sorted(variables.items()):
                if len(value) >= 12:
                    self._redactor.learn(value, name)

    def add(self, exchange: Exchange) -> Exchange:
        """Returns the exchange redacted. On a full disk its line waits in memory for a retry."""
        exchange = _fitted_to_line_limit(exchange)
        with self._lock:
            exchange = self._redactor.exchange(exchange)
            if not self._finished:
                self._file.append(self._encoder.line(exchange))
                self._exchanges.append(exchange)
                try:
                    self._file.flush()
                    self.write_error = None
                except OSError as error:
                    self.write_error = error
        return exchange

    def lose(self, note: Exchange | None) -> None:
        """Counts a call as lost, so that the run replaces no good cassette. Writes `note`."""
        self.lost += 1
        if note:
            with suppress(Exception):  # A note that cannot be redacted is not written.
                self.add(note)

    def so_far(self) -> Cassette:
        with self._lock:
            exchanges = sorted(self._exchanges, key=lambda exchange: exchange.order)
        return Cassette(self._header, tuple(exchanges), Outcome())

    def finish(
        self,
        outcome: Outcome,
        force: bool = False,
        annotate: Callable[[Outcome, Sequence[Exchange]], Outcome] | None = None,
    ) -> Saved:
        """`annotate` adds to the outcome, from the exchanges as they are finally redacted."""
        with self._lock:
            self._finished = True
        try:
            if self._redactor.learned > self._learned:
                self._redact_again()
            if annotate:
                outcome = annotate(outcome, self._exchanges)
            urls = (exchange.request.url for exchange in self._exchanges)
            shapes = self._redactor.variable_shapes(self._header.secrets, urls)
            outcome = attrs.evolve(outcome, shapes=outcome.shapes | shapes)
            self._file.append(outcome_line(outcome))
            path = self.target
            is_complete = outcome.passed and self._exchanges and not self.lost
            if not (force or is_complete) and _worth_keeping(path):
                path = path.with_name(f"{path.stem}.failed-{self._header.run_id}.jsonl")
            self._file.publish(path)
        except Exception as error:
            self._file.close()
            recovered = "".join(
                f" The {calls} calls that fitted are in {path}."
                for path, calls in unfinished.recover(self.target.parent)
                if path == self._file.path
            )
            reason, remedy = f"internal error: {type(error).__name__}", "Please report it."
            if isinstance(error, OSError):
                reason, remedy = str(error.strerror), "Make room on the disk, and record again."
            raise RetapeError(
                f"cannot write {self.target}: {reason}. It is unchanged.{recovered} {remedy}"
            ) from None
        return Saved(path, attrs.evolve(self.so_far(), outcome=outcome))

    def discard(self) -> None:
        self._file.discard()

    def _redact_again(self) -> None:
        """Rewrites the file if earlier lines hold a secret that was learned later."""
        command = self._redactor.command(self._header.command)
        if not self._redactor.settle(self._exchanges) and command == self._header.command:
            return
        self._header = attrs.evolve(self._header, command=self._redactor.command(command))
        self._exchanges = [self._redactor.exchange(exchange) for exchange in self._exchanges]
        lines = [header_line(self._header), *map(Encoder().line, self._exchanges)]
        clean = None
        try:
            clean = _UnfinishedFile(self.target, f"{self._header.run_id}-clean")
            clean.restart(lines)
        except OSError:
            if clean:
                clean.discard()
            # With no room for both, the copy that holds the secret has to go first.
            self._file.restart(lines)
        else:
            self._file.discard()
            self._file = clean


class _UnfinishedFile:
    """A file in progress. It holds whole lines only, even after a write that failed."""

    def __init__(self, target: Path, run_id: str) -> None:
        self._descriptor: int | None
        self.path, self._descriptor = unfinished.create(target, run_id)
        self._waiting: deque[bytes] = deque()
        self._size = 0

    def append(self, line: bytes) -> None:
        self._waiting.append(line)

    def restart(self, lines: list[bytes]) -> None:
        """Writes `lines` in place of the file's content."""
        with self._opened() as descriptor:
            os.ftruncate(descriptor, 0)
        self._waiting, self._size = deque(lines), 0
        self.flush()

    def flush(self) -> None:
        with self._opened() as descriptor:
            while self._waiting:
                rest = memoryview(self._waiting[0])
                try:
                    while rest:
                        rest = rest[os.write(descriptor, rest) :]
                except OSError:
                    os.ftruncate(descriptor, self._size)
                    raise
                self._size += len(self._waiting.popleft())

    def publish(self, path: Path) -> None:
        self.flush()
        with self._opened() as descriptor:
            # The cassette gets the user's usual permissions, which the .gitignore was created with.
            with suppress(OSError):
                os.fchmod(descriptor, self.path.with_name(".gitignore").stat().st_mode & 0o666)
            atomic.publish(descriptor, self.path, path)
        self.close()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.close()

    def close(self) -> None:
        self.close_between_writes()
        unfinished.remove_if_empty(self.path.parent.parent)

    def close_between_writes(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    @contextmanager
    def _opened(self) -> Iterator[int]:
        if self._descriptor is not None:
            yield self._descriptor
            return
        descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        try:
            # An earlier release knows no claims, and may have ended the file as a crashed one.
            if os.fstat(descriptor).st_size > self._size:
                os.ftruncate(descriptor, self._size)
            yield descriptor
        finally:
            os.close(descriptor)


def _fitted_to_line_limit(exchange: Exchange) -> Exchange:
    """`exchange`, less its bodies if they would make a line that cannot be read back."""
    body = exchange.request.body
    parts = [c.data for c in exchange.response.chunks] if exchange.response else []
    parts += [message.data for message in exchange.messages]
    room = LINE_BYTES - MIB - 64 * len(parts)
    if 6 * (sum(map(len, parts)) + len(body)) <= room - BODY_BYTES:
        return exchange
    request_size = _stored_size(body) if isinstance(body, bytes) else len(jsons.encode(body))
    if request_size + sum(map(_stored_size, parts)) <= room:
        return exchange
    request = exchange.request if request_size <= room else attrs.evolve(exchange.request, body=b"")
    reason = f"its line would be past the limit of {LINE_BYTES // MIB} MiB, and was left out."
    error = Failure("omitted", reason)
    return attrs.evolve(exchange, request=request, response=None, messages=(), error=error)


def _stored_size(data: bytes) -> int:
    """The size as base64, or as JSON text, in which a control character takes six bytes."""
    try:
        data.decode()
    except UnicodeDecodeError:
        return len(data) * 4 // 3
    controls = len(data) - len(data.translate(None, _CONTROLS))
    return len(data) + 5 * controls + sum(map(data.count, b'"\\\n\r\t'))


def _worth_keeping(path: Path) -> bool:
    """Whether a failed run must leave the file at `path` as it is."""
    if not path.exists():
        return False
    try:
        return reader.read(path).outcome.passed
    except RetapeError:
        return path.stat().st_size > 0  # A newer retape may read it, or an edit may mend it.
