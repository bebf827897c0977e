"""One call of a listed function: asks the run what to do, and tells it how the function ended.

The run's `action` is "run" (and report), "pass" (run, and report nothing), "answer" with a result
or an exception, "wait" for a call that was cancelled in the recording, or "refuse".
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from .. import callers
from ..link import Link
from . import exceptions, rebuilding, storing
from .hooks import Found

_RUNS = ("run", "pass")


class NotReplayed(RuntimeError):
    """A replay has no result for a call. The function did not run."""


class Call:
    def __init__(
        self,
        target: str,
        found: Found,
        original: Callable[..., Any],
        args: tuple[Any, ...],
        options: dict[str, Any],
    ) -> None:
        self._target, self._found, self._original = target, found, original
        self._args, self._options = args, options
        # Threads, tasks and requests inside the function are labelled as parts of this call.
        self._caller = callers._current().child(target.replace(":", ".").rpartition(".")[2])
        self._order: dict[str, Any] = {}
        self._result: Any = None

    def make(self) -> Any:
        with self._asking():
            if self._order["action"] not in _RUNS:
                return self._answer()
            with self._reporting():
                self._result = callers._run_as(
                    self._caller, self._original, *self._args, **self._options
                )
            return self._result

    async def make_async(self) -> Any:
        with self._asking():
            if self._order["action"] == "wait":
                import asyncio

                await asyncio.sleep(self._order["seconds"])
            if self._order["action"] not in _RUNS:
                return self._answer()
            with self._reporting():
                token = callers._in_context.set(self._caller)
                try:
                    self._result = await self._original(*self._args, **self._options)
                finally:
                    with suppress(ValueError):  # A dropped coroutine is closed in any context.
                        callers._in_context.reset(token)
            return self._result

    @contextmanager
    def _asking(self) -> Iterator[None]:
        fields: dict[str, Any] = {"target": self._target, "caller": self._caller.label}
        try:
            fields["arguments"] = self._arguments()
        except storing.NotStorable as error:
            remedy = "List a function whose arguments are plain data."
            fields["problem"] = f"its argument {error}. {remedy}"
        with ExitStack() as stack:
            try:
                self._link = stack.enter_context(Link("function", **fields))
                self._order = self._link.receive()
            except OSError:
                message = f"retape: {self._target} was not run, since retape's run has ended."
                raise NotReplayed(message) from None
            yield

    def _arguments(self) -> dict[str, Any]:
        function, args = self._found.function, self._args
        try:
            bound = inspect.signature(function).bind(*args, **self._options)
        except (TypeError, ValueError):  # A decorator supplies some of the arguments.
            bound = inspect.signature(function, follow_wrapped=False).bind(*args, **self._options)
        bound.apply_defaults()
        stored = {}
        for position, (name, value) in enumerate(bound.arguments.items()):
            parameter = bound.signature.parameters[name]
            if position == 0 and self._found.receiver is not None:
                if parameter.kind is not parameter.VAR_POSITIONAL:
                    continue
                value = value[1:]
            try:
                stored[name] = storing.store(value, name)
            except storing.NotStorable:
                if value is not parameter.default:  # A default may be a marker object.
                    raise
        return stored

    def _answer(self) -> Any:
        order = self._order
        if order["action"] != "answer":
            raise NotReplayed(order["message"])
        try:
            if "result" in order:
                return rebuilding.rebuild(order["result"], self._annotation(), "result")
            error = exceptions.rebuild(order["exception"])
        except storing.NotStorable as fault:
            problem = f"its recorded {fault}. Record again."
            self._tell({"problem": problem})
            raise NotReplayed(f"retape: {self._target}: {problem}") from None
        raise error

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._report("exception", exceptions.store, error)
            raise
        self._report("result", rebuilding.store_checked, self._result, self._annotation())

    def _report(self, key: str, store: Callable[..., Any], *args: Any) -> None:
        if self._order["action"] == "run":
            try:
                message = {key: store(*args)}
            except storing.NotStorable as error:
                remedy = (
                    "Annotate the function with the exact type that it returns, importable at run "
                    "time, or list a function that returns plain data, such as a list."
                    if key == "result"
                    else "Catch it in the function, and raise a simpler one."
                )
                message = {"problem": f"its {error}. {remedy}"}
            self._tell(message)

    def _tell(self, message: dict[str, Any]) -> None:
        with suppress(OSError):  # The run has ended, and the agent still gets its result.
            self._link.send(**message)
            self._link.receive()  # The run has stored the call before the agent goes on.

    def _annotation(self) -> Any:
        function = inspect.unwrap(self._found.function)
        return rebuilding.annotation(function, "return", getattr(function, "__globals__", {}))
