"""Records or replays an agent that was started elsewhere, until a signal comes."""

import re
import shlex
import signal
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from retape import startup
from retape.cassettes.diagnostics import Notice
from retape.cassettes.errors import RetapeError
from retape.proxy.agent import environment, process
from retape.replayer.net import access
from retape.replayer.net.routes import Address
from retape.replayer.report import Report
from retape.replayer.run_files import stop_accepting
from retape.runner import open_files
from retape.runner.recording import Recorded, Recording, start_proxy
from retape.runner.replaying import Replay
from retape.runner.service_runs import ServiceRuns
from retape.runner.session import new_redactor
from retape.runner.setup import NOTHING_CAPTURED, Endpoint, Setup

_TICK_S = 0.2
_TOKEN = re.compile(r"[A-Za-z0-9._~-]{16,}")


class Service:
    """The proxy of `retape serve`. Once it answers calls, it calls `ready` with the shell's
    `export` lines and the base URL."""

    def __init__(
        self,
        setup: Setup,
        host: str,
        port: int,
        token: str,
        upstream: str | None,
        ready: Callable[[str, str], None],
        show: Callable[[list[Notice]], None],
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
        upstream = "" if upstream is None else access.upstream_url(upstream)
        self._setup, self._token, self._ready, self._show = setup, token, ready, show
        # retape's own token must not be listed as one of the agent's secret variables.
        setup.environ.pop("RETAPE_TOKEN", None)
        open_files.raise_limit()
        listener = process.listen(port, host)
        bound, port = listener.getsockname()[:2]
        address = Address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound), port)
        url, user = f"http://{address}", f"{access.NO_LABEL}:{token}@" if token else ""
        # The shims (retape's patches to HTTP clients) cannot send a token, so a token disables
        # them.
        self._variables = setup.variables(f"http://{user}{address}", shims=not token)
        environ = environment.with_changes(setup.environ, self._variables)
        rules = access.AccessRules(url, token, upstream)
        self._endpoint = Endpoint(listener, url, environ, access=rules)

    def record(
        self, ended: Callable[[Recorded], None], idle_s: float, roll_s: float | None
    ) -> bool:
        """Returns whether every call and every run was saved."""
        setup, endpoint = self._setup, self._endpoint
        # Fails now, before any call arrives, if the cassette cannot be written.
        Recording(setup, endpoint).writer.discard()
        runs = ServiceRuns(setup, endpoint, ended, idle_s, roll_s)
        proxy = start_proxy(setup, endpoint, runs)
        startup.collect_garbage_often()

        def redact(text: str) -> str:
            # A long-lived redactor would accumulate every secret it saw, so each text gets a new
            # one.
            return new_redactor(setup, endpoint, setup.environ).text(text)

        def tick(last: bool = False) -> None:
            # A run cannot be saved without descriptors, so it stays open until some are free.
            if last or self._check_open_files():
                runs.sweep(last)
            self._show_notices(setup.diagnostics.take(redact))

        try:
            self._wait(tick)
        finally:
            with setup.diagnostics.failing_on_error("a call may not have been recorded"):
                proxy.stop()
            if not runs.begun:
                setup.diagnostics.warn(NOTHING_CAPTURED)
            tick(last=True)
        return not setup.diagnostics.first_error

    def replay(self, fail_on: str) -> Report:
        session = Replay(self._setup, self._endpoint)

        def tick() -> None:
            self._check_open_files()
            self._show_notices(session.notices())

        # Clients may hold every descriptor when the run has to be judged and stored.
        with open_files.reserved():
            self._wait(tick)
            stop_accepting(self._endpoint.listener)
        report = session.finish(None, fail_on)
        session.warn_if_no_calls()
        self._show_notices(session.notices())
        return report

    def _wait(self, tick: Callable[[], None]) -> None:
        """Returns at the first signal. Later signals do not interrupt the work that follows."""
        signals: SimpleQueue[int] = SimpleQueue()
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        for number in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
            signal.signal(number, lambda number, _: signals.put(number))
        lines = (
            f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
            for name, value in self._variables.items()
        )
        self._ready("\n".join(lines), self._endpoint.url + "/TOKEN" * bool(self._token))
        while True:
            with suppress(Empty):
                signals.get(timeout=_TICK_S)
                return
            tick()

    def _check_open_files(self) -> bool:
        """Warns, and returns False, if the process can open next to no more files."""
        if open_files.has_spare():
            return True
        self._setup.diagnostics.warn(
            f"Too many open files: the limit is {open_files.limit():,}, and each connection takes "
            "one or two. Calls may wait or fail. Raise `ulimit -n`, or use fewer connections."
        )
        return False

    def _show_notices(self, notices: list[Notice]) -> None:
        # The service keeps running if its output pipe is closed.
        with suppress(OSError):
            self._show(notices)
