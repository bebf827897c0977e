"""Gives each process of a run a name that no other has, and that is the same in every run.

A name is the path from the agent's first process. A parent numbers the children that it starts, so
their names do not depend on which is up first. Processes that a shell starts have no such number:
they differ by their commands, or else by the order in which they ask. lineage.cjs does the same.
"""

from __future__ import annotations

import _thread
import os
import sys

from . import callers, log
from .settings import setting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

VARIABLE = "RETAPE_SHIM_LINEAGE"
# Options, sentences, paths, ports and ids may differ between runs, so they are no part of a name.
_STABLE_WORD = r"(?!tmp)([A-Za-z_][A-Za-z_.-]{0,31}[0-9]{0,3}(\.[a-z]+)?|[0-9]{1,3})"


class Process:
    def __init__(self, name: str | None = None) -> None:
        """Without a `name`, the process claims one when it first needs one."""
        self._name = name
        self._parent = os.environ.get(VARIABLE, "")
        self._children: dict[tuple[str, str], int] = {}
        self._lock = _thread.RLock()

    def name(self) -> str:
        with self._lock:
            if self._name is None:
                program, *arguments = getattr(sys, "argv", None) or [""]
                words = _stable_words([os.path.basename(program), *arguments])
                self._name = _claim(f"{self._parent}/{words}")
            return self._name

    def next_child(self, kind: str) -> str:
        with self._lock:
            key = caller(), kind
            number = self._children[key] = self._children.get(key, 0) + 1
            return f"{self.name()}/{key[0]}:{number}"

    def start(self, command: object, spawn: Callable[[Any], Any], env: Any = None) -> Any:
        """Calls `spawn(env)`, with the child's number in `env`, or else in this process's own."""
        words = command if isinstance(command, (list, tuple)) else str(command).split()
        child = self.next_child(_stable_words(os.path.basename(str(word)) for word in words))
        if env is not None:
            inherits = "RETAPE_SHIM_SEED" in env
            return spawn({**env, VARIABLE: child} if inherits else env)
        with self._lock:
            os.putenv(VARIABLE, child)
            try:
                return spawn(None)
            finally:
                if VARIABLE in os.environ:
                    os.putenv(VARIABLE, os.environ[VARIABLE])
                else:
                    os.unsetenv(VARIABLE)


def caller() -> str:
    """The label of the running thread or task within its process."""
    return callers.current().removeprefix(os.environ.get("RETAPE_SHIM_CALLER", ""))


def _stable_words(words: Iterable[object]) -> str:
    import re

    return " ".join([word for word in map(str, words) if re.fullmatch(_STABLE_WORD, word)][:8])


def _claim(name: str) -> str:
    """`name` with the number of processes that claimed it before. Appends to a file are ordered."""
    token = os.urandom(8).hex()
    log.write("process", name, token)
    try:
        with open(setting("RETAPE_SHIM_LOG"), "rb") as file:
            earlier, found, _ = file.read().partition(token.encode())
    except OSError:
        found = b""
    if not found:  # The run has ended. The name cannot be stable, but it is still unique.
        return f"{name}#{token}"
    claims = earlier.count(f"process\t{name}\t".encode("utf-8", "backslashreplace"))
    return f"{name}#{claims}"
