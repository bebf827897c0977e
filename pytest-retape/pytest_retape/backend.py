"""Runs marked tests with the engine in a worker process, and the worker's shim in this one."""

import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from importlib import import_module, util
from typing import Any

from pytest_retape.shared.protocol import Ending, Failure, Request, Run
from pytest_retape.trace import Trace
from pytest_retape.worker import Worker, WorkerError

Error = WorkerError

_SHIM = "_retape_shim"
_workers: dict[int, Worker | str] = {}
"""By process id, since a forked child needs its own: the worker, or why it cannot be started."""


def _worker() -> Worker:
    pid = os.getpid()
    known = _workers.get(pid)
    if isinstance(known, Worker) and known.has_ended:
        stop()
    if pid not in _workers:
        try:
            _workers[pid] = Worker()
        except WorkerError as error:
            _workers[pid] = str(error)
    if isinstance(worker := _workers[pid], str):
        raise WorkerError(worker)
    return worker


def _shim(worker: Worker) -> Any:
    """Imports the shim under the name that it has in subprocesses, without changing sys.path."""
    if _SHIM not in sys.modules:
        spec = util.spec_from_file_location(_SHIM, worker.shim_file)
        if not (spec and spec.loader and os.path.isfile(worker.shim_file)):
            raise WorkerError(f"cannot read {worker.shim_file}. Run retape on this file system.")
        sys.modules[_SHIM] = module = util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return sys.modules[_SHIM]


def placeholder(name: str) -> str:
    """Without a worker any text will do: it lets the tests that are not marked be imported."""
    try:
        return str(_worker().call("placeholder", name=name))
    except WorkerError:
        return "__REDACTED__"


def install_shim() -> None:
    with suppress(WorkerError):  # Each marked test reports it.
        _shim(_worker()).install()


def open_run(request: Request) -> Run:
    return _RemoteRun(_worker(), request)


def summary(results: list[str], colour: bool) -> list[str]:
    return list(_worker().call("summary", results=results, colour=colour))


def stop() -> None:
    if isinstance(worker := _workers.pop(os.getpid(), None), Worker):
        worker.stop()


class _RemoteRun:
    def __init__(self, worker: Worker, request: Request) -> None:
        self._call, shim = worker.call, _shim(worker)
        self._own_process = import_module(f"{_SHIM}.own_process")
        opened = worker.call(
            "open", request=request, pid=os.getpid(), folder=os.getcwd(), environ=dict(os.environ)
        )
        self._number = opened["number"]
        self.trace = Trace(self._read_trace)
        with ExitStack() as stack:
            after = stack.enter_context(ExitStack())
            if opened["shims"]:
                shim.install()
            stack.enter_context(self._own_process.variables_set(opened["variables"]))
            if opened["shims"]:
                self._own_process.activate(after)
            self._attached = stack.pop_all()

    def _read_trace(self, name: str, *arguments: str) -> Any:
        return self._call("trace", number=self._number, name=name, arguments=arguments)

    def review(self, environ: Mapping[str, str]) -> Failure | None:
        self._own_process.report()
        failure: Failure | None = self._call("review", environ=dict(environ))
        return failure

    def close(self, environ: Mapping[str, str], discard: bool) -> None:
        with self._attached:
            self._own_process.report()
            self._call("close", environ=dict(environ), discard=discard)

    def finish(self, failed: bool, skipped: bool) -> Ending:
        ending: Ending = self._call("finish", failed=failed, skipped=skipped)
        return ending
