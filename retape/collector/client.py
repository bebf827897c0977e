"""Speaks to a collector. Needs nothing from the `collector` extra."""

import gzip
from collections.abc import Iterator, Mapping
from urllib.parse import quote, urlsplit

import msgspec

from retape import config
from retape.cassettes import jsons
from retape.cassettes.errors import RetapeError
from retape.cassettes.limits import MIB
from retape.cassettes.traces import rereading
from retape.cassettes.traces.steps import Run, Step
from retape.collector import contract
from retape.collector.contract import LABEL_CHARS, TOKEN_VARIABLE, Ending, RefusedError
from retape.proxy.outbound import client
from retape.proxy.outbound.policy import OutboundPolicy
from retape.replayer.net.access import is_loopback

_BATCH_BYTES = 2 * MIB
_TIMEOUT_S = 30
_ABOUT_THE_RUN = (409, 413, 422)


class UnavailableError(RetapeError):
    """The collector is out of reach, or refuses for a reason that may pass."""


class NoVerdictsError(UnavailableError):
    """The collector is of a release that has no PATCH route."""


class _Receipt(msgspec.Struct):
    stored: int


class _Problem(msgspec.Struct):
    error: str


class _Summary(msgspec.Struct):
    run_id: str
    ended: bool
    exit_code: int | None
    replayed: bool
    baseline: str | None = None
    trace: list[Step] = []


class _Listing(msgspec.Struct):
    runs: list[_Summary]


class Collector:
    """Raises RefusedError when a run is at fault, and else UnavailableError."""

    def __init__(self, url: str, token: str, environ: Mapping[str, str]) -> None:
        self.url = url
        self.keeps_verdicts = True
        """False once the collector has answered that it cannot store a verdict."""
        self.baselines: dict[str, str] = {}
        """The id on the collector of each baseline that has been sent, by its local id."""
        self._headers = [("Authorization", f"Bearer {token}")] if token else []
        if is_loopback(urlsplit(url).hostname or ""):
            environ = {**environ, "no_proxy": "*"}  # A proxy's loopback is not ours.
        self._client = client.Client(
            OutboundPolicy(environ, certificates=config.client_certificates())
        )

    def send(self, run: Run, label: str) -> int:
        """Returns how many steps were new. After a failure it is safe to send the run again."""
        stored = 0
        headers = ("Content-Type", "application/x-ndjson"), ("Content-Encoding", "gzip")
        try:
            for batch in _batches(run.steps):
                answer = self._ask("POST", "/v1/traces", gzip.compress(batch, 1), *headers)
                stored += self._read(answer, _Receipt).stored
        except RefusedError as refusal:
            # The collector may hold the whole run, as another release of retape traced it.
            if refusal.status != 409 or not rereading.same_calls(self.run(run.id), run):
                raise
        if run.outcome:
            ending = Ending(run.outcome.exit_code, run.replayed, label[:LABEL_CHARS])
            kind = ("Content-Type", "application/json")
            self._ask("PUT", _path(run.id), jsons.encode(ending), kind)
        return stored

    def annotate(self, run_id: str, fields: Mapping[str, object]) -> None:
        """Sets a run's verdict and related fields, unless the collector cannot store them."""
        if self.keeps_verdicts:
            kind = ("Content-Type", "application/json")
            self._ask("PATCH", _path(run_id), jsons.encode(fields), kind)

    def run(self, run_id: str) -> Run:
        found = self._read(self._ask("GET", _path(run_id)), _Summary)
        ending = Ending(found.exit_code, found.replayed) if found.ended else None
        return contract.assemble(found.run_id, found.trace, ending)

    def latest(self, wanted: int) -> list[Run]:
        """Oldest first."""
        found = self._read(self._ask("GET", f"/v1/runs?limit={wanted}"), _Listing).runs
        if len(found) < wanted:
            raise RetapeError(
                f"{self.url} holds {'only one run' if found else 'no runs'}. "
                "Send more with `retape push`."
            )
        return [self.run(summary.run_id) for summary in reversed(found)]

    def latest_pair(self) -> list[Run]:
        """The latest run and, before it, its baseline or else the run before it."""
        found = self._read(self._ask("GET", "/v1/runs?limit=1"), _Listing).runs
        if found and found[0].baseline:
            return [self.run(found[0].baseline), self.run(found[0].run_id)]
        return self.latest(2)

    def _ask(self, method: str, path: str, body: bytes = b"", *more: tuple[str, str]) -> bytes:
        headers = (*self._headers, *more)
        try:
            answer = self._client.send(method, self.url + path, headers, body, timeout_s=_TIMEOUT_S)
        except client.OutboundError as error:
            raise UnavailableError(
                f"cannot reach {self.url}: {error}. Check that it is up."
            ) from None
        if 200 <= answer.status < 300:
            return answer.body
        if (method, answer.status) == ("PATCH", 405):
            self.keeps_verdicts = False
            raise NoVerdictsError(
                f"{self.url} is an older collector, which stores runs without their verdicts. "
                "Upgrade it, then send them again with `retape push --all`."
            )
        try:
            reason = msgspec.json.decode(answer.body, type=_Problem).error[:400]
        except (ValueError, msgspec.DecodeError, RecursionError):
            reason = "check that it is a retape collector."
        if answer.status == 401:
            reason = f"the token is missing or wrong. Set {TOKEN_VARIABLE}."
        message = f"{self.url} answered {answer.status}: {reason}"
        if answer.status in _ABOUT_THE_RUN:
            raise RefusedError(answer.status, message)
        raise UnavailableError(message)

    def _read[T](self, body: bytes, kind: type[T]) -> T:
        decoder = msgspec.json.Decoder(kind, float_hook=jsons.number)
        try:
            return decoder.decode(body)
        except (ValueError, msgspec.DecodeError, RecursionError):
            raise UnavailableError(
                f"{self.url} does not answer as a collector. Check it."
            ) from None


def _path(run_id: str) -> str:
    return f"/v1/runs/{quote(run_id, safe='', errors='replace')}"


def _batches(steps: list[Step]) -> Iterator[bytes]:
    batch = bytearray()
    for step in steps:
        line = jsons.encode(step) + b"\n"
        if batch and len(batch) + len(line) > _BATCH_BYTES:
            yield bytes(batch)
            batch.clear()
        batch += line
    if batch:
        yield bytes(batch)
