"""Logs the ways in which the real time may reach an agent whose clock is set."""

from __future__ import annotations

import os
import sys
import time

from . import log
from .imports import on_import

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from typing import Any


def watch() -> None:
    """Call it at the start of a process, before its clock is set."""
    today = time.strftime("%Y-%m-%d")
    in_arguments = any(today[:4] in word for word in sys.argv[1:])
    in_variables = any(today in value for value in os.environ.values())
    log.write("clock", os.getpid(), os.getppid(), int(in_arguments or in_variables))
    on_import("subprocess", _patch_subprocess, "a date from a child process may be a miss.")
    for name in ("system", "execv", "execve"):
        setattr(os, name, _logging(getattr(os, name)))


def _log_child(program: Any) -> None:
    is_path = isinstance(program, (str, bytes, os.PathLike))
    name = os.path.basename(os.fsdecode(program)) if is_path else ""
    log.write("child", name if name.replace(".", "").isalnum() else "")


def _logging(start: Any) -> Any:
    def logged(*args: Any, **options: Any) -> Any:
        _log_child(None)
        return start(*args, **options)

    return logged


def _patch_subprocess(module: Any) -> None:
    execute = module.Popen._execute_child

    def _execute_child(self: Any, args: Any, *rest: Any, **options: Any) -> Any:
        _log_child(args[0] if isinstance(args, (list, tuple)) and args else None)
        return execute(self, args, *rest, **options)

    module.Popen._execute_child = _execute_child
