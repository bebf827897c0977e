"""Labels each thread, pool work item, asyncio task and child process, the same way on every run.

A label is the parent's label, the name of what the child runs, and the child's number among the
parent's children of that name: `main.1/fetch.3`. Numbering by name keeps a library's own threads
and tasks, which vary from run to run, from renumbering the agent's.
"""

from __future__ import annotations

import os
import sys
from _contextvars import ContextVar  # Built in, unlike `contextvars`.
from _thread import _local
from itertools import count

from . import log
from .imports import on_import
from .settings import setting

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_RUN = "RETAPE_SHIM_LOG"
_PROCESS_LABEL = "RETAPE_SHIM_CALLER"
_MAX_LABEL = 120
_UNPATCHED = "equal calls that are made at once may get each other's answers."


class _Caller:
    def __init__(self, label: str) -> None:
        self.label = label
        self.run = setting(_RUN)
        self._numbers: dict[str, Iterator[int]] = {}

    def child(self, name: str) -> _Caller:
        name = "".join(c for c in name[:40] if c.isalnum() or c == "_")
        parent = self.label
        if len(parent) > _MAX_LABEL:  # A chain of tasks, each started by the last, has no end.
            parent = f"{int.from_bytes(parent.encode(), 'big') % (2**64 - 59):x}"
        number = next(self._numbers.setdefault(name, count(1)))
        return _Caller(f"{parent}/{name}.{number}".lstrip("/"))


_root = _Caller(os.environ.get(_PROCESS_LABEL, ""))
_in_context: ContextVar[_Caller | None] = ContextVar("retape_caller", default=None)
_in_thread = _local()


def current() -> str:
    """The running code's label. It is empty for the code that began the run, outside any task."""
    return _current().label


def _current() -> _Caller:
    global _root
    caller = _in_context.get()
    events = sys.modules.get("asyncio.events")
    # Frameworks run a thread's work in a copy of its parent's context, so the thread's label wins.
    if not (caller and getattr(events, "_get_running_loop", bool)()):
        caller = getattr(_in_thread, "caller", None) or caller
    run = setting(_RUN)
    if caller and caller.run == run:
        return caller
    if _root.run != run:  # Each in-process run numbers its callers afresh.
        _root = _Caller("")
    return _root


def _name(work: Any) -> str:
    work = getattr(work, "func", work)  # functools.partial
    if getattr(work, "__qualname__", "") == "TaskHandle._run_coro":  # anyio wraps every task.
        work = getattr(work.cr_frame.f_locals.get("self"), "_coro", work)
    return str(getattr(work, "__name__", type(work).__name__))


def _run_as(caller: _Caller, work: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    before = getattr(_in_thread, "caller", None)
    _in_thread.caller, token = caller, _in_context.set(caller)
    try:
        return work(*args, **options)
    finally:
        _in_thread.caller = before
        _in_context.reset(token)


def _threading(module: Any) -> None:
    start, bootstrap = module.Thread.start, module.Thread._bootstrap_inner

    def labelled_start(self: Any) -> Any:
        work = getattr(self, "_target", None) or self
        # An anyio worker serves many tasks, each in that task's context. retape's own threads
        # differ between a recording and a replay.
        package = str(getattr(work, "__module__", "")).partition(".")[0]
        if setting(_RUN) and package not in ("anyio", "retape"):
            self._retape_caller = _current().child(_name(work))
        return start(self)

    def labelled_bootstrap(self: Any) -> Any:
        caller = vars(self).pop("_retape_caller", None)
        return _run_as(caller, bootstrap, self) if caller else bootstrap(self)

    module.Thread.start, module.Thread._bootstrap_inner = labelled_start, labelled_bootstrap


def _thread_pool(module: Any) -> None:
    submit = module.ThreadPoolExecutor.submit

    def labelled_submit(self: Any, work: Any, /, *args: Any, **options: Any) -> Any:
        # A pool of interpreters pickles its work.
        if not setting(_RUN) or type(self).__name__ == "InterpreterPoolExecutor":
            return submit(self, work, *args, **options)
        return submit(self, _run_as, _current().child(_name(work)), work, *args, **options)

    module.ThreadPoolExecutor.submit = labelled_submit


def _asyncio(module: Any) -> None:
    create = module.BaseEventLoop.create_task

    def create_task(self: Any, coro: Any, **options: Any) -> Any:
        if not setting(_RUN):
            return create(self, coro, **options)
        caller = _current().child(_name(coro))
        token = _in_context.set(caller)  # A new task copies the current context.
        try:
            if options.get("context") is not None:
                try:
                    options["context"].run(_in_context.set, caller)
                except RuntimeError:  # The task shares a running context, and so its label.
                    pass
            return create(self, coro, **options)
        finally:
            _in_context.reset(token)

    module.BaseEventLoop.create_task = create_task


def _subprocess(module: Any) -> None:
    execute = module.Popen._execute_child

    def execute_child(self: Any, *args: Any, **options: Any) -> Any:
        if len(args) > 6 and setting(_RUN):
            env = os.environ if args[6] is None else args[6]
            if env.get(_RUN):
                # A command line may hold a secret, so no part of it goes into the label.
                env = {**env, _PROCESS_LABEL: _current().child("process").label}
                args = (*args[:6], env, *args[7:])
        return execute(self, *args, **options)

    module.Popen._execute_child = execute_child


def _multiprocessing(module: Any) -> None:
    start, bootstrap = module.BaseProcess.start, module.BaseProcess._bootstrap

    def labelled_start(self: Any) -> Any:
        self._retape_label = _current().child(_name(getattr(self, "_target", None) or self)).label
        return start(self)

    def labelled_bootstrap(self: Any, *args: Any, **options: Any) -> Any:
        caller = _Caller(getattr(self, "_retape_label", ""))
        return _run_as(caller, bootstrap, self, *args, **options)

    module.BaseProcess.start, module.BaseProcess._bootstrap = labelled_start, labelled_bootstrap


def _announce(local_address: Callable[[], Any]) -> None:
    """Tells the run that the current caller sends the next request from this address."""
    if label := current():
        try:
            log.write("caller", int(local_address()[1]), label)
        except (AttributeError, LookupError, OSError, TypeError, ValueError):
            return  # The connection is closed or is not TCP, so the request has no label.


def _http_client(module: Any) -> None:
    end, send = module.HTTPConnection.endheaders, module.HTTPConnection.send

    def endheaders(self: Any, *args: Any, **options: Any) -> Any:
        self._retape_unannounced = bool(current())
        return end(self, *args, **options)

    def announced_send(self: Any, data: Any) -> Any:
        if vars(self).pop("_retape_unannounced", False):
            if self.sock is None and self.auto_open:
                self.connect()
            _announce(lambda: self.sock.getsockname())
        return send(self, data)

    module.HTTPConnection.endheaders, module.HTTPConnection.send = endheaders, announced_send


def _httpcore(module: Any) -> None:
    connection = getattr(module, "HTTP11Connection", None) or module.AsyncHTTP11Connection
    send = connection._send_request_headers

    def announced_send(self: Any, *args: Any, **options: Any) -> Any:
        _announce(lambda: self._network_stream.get_extra_info("client_addr"))
        return send(self, *args, **options)

    connection._send_request_headers = announced_send


def _aiohttp(module: Any) -> None:
    send = module.ClientRequest.send

    def announced_send(self: Any, conn: Any) -> Any:
        _announce(lambda: conn.transport.get_extra_info("sockname"))
        return send(self, conn)

    module.ClientRequest.send = announced_send


_PATCHES = {
    "threading": _threading,
    "concurrent.futures.thread": _thread_pool,
    "asyncio.base_events": _asyncio,
    "subprocess": _subprocess,
    "multiprocessing.process": _multiprocessing,
    "http.client": _http_client,
    "aiohttp.client_reqrep": _aiohttp,
    "httpcore._sync.http11": _httpcore,
    "httpcore._async.http11": _httpcore,
    "httpcore2._sync.http11": _httpcore,
    "httpcore2._async.http11": _httpcore,
}


def install() -> None:
    for name, patch in _PATCHES.items():
        on_import(name, patch, _UNPATCHED)
