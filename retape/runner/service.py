"""Serves a cassette to an agent that was started elsewhere, until a signal comes."""

import os
import re
import shlex
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from retape import config
from retape.cassettes.errors import RetapeError
from retape.cassettes.files import outline
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.traces.steps import Run
from retape.history import store
from retape.proxy.agent import environment, process
from retape.replayer.net import access
from retape.replayer.net.authority import Authority, home
from retape.replayer.net.routes import Address, Routes
from retape.replayer.report import Report
from retape.runner import replaying
from retape.runner.recording import Recording, collect_often
from retape.runner.service_runs import ServiceRuns

_SEED = "PYTHONHASHSEED"
_TICK_S = 0.2
_REMEMBERED_WARNINGS = 200
_TOKEN = re.compile(r"[A-Za-z0-9._~-]{16,}")


class Service:
    """`ready` is given the lines to export and the base URL, once calls are answered."""

    def __init__(
        self,
        host: str,
        port: int,
        token: str,
        upstream: str | None,
        ready: Callable[[str, str], None],
        warn: Callable[[str], None],
    ) -> None:
        if not token and not access.is_loopback(host):
            raise RetapeError(
                f"--host {host!r} is beyond loopback, where anyone could use the proxy. "
                "Set RETAPE_TOKEN or --token."
            )
        if token and not _TOKEN.fullmatch(token):
            raise RetapeError(
                "the token should be 16 or more letters, digits or ._~- characters. "
                "`openssl rand -hex 16` makes one."
            )
        self._token = token
        self._upstream = "" if upstream is None else access.upstream_url(upstream)
        self._ready, self._say = ready, warn
        self._said: dict[str, None] = {}
        self._environ = {k: v for k, v in os.environ.items() if k != "RETAPE_TOKEN"}
        self._settings = config.load()
        self._routes = Routes(self._settings.network)
        store.prepare()
        self._authority = Authority(home(os.environ))
        self._listener = process.listen(port, host)
        bound, port = self._listener.getsockname()[:2]
        self._address = Address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound), port)
        self._url = f"http://{self._address}"

    def record(
        self,
        path: Path,
        ended: Callable[[Path, Run], None],
        idle_s: float,
        roll_s: float | None,
        trace: Path | None,
    ) -> bool:
        """Returns whether every run was saved."""
        from retape.proxy.mitm.live_proxy import LiveProxy

        # The user's own seed is printed too: the agent's shell may not have it.
        seeded = environment.seeded(self._environ) or {_SEED: self._environ[_SEED]}

        def begin(target: Path) -> Recording:
            recording = Recording(target, self._settings, self._environ | seeded, ())
            self._hide_token(recording.redactor)
            return recording

        begin(path).writer.discard()  # A place that cannot be written is refused now.
        warnings: SimpleQueue[str] = SimpleQueue()
        runs = ServiceRuns(path, begin, ended, warnings.put, idle_s, roll_s, trace)
        door = access.AccessControl(self._url, self._token, self._upstream)
        proxy = LiveProxy(
            self._listener, self._authority, self._environ, runs, self._routes, door, warnings.put
        )
        proxy.start()
        collect_often()

        def tick(last: bool = False) -> None:
            runs.sweep(last)
            while not warnings.empty():
                redactor = Redactor(self._settings.redact, self._environ)
                self._warn(self._hide_token(redactor).text(warnings.get()))

        try:
            self._wait(seeded, tick)
        finally:
            proxy.stop()
            tick(last=True)
        if not runs.begun:
            self._warn(replaying.NOTHING_CAPTURED)
        return not runs.lost

    def replay(
        self, path: Path, loose: bool, strict: bool, pace: bool, fail_on: str, trace: Path | None
    ) -> Report:
        listed = self._settings.redact.env
        recorded = environment.as_recorded(self._environ, outline.outline(path), listed)
        session = replaying.Replay(path, self._settings, self._environ, loose, strict)
        self._hide_token(session.redactor)
        urls = (exchange.request.url for exchange in session.player.cassette.exchanges)
        door = access.AccessControl(self._url, self._token, self._upstream, urls)
        server = session.serve(self._listener, self._authority, pace, gate=door)

        def tick() -> None:
            for warning in list(server.warnings)[:_REMEMBERED_WARNINGS]:
                with session.player.lock:
                    text = session.redactor.text(warning)
                self._warn(text)

        self._wait(recorded, tick)
        report = session.finish(None, fail_on, trace)
        tick()
        old, new = report.runs
        if old.steps and not new.steps:
            self._warn(replaying.NOTHING_CAPTURED)
        return report

    def _wait(self, variables: Mapping[str, str], tick: Callable[[], None]) -> None:
        """Returns at the first signal. Later ones do not interrupt the work that follows."""
        signals: SimpleQueue[int] = SimpleQueue()
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        for number in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
            signal.signal(number, lambda number, _: signals.put(number))
        user = f"{access.NO_LABEL}:{self._token}@" if self._token else ""
        shims = self._settings.network.shims and not self._token  # They send no password.
        url = f"http://{user}{self._address}"
        changes = environment.overrides(self._environ, url, self._authority, shims)
        lines = (
            f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
            for name, value in {**changes, **variables}.items()
        )
        self._ready("\n".join(lines), self._url + "/TOKEN" * bool(self._token))
        while True:
            with suppress(Empty):
                signals.get(timeout=_TICK_S)
                return
            tick()

    def _hide_token(self, redactor: Redactor) -> Redactor:
        if self._token:
            redactor.learn(self._token, "retape_token")
        return redactor

    def _warn(self, text: str) -> None:
        if text not in self._said:
            if len(self._said) > _REMEMBERED_WARNINGS:
                self._said.clear()
            self._said[text] = None
            with suppress(OSError):  # A log reader that has left is no reason to stop.
                self._say(text)
